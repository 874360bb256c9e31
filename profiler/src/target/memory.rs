//! Reads the memory of a live process, without stopping it.
//!
//! A read can hang for as long as the process holds its memory lock.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use profiler_common::python::Memory;
use profiler_common::{PAGE_SIZE, StackExtent};
use rustc_hash::FxHashMap;

use super::StackMemory;
use crate::model::{Address, Tid};

/// A view that reads each block once. Keep it only as long as what it reads cannot change.
pub struct ProcessMemory {
    /// Any live thread of the process. The first one may have ended.
    thread: Tid,
    blocks: FxHashMap<u64, Option<Box<[u8]>>>,
}

impl ProcessMemory {
    const BLOCK_SIZE: usize = 1024;
    const MAX_BLOCKS: usize = 4096;

    pub fn new(thread: Tid) -> ProcessMemory {
        let blocks = FxHashMap::default();
        ProcessMemory { thread, blocks }
    }

    /// Up to `length` bytes, ending before the first page that cannot be read.
    pub fn bytes(&self, address: Address, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let remote = RemoteIoVec {
            base: address.0 as usize,
            len: length,
        };
        let thread = nix::unistd::Pid::from_raw(self.thread.0 as i32);
        let read = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &[remote]);
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    pub fn stack(&self, extent: StackExtent) -> StackMemory {
        let mut stack = StackMemory::default();
        let mut page = 0;
        while page < extent.pages as usize {
            let address = Address(extent.first_page.wrapping_add((page * PAGE_SIZE) as u64));
            let bytes = self.bytes(address, (extent.pages as usize - page) * PAGE_SIZE);
            stack.push(address, &bytes);
            page += bytes.len() / PAGE_SIZE + 1;
        }
        stack
    }

    /// `stack` with the pages that it lacks.
    pub fn fill_holes(&self, stack: &StackMemory, extent: StackExtent) -> StackMemory {
        let mut filled = StackMemory::default();
        for page in 0..extent.pages {
            let address = Address(extent.first_page.wrapping_add(page * PAGE_SIZE as u64));
            match stack.page(address) {
                Some(bytes) => filled.push(address, bytes),
                None => filled.push(address, &self.bytes(address, PAGE_SIZE)),
            }
        }
        filled
    }

    fn block(&mut self, address: u64) -> Option<&[u8]> {
        if !self.blocks.contains_key(&address) {
            if self.blocks.len() == Self::MAX_BLOCKS {
                self.blocks.clear();
            }
            let bytes = self.bytes(Address(address), Self::BLOCK_SIZE);
            let whole = bytes.len() == Self::BLOCK_SIZE;
            self.blocks.insert(address, whole.then(|| bytes.into()));
        }
        self.blocks[&address].as_deref()
    }
}

impl Memory for ProcessMemory {
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> bool {
        while !into.is_empty() {
            let within = address as usize % Self::BLOCK_SIZE;
            let Some(block) = self.block(address - within as u64) else {
                return false;
            };
            let (part, rest) = into.split_at_mut(into.len().min(Self::BLOCK_SIZE - within));
            part.copy_from_slice(&block[within..within + part.len()]);
            (address, into) = (address.wrapping_add(part.len() as u64), rest);
        }
        true
    }
}
