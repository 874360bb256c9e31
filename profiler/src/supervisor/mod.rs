//! The two processes of `record` and `attach`.
//!
//! The supervisor is the process that the user started. It has the user's rights, opens the output
//! and is the job's parent. The capture is a second process, the only one with privileges, which
//! may fail or be killed without harm to the job.
//!
//! The supervisor forks, so it never starts a thread.

mod attach;
mod channel;
mod command;
mod error;
mod invoker;
mod launch;
mod name;
mod output;
mod protocol;
mod record;
mod relay;
mod service;
mod session;
mod witness;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use attach::attach;
pub use command::{Handoff, handoff};
pub use error::Error;
pub use invoker::Invoker;
pub use launch::connect_and_detach;
pub use name::Template;
pub use record::record;
pub use service::serve;

use crate::model::{Api, EndReason};
use crate::pipeline::Status;

/// What the user asked of a recording.
pub struct Request {
    pub output: Option<Template>,
    pub rate: u32,
    pub duration: Option<Duration>,
    pub probes: Vec<Api>,
    pub libraries: Vec<PathBuf>,
    pub exact: bool,
    pub insist_on_ebpf: bool,
    /// Start the capture through sudo.
    pub sudo: bool,
    /// The user to become, once the capture has been started as root.
    pub invoker: Option<Invoker>,
}

/// Is told how a recording goes.
pub trait Observer {
    fn started(&mut self);
    /// Called a few times a second.
    fn progress(&mut self, status: &Status);
    /// The process is about to stop, or to wait with nothing more to show.
    fn pause(&mut self);
    fn note(&mut self, note: &str);
    fn ended(&mut self, path: &Path, ending: &Ending);
}

/// How a recording that had started came to its end.
pub enum Ending {
    Whole {
        status: Status,
        reason: EndReason,
    },
    /// The file holds what was written until then.
    Cut(Error),
}
