//! System calls that need `unsafe`.

pub mod bpf;
pub mod descriptor;
mod error;
pub mod fork;
mod heap;
pub mod inherited;
mod mapped_file;
pub mod perf;
mod priority;
pub mod signal;
pub mod uprobes;

pub use error::reason;
pub use heap::trim_heap;
pub use mapped_file::{map_file, release_pages};
pub use priority::hurry;
