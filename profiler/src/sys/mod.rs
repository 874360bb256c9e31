//! System calls that need `unsafe`.

pub mod descriptor;
pub mod fork;
pub mod inherited;
mod mapped_file;
pub mod signal;

pub use mapped_file::map_file;
