//! Joins capture, resolve and recording for one job.

mod options;

use std::fs::File;
use std::io;
use std::time::Duration;

pub use options::{Job, Options};

use crate::model::EndReason;

/// Why no recording could be started. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The caller knows the file's name, and words the message.
    #[error("cannot write the recording: {0}")]
    Output(io::Error),
    /// The caller knows the command line, and shows how to get privileges.
    #[error("{0}")]
    Privileges(String),
    #[error("{0}")]
    Capture(String),
}

/// Running totals of a recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub elapsed: Duration,
    /// Processes seen so far, and those of them that are still there.
    pub processes: u64,
    pub live_processes: u64,
    pub samples: u64,
    pub lost: u64,
    pub calls: u64,
    pub bytes: u64,
}

pub struct Outcome {
    pub status: Status,
    /// Notes that `take_notes` has not given yet.
    pub notes: Vec<String>,
    /// Why the recording was cut short: `Output` for a failed write.
    pub failure: Option<StartError>,
    /// Dropping this removes the probes, which can take a while.
    pub teardown: Box<dyn Send>,
}

/// A recording in progress, made by threads of its own.
pub struct Recorder;

impl Recorder {
    /// On return the header is written, and a held job may exec.
    pub fn start(_options: Options, _out: File) -> Result<Recorder, StartError> {
        Err(StartError::Capture("there is no back end".to_owned()))
    }

    pub fn status(&self) -> Status {
        Status::default()
    }

    /// Sentences for the user that have come up since the last call.
    pub fn take_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Waits until the recording has ended by itself. Cancel safe.
    pub async fn finished(&self) -> EndReason {
        EndReason::Aborted
    }

    /// Ends the recording for `reason`, unless it has ended already, and waits for the file.
    pub fn stop(self, _reason: EndReason) -> Outcome {
        Outcome {
            status: Status::default(),
            notes: Vec::new(),
            failure: None,
            teardown: Box::new(()),
        }
    }
}
