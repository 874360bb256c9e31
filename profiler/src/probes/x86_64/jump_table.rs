//! The targets of a `switch`, read from its table.
//!
//! A table does not say how long it is, so it is read only where the path to the jump shows both
//! its address and the check of the index:
//!
//! ```text
//! cmp $5, %edi; ja default; lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
//! cmp $5, %edi; ja default; jmp *table(,%rdi,8)
//! ```

use iced_x86::{Code, ConditionCode, Mnemonic, OpKind, Register};

use super::{CALLEE_SAVED, Instruction};
use crate::probes::code::Flow;
use crate::target::elf::Elf;

const MOST_CASES: u64 = 4096;

/// Instructions in the order that they run.
type Path<'a> = &'a [Instruction<'a>];

/// Where the computed jump at the end of `path` can go.
pub fn jump_table(path: Path, file: &Elf) -> Option<Vec<u64>> {
    let (jump, before) = path.split_last()?;
    if jump.decoded.op0_kind() == OpKind::Memory {
        return absolute(path, file);
    }
    let sum = last_write(before, jump.decoded.op0_register())?;
    let (add, before) = sum.split_last()?;
    let it = &add.decoded;
    let (a, b) = match it.code() {
        Code::Mov_r64_rm64 => return absolute(sum, file),
        Code::Add_rm64_r64 | Code::Add_r64_rm64 => (it.op0_register(), it.op1_register()),
        _ => return None,
    };
    relative(before, a, b, file).or_else(|| relative(before, b, a, file))
}

/// A table of addresses, which the last instruction of `path` reads.
fn absolute(path: Path, file: &Elf) -> Option<Vec<u64>> {
    let load = &path.last()?.decoded;
    if load.memory_base() != Register::None || load.memory_index_scale() != 8 {
        return None;
    }
    let (entries, _) = file.data(load.memory_displacement64())?.as_chunks();
    let entries = entries.get(..cases(path)?)?.iter();
    Some(entries.map(|&entry| u64::from_le_bytes(entry)).collect())
}

/// A table of distances from itself: after `path`, `base` is the table and `entry` one of them.
fn relative(path: Path, base: Register, entry: Register, file: &Elf) -> Option<Vec<u64>> {
    let table = constant(path, base)?;
    let path = last_write(path, entry)?;
    let (load, before) = path.split_last()?;
    let load = &load.decoded;
    let reads_table = load.code() == Code::Movsxd_r64_rm32
        && load.memory_index_scale() == 4
        && load.memory_displacement64() == 0
        && constant(before, load.memory_base()) == Some(table);
    if !reads_table {
        return None;
    }
    let (entries, _) = file.data(table)?.as_chunks();
    let target = |&entry| table.wrapping_add_signed(i32::from_le_bytes(entry).into());
    Some(entries.get(..cases(path)?)?.iter().map(target).collect())
}

fn changes(instruction: &Instruction, register: Register) -> bool {
    let register = register.full_register();
    let is_call = matches!(instruction.flow(), Flow::Call(_));
    instruction.writes(&[register]) || (is_call && !CALLEE_SAVED.contains(&register))
}

/// `path` up to and including the instruction that last changed `register`.
fn last_write(path: Path, register: Register) -> Option<Path> {
    Some(&path[..=path.iter().rposition(|it| changes(it, register))?])
}

/// The address that `register` holds after `path`.
fn constant(path: Path, register: Register) -> Option<u64> {
    let it = &last_write(path, register)?.last()?.decoded;
    (it.code() == Code::Lea_r64_m && it.is_ip_rel_memory_operand())
        .then(|| it.ip_rel_memory_address())
}

/// Where the index is kept.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    Memory { base: Register, displacement: u64 },
}

impl Place {
    fn of(it: &iced_x86::Instruction, operand: u32) -> Option<Place> {
        match it.op_kind(operand) {
            OpKind::Register => Some(Place::Register(it.op_register(operand).full_register())),
            OpKind::Memory if it.memory_index() == Register::None => Some(Place::Memory {
                base: it.memory_base(),
                displacement: it.memory_displacement64(),
            }),
            _ => None,
        }
    }
}

/// How many values the index of the last instruction of `path` can have.
fn cases(path: Path) -> Option<usize> {
    let mut index = Place::Register(path.last()?.decoded.memory_index().full_register());
    // Set from the branch back to the comparison: whether the limit itself passes the check.
    let mut inclusive = None;
    for pair in path.windows(2).rev() {
        let (instruction, it) = (&pair[0], &pair[0].decoded);
        if let Flow::Branch(_) = instruction.flow() {
            let taken = pair[1].address() != instruction.end();
            inclusive = match (it.condition_code(), taken) {
                (ConditionCode::a, false) | (ConditionCode::be, true) => Some(true),
                (ConditionCode::ae, false) | (ConditionCode::b, true) => Some(false),
                _ => inclusive,
            };
        } else if it.rflags_modified() != 0
            && let Some(inclusive) = inclusive.take()
            && it.mnemonic() == Mnemonic::Cmp
            && Place::of(it, 0) == Some(index)
        {
            let limit = it.try_immediate(1).ok().filter(|&it| it < MOST_CASES)?;
            return Some(limit as usize + usize::from(inclusive));
        }
        match index {
            Place::Register(register) if changes(instruction, register) => {
                let copies = [Mnemonic::Mov, Mnemonic::Movzx, Mnemonic::Movsxd];
                index = Place::of(it, 1).filter(|_| copies.contains(&it.mnemonic()))?;
            }
            Place::Memory { base, .. } if changes(instruction, base) => return None,
            Place::Memory { .. } if Place::of(it, 0) == Some(index) => return None,
            _ => {}
        }
    }
    None
}
