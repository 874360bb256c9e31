//! System calls that need `unsafe`.

mod mapped_file;

pub use mapped_file::map_file;
