//! System calls that need `unsafe`.

pub mod bpf;
pub mod descriptor;
pub mod fork;
pub mod inherited;
mod mapped_file;
pub mod perf;
pub mod signal;
pub mod uprobes;

pub use mapped_file::map_file;
