//! What the supervisor and the capture say to each other.
//!
//! The supervisor sends `Start`, with the output's descriptor, and later `Stop`. The capture answers
//! `Ready` or `Refused`, reports while it records, sends `Done` once the file is whole, and closes
//! the socket when its probes are gone.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Error, Request};
use crate::model::{Api, EndReason, Pid};
use crate::pipeline::{Job, Options, StartError, Status};

/// The longest that a live capture says nothing.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Start),
    Stop(#[serde(with = "EndReasonFields")] EndReason),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    Refused(Fault),
    Progress(#[serde(with = "StatusFields")] Status),
    Heartbeat,
    Note(String),
    Log {
        level: String,
        target: String,
        text: String,
    },
    Done {
        #[serde(with = "StatusFields")]
        status: Status,
        #[serde(with = "EndReasonFields")]
        reason: EndReason,
        fault: Option<Fault>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pids: Vec<u32>,
    held: bool,
    rate: u32,
    duration: Option<Duration>,
    probes: Vec<String>,
    libraries: Vec<OsString>,
    exact: bool,
    insist_on_ebpf: bool,
    pub verbose: bool,
}

impl Start {
    pub fn new(job: Job, request: &Request) -> Start {
        let (pids, held) = match job {
            Job::Held { pid } => (vec![pid], true),
            Job::Running(pids) => (pids, false),
        };
        Start {
            pids: pids.iter().map(|pid| pid.0).collect(),
            held,
            rate: request.rate,
            duration: request.duration,
            probes: request.probes.iter().map(|api| api.name().into()).collect(),
            libraries: request.libraries.iter().map(Into::into).collect(),
            exact: request.exact,
            insist_on_ebpf: request.insist_on_ebpf,
            verbose: log::max_level() != log::LevelFilter::Off,
        }
    }

    pub fn into_options(self) -> Options {
        let is_named = |api: &Api| self.probes.iter().any(|name| name == api.name());
        Options {
            job: match self.pids[..] {
                [pid] if self.held => Job::Held { pid: Pid(pid) },
                _ => Job::Running(self.pids.iter().copied().map(Pid).collect()),
            },
            rate: self.rate,
            duration: self.duration,
            probes: Api::ALL.into_iter().filter(is_named).collect(),
            libraries: self.libraries.into_iter().map(Into::into).collect(),
            exact: self.exact,
            insist_on_ebpf: self.insist_on_ebpf,
        }
    }
}

/// A [`StartError`] on its way to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Fault {
    Output { errno: Option<i32>, text: String },
    Privileges(String),
    Capture(String),
}

impl From<StartError> for Fault {
    fn from(error: StartError) -> Fault {
        match error {
            StartError::Output(error) => Fault::Output {
                errno: error.raw_os_error(),
                text: error.to_string(),
            },
            StartError::Privileges(text) => Fault::Privileges(text),
            StartError::Capture(text) => Fault::Capture(text),
        }
    }
}

impl Fault {
    pub fn into_error(self, output: &Path) -> Error {
        match self {
            Fault::Output { errno, text } => Error::Output {
                path: output.to_owned(),
                source: errno.map_or_else(|| io::Error::other(text), io::Error::from_raw_os_error),
            },
            Fault::Privileges(text) => Error::Privileges(text),
            Fault::Capture(text) => Error::Capture(text),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Status")]
struct StatusFields {
    elapsed: Duration,
    processes: u64,
    live_processes: u64,
    samples: u64,
    lost: u64,
    calls: u64,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EndReason")]
enum EndReasonFields {
    JobEnded,
    Duration,
    Interrupted,
    Aborted,
}
