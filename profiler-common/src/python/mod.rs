//! Reads CPython's threads and frames from outside.
//!
//! The same steps run in eBPF for a running thread and in user space for a blocked one. Whatever
//! they read may be half-written or hostile, so each step is bounded and checks what it can.

mod code;
mod layout;
mod walk;

use crate::opaque;
pub use code::{CodeObject, Identity, Text};
pub use layout::{ABSENT, Interpreter, Layout};
pub use walk::{Findings, Frame, Frames, MAX_FRAMES, MAX_STEPS, Step, Walk};

/// The memory of a process.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool;

    /// The word at `offset` in the object at `base`. Null if it cannot be read.
    #[inline(always)]
    fn pointer(&mut self, base: u64, offset: u32) -> u64 {
        let mut word = 0u64;
        let address = base.wrapping_add(offset.into());
        if self.read(address, bytemuck::bytes_of_mut(&mut word)) {
            word
        } else {
            0
        }
    }
}

/// A copy of the start of an object, taken in one read.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Object([u64; Object::SIZE / 8]);

impl Object {
    /// Every field that is read this way lies within this many bytes of its object's start.
    pub const SIZE: usize = 256;

    #[inline(always)]
    fn load(&mut self, memory: &mut impl Memory, address: u64, length: u32) -> bool {
        let bytes = bytemuck::bytes_of_mut(&mut self.0);
        memory.read(address, &mut bytes[..opaque(length) as usize % Self::SIZE])
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        self.0[opaque(offset) as usize % Self::SIZE / 8]
    }

    #[inline(always)]
    fn int(&self, offset: u32) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    #[inline(always)]
    fn byte(&self, offset: u32) -> u8 {
        self.int(offset) as u8
    }
}
