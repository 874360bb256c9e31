//! All that depends on the CPU: what an instruction does, and what the kernel's uprobes make of
//! it (`arch/x86/kernel/uprobes.c`).

mod jump_table;

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};

use super::code::{Flow, Target};
pub use jump_table::jump_table;

pub const LONGEST_INSTRUCTION: u64 = 15;
/// Where the loader looks last, on one distribution or another.
pub const SYSTEM_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

const ARGUMENTS: [Register; 6] = {
    use Register::*;
    [RDI, RSI, RDX, RCX, R8, R9]
};
const CALLEE_SAVED: [Register; 6] = {
    use Register::*;
    [RBX, RBP, R12, R13, R14, R15]
};

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    decoded: iced_x86::Instruction,
    bytes: &'a [u8],
}

impl<'a> Instruction<'a> {
    /// The instruction at the start of `bytes`, which lie at `address`.
    pub fn decode(bytes: &'a [u8], address: u64) -> Option<Instruction<'a>> {
        let decoded = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!decoded.is_invalid() && decoded.next_ip() > address).then(|| Instruction {
            decoded,
            bytes: &bytes[..decoded.len()],
        })
    }

    pub fn address(&self) -> u64 {
        self.decoded.ip()
    }

    pub fn end(&self) -> u64 {
        self.decoded.next_ip()
    }

    pub fn flow(&self) -> Flow {
        let it = &self.decoded;
        let direct = it.op0_kind() == OpKind::NearBranch64;
        let target = if direct {
            Target::Direct(it.near_branch_target())
        } else if it.is_ip_rel_memory_operand() {
            Target::Slot(it.ip_rel_memory_address())
        } else {
            Target::Computed
        };
        match it.flow_control() {
            // Intel and AMD disagree on the length of a branch with an operand-size prefix.
            // Compilers use it only to pad the call of `__tls_get_addr`, where REX.W cancels it.
            _ if direct && self.has_prefix(&[0x66]) && !self.has_prefix(&[0x48]) => Flow::Unknown,
            _ if it.code() == Code::Hlt => Flow::Trap,
            FlowControl::Next => Flow::Next,
            FlowControl::Call if it.code() == Code::Syscall => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(target),
            FlowControl::ConditionalBranch => Flow::Branch(it.near_branch_target()),
            FlowControl::Return if it.code() == Code::Retnq => Flow::Return,
            FlowControl::Exception | FlowControl::Interrupt => Flow::Trap,
            _ => Flow::Unknown,
        }
    }

    /// Whether it does nothing: padding, or the mark of a branch target.
    pub fn is_idle(&self) -> bool {
        matches!(self.decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
    }

    fn has_prefix(&self, wanted: &[u8]) -> bool {
        let is_prefix = |byte: &&u8| {
            matches!(
                byte,
                0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3
            )
        };
        (self.bytes.iter().take_while(is_prefix)).any(|byte| wanted.contains(byte))
    }

    /// Whether a probe on it is cheap, because the kernel emulates it and need not single-step.
    /// Calls are left out, since their emulation ignores shadow stacks on most kernels.
    pub fn is_emulated(&self) -> bool {
        matches!(
            self.bytes,
            [0x50..=0x57 | 0x90]
                | [0x41, 0x50..=0x57]
                | [0x70..=0x7f | 0xe9 | 0xeb, ..]
                | [0x0f, 0x80..=0x8f, ..]
        )
    }

    /// Whether every kernel takes a probe on it. One refusal fails the link for the whole file,
    /// so this allows less than the kernel does.
    pub fn can_be_probed(&self) -> bool {
        let it = &self.decoded;
        let plain = it.encoding() == EncodingKind::Legacy
            && !self.has_prefix(&[0x26, 0x2e, 0x36, 0x3e, 0x67, 0xf0]);
        plain
            && match self.flow() {
                Flow::Next => {
                    let sets_segment = it.op0_register().is_segment_register();
                    // These would see the single step, or take one for each repetition.
                    let upset = it.is_string_instruction()
                        || matches!(it.code(), Code::Syscall | Code::Pushfq | Code::Popfq);
                    !(it.is_privileged() || sets_segment || upset)
                }
                Flow::Jump(_) | Flow::Branch(_) | Flow::Return => !self.has_prefix(&[0x66]),
                Flow::Call(_) | Flow::Trap | Flow::Unknown => false,
            }
    }

    fn writes(&self, registers: &[Register]) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(&self.decoded).used_registers();
        (used.iter())
            .any(|it| is_write(it.access()) && registers.contains(&it.register().full_register()))
    }

    pub fn changes_callee_saved(&self) -> bool {
        self.writes(&CALLEE_SAVED)
    }

    pub fn moves_stack_pointer(&self) -> bool {
        self.writes(&[Register::RSP])
    }

    /// Whether it changes an argument or the return address, which lie `pushed` bytes up the stack.
    pub fn changes_arguments(&self, pushed: u32) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let overwrites = factory.info(&self.decoded).used_memory().iter().any(|it| {
            let end = (it.displacement() as i64).saturating_add(it.memory_size().size() as i64);
            is_write(it.access()) && it.base() == Register::RSP && end > pushed.into()
        });
        overwrites || self.writes(&ARGUMENTS)
    }

    /// By how many bytes it grows the stack, if that is a constant.
    pub fn stack_growth(&self) -> Option<i32> {
        let it = &self.decoded;
        if !self.moves_stack_pointer() {
            return Some(0);
        }
        if it.mnemonic() == Mnemonic::Push {
            return Some(-it.stack_pointer_increment());
        }
        if it.op0_register() != Register::RSP {
            return None;
        }
        let from_rsp = it.memory_base() == Register::RSP && it.memory_index() == Register::None;
        match it.mnemonic() {
            Mnemonic::Sub => Some(it.try_immediate(1).ok()? as i32),
            Mnemonic::Add => (it.try_immediate(1).ok()? as i32).checked_neg(),
            Mnemonic::Lea if from_rsp => (it.memory_displacement64() as i32).checked_neg(),
            _ => None,
        }
    }
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
