//! The file format, which `docs/recording.md` describes.

mod chunk;
mod decode;
mod encode;
#[cfg(test)]
pub mod fixture;
mod reader;
mod symbols;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::io;

pub use chunk::is_recording;
pub use decode::UNKNOWN_PID;
pub use reader::{Damage, Reader};
pub use writer::Writer;

/// Why nothing can be read from a file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is empty")]
    Empty,
    #[error("is not an xprof recording")]
    NotARecording,
    #[error("has format version {0}, and this xprof reads version {v}", v = chunk::VERSION)]
    Version(u32),
    #[error("is a recording, but so short or so damaged that none of it can be read")]
    NoWholeChunk,
    #[error("unpacks to far more than any real recording of its size")]
    Implausible,
}
