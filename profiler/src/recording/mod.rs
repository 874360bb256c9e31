//! The file format, which `docs/recording.md` describes.

mod chunk;
mod encode;
mod wire;
mod writer;

pub use writer::Writer;
