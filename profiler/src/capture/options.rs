//! What to record.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Api, Pid};

#[derive(Clone, Debug)]
pub enum Job {
    /// A single-threaded process that waits to exec. It is recorded from that exec on.
    Held { pid: Pid },
    /// Running processes, with their descendants.
    Running(Vec<Pid>),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub job: Job,
    /// Samples per second and thread.
    pub rate: u32,
    pub duration: Option<Duration>,
    pub probes: Vec<Api>,
    /// Files to probe before the job maps them. One with no probed function is passed over.
    pub libraries: Vec<PathBuf>,
    pub exact: bool,
    /// Use eBPF even on a kernel that it is known to lock up.
    pub insist_on_ebpf: bool,
}
