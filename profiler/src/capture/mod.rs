//! Back ends that watch a job and give its events.

mod ebpf;
mod errands;
mod event;
mod files;
mod ledger;
mod options;

pub use ebpf::Capture;
pub use event::{CallBatch, Event, Place, Purpose, PythonFrame, PythonStack, Snapshot};
pub use options::{Job, Options};

/// Why a capture could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Privileges(String),
    /// The text names the cause and the fix.
    #[error("{0}")]
    Other(String),
}
