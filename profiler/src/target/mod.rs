//! What is known of a process: its files, its mappings and its interpreter.

pub mod eh_frame;
pub mod elf;
