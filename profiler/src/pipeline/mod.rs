//! Joins capture, resolve and recording for one job.
//!
//! The capture has a thread to itself, so that a slow symbol table or disk does not delay its
//! probes. A bounded queue leads to a second thread, which resolves and writes. If that falls far
//! behind, the capture waits, and the kernel side drops and counts what it has no room for.

mod header;
mod stages;

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use self::stages::Shared;
use crate::capture::{self, Capture};
pub use crate::capture::{Job, Options};
use crate::model::{EndReason, Time};
use crate::recording::Writer;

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

impl From<capture::Error> for StartError {
    fn from(error: capture::Error) -> StartError {
        match error {
            capture::Error::Privileges(cause) => StartError::Privileges(cause),
            capture::Error::Other(message) => StartError::Capture(message),
        }
    }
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
pub struct Recorder {
    shared: Arc<Shared>,
    capturer: JoinHandle<Capture>,
    writer: JoinHandle<io::Result<()>>,
}

impl Recorder {
    /// On return the header is written, and a held job may exec.
    pub fn start(options: Options, out: File) -> Result<Recorder, StartError> {
        let capture = Capture::start(&options)?;
        let header = header::describe(&options, capture.started());
        let writer = Writer::new(out, &header).map_err(StartError::Output)?;
        let shared = Arc::new(Shared::new(header.start));
        let deadline = options.duration.map(|it| Time::now() + it);
        let (sender, batches) = mpsc::sync_channel(stages::QUEUE_LENGTH);
        Ok(Recorder {
            writer: spawn("writer", &shared, |it| stages::write(batches, writer, it))?,
            capturer: spawn("capture", &shared, move |it| {
                stages::capture(capture, deadline, sender, it)
            })?,
            shared,
        })
    }

    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// Sentences for the user that have come up since the last call.
    pub fn take_notes(&self) -> Vec<String> {
        mem::take(&mut self.shared.tally().notes)
    }

    /// Waits until the recording has ended by itself. Cancel safe.
    pub async fn finished(&self) -> EndReason {
        let mut ended = self.shared.ended.subscribe();
        let reason = ended.wait_for(Option::is_some).await;
        (reason.ok().and_then(|it| *it)).unwrap_or(EndReason::Aborted)
    }

    /// Ends the recording for `reason`, unless it has ended already, and waits for the file.
    pub fn stop(self, reason: EndReason) -> Outcome {
        self.shared.end(reason);
        let (capture, written) = (self.capturer.join(), self.writer.join());
        let failure = match (&capture, written) {
            (_, Ok(Err(error))) => Some(StartError::Output(error)),
            (Ok(_), Ok(Ok(()))) => None,
            _ => Some(StartError::Capture(
                "the capture failed, which is a bug in xprof; please report it, with the output \
                 of --verbose"
                    .to_owned(),
            )),
        };
        let notes = mem::take(&mut self.shared.tally().notes);
        Outcome {
            status: self.shared.status(),
            notes,
            failure,
            teardown: Box::new(capture),
        }
    }
}

/// However a stage stops, the recording ends.
fn spawn<T: Send + 'static>(
    name: &str,
    shared: &Arc<Shared>,
    stage: impl FnOnce(&Shared) -> T + Send + 'static,
) -> Result<JoinHandle<T>, StartError> {
    struct Guard(Arc<Shared>);
    impl Drop for Guard {
        fn drop(&mut self) {
            self.0.end(EndReason::Aborted);
        }
    }
    let guard = Guard(shared.clone());
    let thread = thread::Builder::new().name(name.to_owned());
    thread.spawn(move || stage(&{ guard }.0)).map_err(|error| {
        StartError::Capture(format!(
            "cannot start a thread: {error}; raise the limit on processes"
        ))
    })
}
