//! What is known of a process: its files, its mappings and its interpreter.

pub mod eh_frame;
pub mod elf;
mod mappings;
mod memory;
mod module;
pub mod python;
mod thread;

pub use mappings::{AddressSpace, Backing, MappedRange, Mapping};
pub use memory::ProcessMemory;
pub use module::{FileKey, Module, open_regular};
pub use thread::{Register, Registers, StackMemory};
