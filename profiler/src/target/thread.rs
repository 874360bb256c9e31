//! A thread's registers and a copy of its stack.

use profiler_common::PAGE_SIZE;
use profiler_common::records::SavedRegisters;

use crate::model::Address;

/// A register by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u16);

impl Register {
    pub const RBP: Register = Register(6);
    pub const RSP: Register = Register(7);
    /// Unwind data describe the return address as the saved value of this one.
    pub const RIP: Register = Register(16);
    pub const COUNT: usize = 17;
    /// Those that a function gives back as it got them, the stack pointer aside.
    pub const CALLEE_SAVED: [Register; 6] = [
        Register(3),
        Register::RBP,
        Register(12),
        Register(13),
        Register(14),
        Register(15),
    ];
}

/// The registers of one frame, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; Register::COUNT],
    known: u32,
}

impl Registers {
    pub fn get(&self, register: Register) -> Option<u64> {
        let value = *self.values.get(usize::from(register.0))?;
        (self.known >> register.0 & 1 == 1).then_some(value)
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(register.0)) {
            *place = value.unwrap_or(0);
            self.known &= !(1 << register.0);
            self.known |= u32::from(value.is_some()) << register.0;
        }
    }

    /// Zero if unknown.
    pub fn instruction(&self) -> Address {
        Address(self.get(Register::RIP).unwrap_or(0))
    }

    /// Zero if unknown.
    pub fn stack_pointer(&self) -> Address {
        Address(self.get(Register::RSP).unwrap_or(0))
    }

    /// What a caller would find unchanged.
    pub fn callee_saved(&self) -> Registers {
        let mut kept = Registers::default();
        for register in Register::CALLEE_SAVED {
            kept.set(register, self.get(register));
        }
        kept
    }
}

impl From<&SavedRegisters> for Registers {
    fn from(it: &SavedRegisters) -> Registers {
        Registers {
            values: [
                it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9,
                it.r10, it.r11, it.r12, it.r13, it.r14, it.r15, it.rip,
            ],
            known: (1 << Register::COUNT) - 1,
        }
    }
}

/// Pages of a stack, possibly with holes. They are never written to disk.
#[derive(Clone, Debug, Default)]
pub struct StackMemory {
    /// The address of each page in `bytes`, rising.
    pages: Vec<u64>,
    bytes: Vec<u8>,
}

impl StackMemory {
    /// Adds whole pages above those that are there.
    pub fn push(&mut self, address: Address, bytes: &[u8]) {
        for (index, page) in bytes.chunks_exact(PAGE_SIZE).enumerate() {
            let address = address.0.wrapping_add((index * PAGE_SIZE) as u64);
            if self.pages.last().is_none_or(|&last| last < address) {
                self.pages.push(address);
                self.bytes.extend_from_slice(page);
            }
        }
    }

    /// The page at `address`, if it is there.
    pub fn page(&self, address: Address) -> Option<&[u8]> {
        let index = self.pages.binary_search(&address.0).ok()?;
        self.bytes.chunks_exact(PAGE_SIZE).nth(index)
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The address just past the last page.
    pub fn end(&self) -> Address {
        Address((self.pages.last()).map_or(0, |last| last.saturating_add(PAGE_SIZE as u64)))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let page_size = PAGE_SIZE as u64;
        let index = |address: u64| self.pages.binary_search(&(address & !(page_size - 1))).ok();
        let first = index(address)?;
        if address % page_size > page_size - 8 {
            index(address.checked_add(7)?)?;
        }
        let start = first * PAGE_SIZE + (address % page_size) as usize;
        Some(u64::from_le_bytes(*self.bytes.get(start..)?.first_chunk()?))
    }
}
