//! All of the unwinder that reads machine code.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register as Iced,
};
use rustc_hash::FxHashSet;

use crate::model::Address;
use crate::target::{Register, Registers, StackMemory};

pub const LONGEST_CALL: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Direct(Address),
    Indirect,
}

fn decoder(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

/// The call that `code` ends with, where `end` is the address just past it.
pub fn call_at_end(code: &[u8], end: Address) -> Option<Call> {
    // The five bytes of a direct call are tried first, since its last ones can read as another.
    [5, 2, 3, 4, 6, 7, 8].into_iter().find_map(|length| {
        let bytes = &code[code.len().checked_sub(length)?..];
        let it = decoder(bytes, end.0.wrapping_sub(length as u64)).decode();
        match it.code() {
            _ if it.len() != length => None,
            Code::Call_rel32_64 => Some(Call::Direct(Address(it.near_branch_target()))),
            Code::Call_rm64 => Some(Call::Indirect),
            _ => None,
        }
    })
}

/// Whether `code` begins with a jump through the global offset table.
pub fn is_linkage_stub(code: &[u8]) -> bool {
    let mut instructions = decoder(code, 0).into_iter();
    let first = instructions.find(|it| it.mnemonic() != Mnemonic::Endbr64);
    first.is_some_and(|it| it.code() == Code::Jmp_rm64 && it.is_ip_rel_memory_operand())
}

/// Where the direct jumps and branches in `code` go.
pub fn jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    (decoder(code, address).into_iter())
        .filter(|it| it.is_jcc_short_or_near() || it.is_jmp_short_or_near())
        .map(|it| it.near_branch_target())
}

/// The caller's registers after each `ret` that can be reached from a frame's instruction.
///
/// Any way there will do, since all leave the stack alike. So branches are taken regardless of
/// their conditions, and only the moves and sums that frames are made of are worked out.
pub struct Returns<'a, 'code> {
    code: &'a dyn Fn(Address) -> Option<&'code [u8]>,
    paths: Vec<Path<'a>>,
    /// The branches and jumps that have been passed.
    passed: FxHashSet<u64>,
    instructions_left: usize,
    returns_left: usize,
    effects: InstructionInfoFactory,
}

impl<'a, 'code> Returns<'a, 'code> {
    pub fn new(
        registers: Registers,
        code: &'a dyn Fn(Address) -> Option<&'code [u8]>,
        stack: &'a StackMemory,
    ) -> Self {
        let stored = Vec::new();
        Returns {
            code,
            paths: vec![Path {
                registers,
                stack,
                stored,
            }],
            passed: FxHashSet::default(),
            instructions_left: 30_000,
            returns_left: 4,
            effects: InstructionInfoFactory::new(),
        }
    }

    /// Goes on until `path` returns, jumps, or comes to nothing.
    fn run(&mut self, mut path: Path<'a>) -> Option<Registers> {
        let start = path.registers.instruction();
        for it in decoder((self.code)(start)?, start.0) {
            self.instructions_left = self.instructions_left.checked_sub(1)?;
            let flow = it.flow_control();
            match flow {
                FlowControl::Next => path.execute(&it, &mut self.effects),
                FlowControl::Call | FlowControl::IndirectCall => path.lose_scratch_registers(),
                FlowControl::Return => {
                    let address = path.pop()?;
                    path.lose_scratch_registers();
                    path.registers.set(Register::RIP, Some(address));
                    return Some(path.registers);
                }
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                    self.passed.insert(it.ip()).then_some(())?;
                    // The end usually lies ahead, so the later address is tried first.
                    let (target, next) = (it.near_branch_target(), it.next_ip());
                    let mut first = target;
                    if flow == FlowControl::ConditionalBranch {
                        self.paths.push(path.clone().at(target.min(next)));
                        first = target.max(next);
                    }
                    self.paths.push(path.at(first));
                    return None;
                }
                _ => return None,
            }
        }
        None
    }
}

impl Iterator for Returns<'_, '_> {
    type Item = Registers;

    fn next(&mut self) -> Option<Registers> {
        self.returns_left = self.returns_left.checked_sub(1)?;
        loop {
            let path = self.paths.pop()?;
            if let Some(caller) = self.run(path) {
                return Some(caller);
            }
        }
    }
}

#[derive(Clone)]
struct Path<'a> {
    registers: Registers,
    stack: &'a StackMemory,
    /// The words of the stack that were written on the way.
    stored: Vec<(u64, Option<u64>)>,
}

impl Path<'_> {
    const MOST_STORED: usize = 256;

    fn at(mut self, address: u64) -> Self {
        self.registers.set(Register::RIP, Some(address));
        self
    }

    fn execute(&mut self, it: &Instruction, effects: &mut InstructionInfoFactory) {
        let target = whole_register(it.op0_register());
        let before = target.and_then(|it| self.registers.get(it));
        let operands = || before.zip(self.operand(it, 1));
        let result = match (it.mnemonic(), target) {
            (Mnemonic::Push, _) => return self.push(self.operand(it, 0)),
            (Mnemonic::Pop, Some(_)) => self.pop(),
            (Mnemonic::Leave, _) => {
                (self.registers).set(Register::RSP, self.registers.get(Register::RBP));
                let saved = self.pop();
                return self.registers.set(Register::RBP, saved);
            }
            (Mnemonic::Mov, None) if it.code() == Code::Mov_rm64_r64 => {
                return self.store(self.address(it), self.operand(it, 1));
            }
            (Mnemonic::Mov, Some(_)) => self.operand(it, 1),
            (Mnemonic::Lea, Some(_)) => self.address(it),
            (Mnemonic::Add, Some(_)) => operands().map(|(a, b)| a.wrapping_add(b)),
            (Mnemonic::Sub, Some(_)) => operands().map(|(a, b)| a.wrapping_sub(b)),
            (Mnemonic::And, Some(_)) => operands().map(|(a, b)| a & b),
            _ if it.op0_register().is_vector_register() => return,
            _ => {
                for used in effects.info(it).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        && let Some(register) = whole_register(used.register().full_register())
                    {
                        self.registers.set(register, None);
                    }
                }
                return;
            }
        };
        if let Some(target) = target {
            self.registers.set(target, result);
        }
    }

    fn lose_scratch_registers(&mut self) {
        let stack_pointer = self.registers.get(Register::RSP);
        self.registers = self.registers.callee_saved();
        self.registers.set(Register::RSP, stack_pointer);
    }

    fn operand(&self, it: &Instruction, index: u32) -> Option<u64> {
        match it.op_kind(index) {
            OpKind::Register => self.registers.get(whole_register(it.op_register(index))?),
            OpKind::Memory => self.load(self.address(it)?),
            _ => it.try_immediate(index).ok(),
        }
    }

    fn address(&self, it: &Instruction) -> Option<u64> {
        let is_plain = it.memory_index() == Iced::None && it.segment_prefix() == Iced::None;
        let base = self.registers.get(whole_register(it.memory_base())?)?;
        is_plain.then(|| base.wrapping_add(it.memory_displacement64()))
    }

    fn load(&self, address: u64) -> Option<u64> {
        match self.stored.iter().rfind(|it| it.0 == address) {
            Some(&(_, value)) => value,
            None => self.stack.word(address),
        }
    }

    fn store(&mut self, address: Option<u64>, value: Option<u64>) {
        if let Some(address) = address {
            self.stored.retain(|it| it.0 != address);
            if self.stored.len() < Self::MOST_STORED {
                self.stored.push((address, value));
            }
        }
    }

    fn push(&mut self, value: Option<u64>) {
        let top = self
            .registers
            .get(Register::RSP)
            .map(|it| it.wrapping_sub(8));
        self.registers.set(Register::RSP, top);
        self.store(top, value);
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.registers.get(Register::RSP)?;
        self.registers.set(Register::RSP, Some(top.wrapping_add(8)));
        self.load(top)
    }
}

/// `None` for anything but a 64-bit general register.
fn whole_register(register: Iced) -> Option<Register> {
    // DWARF numbers them in another order than the instruction set does.
    const DWARF: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    (register.is_gpr64()).then(|| Register(DWARF[register.number()]))
}
