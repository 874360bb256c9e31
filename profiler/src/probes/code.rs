//! The machine code of one file, decoded on demand.
//!
//! Following control flow can go astray, past a call that never returns or through a misread
//! table. So each function is also decoded in a straight line from its start to its end, and an
//! instruction is *confirmed* only where the two readings agree.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu::{self, Instruction};
use super::extents::Extents;
use crate::target::elf::{Binding, Elf};

/// No function that is longer than this, in bytes, is confirmed.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// To this address or to the next instruction.
    Branch(u64),
    Jump(Target),
    Call(Target),
    Return,
    /// Nowhere: the instruction raises a signal.
    Trap,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// What the pointer at this address holds.
    Slot(u64),
    Computed,
}

pub struct Code<'a> {
    pub file: &'a Elf<'a>,
    pub extents: Extents<'a>,
    bindings: FxHashMap<u64, Binding<'a>>,
    /// Where the instructions of a function begin; nowhere if it does not decode cleanly.
    boundaries: FxHashMap<Range<u64>, Vec<u64>>,
    /// For an address, the instructions that are known to lead there.
    sources: FxHashMap<u64, FxHashSet<u64>>,
    /// The start and end of each instruction that control flow reaches.
    reached: BTreeMap<u64, u64>,
}

impl<'a> Code<'a> {
    /// `symbols` are the extents of the functions that are known by name.
    pub fn new(file: &'a Elf<'a>, symbols: Vec<Range<u64>>) -> Code<'a> {
        Code {
            file,
            extents: Extents::new(file, symbols),
            bindings: file.bindings().collect(),
            boundaries: FxHashMap::default(),
            sources: FxHashMap::default(),
            reached: BTreeMap::new(),
        }
    }

    pub fn decode(&self, address: u64) -> Option<Instruction<'a>> {
        Instruction::decode(self.file.code(address)?, address)
    }

    /// The names that the loader binds for the file, and that it does not define itself.
    pub fn imports(&self) -> FxHashSet<&'a [u8]> {
        let foreign = self.bindings.values().filter(|it| it.own.is_none());
        foreign.map(|it| it.name).collect()
    }

    /// The named function that `target` stands for, if it is a slot or a linkage stub.
    pub fn binding(&self, target: Target) -> Option<Binding<'a>> {
        let slot = match target {
            Target::Slot(slot) => slot,
            Target::Direct(stub) => {
                let mut first = self.decode(stub)?;
                if first.is_idle() {
                    first = self.decode(first.end())?;
                }
                let Flow::Jump(Target::Slot(slot)) = first.flow() else {
                    return None;
                };
                slot
            }
            Target::Computed => return None,
        };
        self.bindings.get(&slot).copied()
    }

    /// Whether an instruction begins at `address` when its function is read from start to end.
    pub fn confirms(&mut self, address: u64) -> bool {
        let Some(extent) = self.extents.around(address) else {
            return false;
        };
        if !self.boundaries.contains_key(&extent) {
            let instructions = self.sweep(&extent).unwrap_or_default();
            for it in &instructions {
                if let Flow::Branch(to) | Flow::Jump(Target::Direct(to)) = it.flow() {
                    self.note_edge(it.address(), to);
                }
            }
            let starts = instructions.iter().map(Instruction::address).collect();
            self.boundaries.insert(extent.clone(), starts);
        }
        self.boundaries[&extent].binary_search(&address).is_ok()
    }

    fn sweep(&self, extent: &Range<u64>) -> Option<Vec<Instruction<'a>>> {
        if extent.end - extent.start > LONGEST_FUNCTION {
            return None;
        }
        let mut instructions = Vec::new();
        let mut address = extent.start;
        while address < extent.end {
            let instruction = self.decode(address)?;
            address = instruction.end();
            instructions.push(instruction);
        }
        (address == extent.end).then_some(instructions)
    }

    pub fn note_edge(&mut self, from: u64, to: u64) {
        self.sources.entry(to).or_default().insert(from);
    }

    pub fn note_reached(&mut self, instruction: &Instruction) {
        (self.reached).insert(instruction.address(), instruction.end());
    }

    /// The instructions that lead to `address`, among the functions decoded so far.
    pub fn sources(&self, address: u64) -> impl Iterator<Item = u64> {
        self.sources.get(&address).into_iter().flatten().copied()
    }

    /// Whether a breakpoint on `instruction` would be accepted, and would damage no other
    /// instruction that has been reached.
    pub fn can_probe(&self, instruction: &Instruction) -> bool {
        let address = instruction.address();
        let nearby = address.saturating_sub(cpu::LONGEST_INSTRUCTION)..address;
        instruction.can_be_probed() && self.reached.range(nearby).all(|(_, &end)| end <= address)
    }
}
