//! What a recording says: a header, then records.
//!
//! Every id is defined by a record before another record uses it. Records are only roughly in
//! the order of time, and those of a thread or process may still come after its end.

use std::time::{Duration, SystemTime};

use super::{Frame, FrameId, Pid, ProcessId, StackId, ThreadId, Tid, Time};

/// Where, when and how a recording was made.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub xprof_version: String,
    pub host: String,
    pub boot_id: String,
    pub kernel: String,
    pub backend: String,
    /// Samples per second and thread.
    pub rate: u32,
    /// `start` and `start_wall` are one instant, on the two clocks.
    pub start: Time,
    pub start_wall: SystemTime,
    /// The kinds of library that were watched for. Of any other nothing is known.
    pub probes: Vec<Api>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// Defines the next [`FrameId`], counting from 0.
    Frame(Frame),
    /// Defines the next [`StackId`], counting from 0: the stack `callers`, and `frame` below it.
    Stack {
        callers: Option<StackId>,
        frame: FrameId,
    },
    /// Defines a process, or replaces what was known of it, as after an exec.
    Process(Process),
    ProcessEnd {
        process: ProcessId,
        time: Time,
        exit: Option<Exit>,
    },
    /// Defines a thread, or replaces what was known of it, as after a change of name.
    Thread(Thread),
    ThreadEnd {
        thread: ThreadId,
        time: Time,
    },
    /// CPU time that the kernel charged to the thread since its previous such record.
    CpuTime {
        thread: ThreadId,
        used: Duration,
    },
    Sample(Sample),
    Calls(Calls),
    Coverage(Coverage),
    /// What was lost since the previous such record.
    Losses(Losses),
    /// A sentence for the reader on something that could not be seen, and why.
    Note(String),
    /// The recording reaches at least this far. Gives a cut recording its length.
    Progress(Time),
    /// The last record. A recording without one was cut.
    End(End),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub id: ProcessId,
    pub pid: Pid,
    pub ppid: Pid,
    /// When the recording began to follow it.
    pub start: Time,
    pub command: Vec<String>,
    /// Such as `3.12.1`.
    pub python: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub tid: Tid,
    /// When the recording began to follow it.
    pub start: Time,
    pub name: String,
}

/// What the scheduler was doing with a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// On a CPU.
    Running,
    /// Waiting for a CPU.
    Runnable,
    /// Asleep, stopped, or waiting for a lock or for input or output.
    Blocked,
}

/// How the native part of a stack was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unwound {
    /// To the root, from unwind data alone.
    Whole,
    /// To the root, but a function had no unwind data and its caller was searched for.
    Scanned,
    /// Not to the root. The stack begins with [`Frame::TRUNCATED`].
    Truncated,
}

/// A share of a thread's wall time, ending about `time`, and the stack that it was spent in.
///
/// Wall time is the sum over all samples, CPU time that over running ones, and GIL time that
/// over those which hold the GIL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Time,
    pub thread: ThreadId,
    pub stack: StackId,
    pub activity: Activity,
    pub duration: Duration,
    pub holds_gil: bool,
    /// `None` if the stack was not taken anew: this is more time for an earlier sample's stack.
    pub unwound: Option<Unwound>,
}

/// A family of probed functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Api {
    Cuda,
    Cupti,
    Nccl,
    Hip,
    Mpi,
}

impl Api {
    pub const ALL: [Api; 5] = [Api::Cuda, Api::Cupti, Api::Nccl, Api::Hip, Api::Mpi];

    pub fn name(self) -> &'static str {
        match self {
            Api::Cuda => "cuda",
            Api::Cupti => "cupti",
            Api::Nccl => "nccl",
            Api::Hip => "hip",
            Api::Mpi => "mpi",
        }
    }
}

/// More calls of one probed function, by one thread, from one stack.
///
/// A call is counted at its entry and timed at its exit, so the two may be in different records.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    pub time: Time,
    pub thread: ThreadId,
    pub api: Api,
    /// The documented name, which is also the name of the stack's last frame.
    pub function: String,
    pub stack: StackId,
    /// Whether each of these calls had its stack taken, or one call's stands for them all.
    pub stack_exact: bool,
    pub count: u64,
    /// How many calls were seen to return, and how long those took together.
    pub timed: u64,
    pub duration: Duration,
}

/// Says that a process mapped a library with functions of `api`, and how well it was probed.
///
/// A later record for the same process, API and library replaces this one.
#[derive(Clone, Debug, PartialEq)]
pub struct Coverage {
    pub process: ProcessId,
    pub api: Api,
    pub library: String,
    /// Why calls may have been missed. Counts are exact only if no library of the API has a gap.
    pub gap: Option<Gap>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The process had the library before xprof was attached.
    Attach,
    /// The process inherited the library, and its probes came this long after the fork.
    Fork(Duration),
    /// The probes came this long after the library was loaded.
    Load(Duration),
    /// The library was not probed at all, for this reason.
    NotProbed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Samples dropped because a buffer was full.
    pub lost: u64,
    /// Samples dropped because their stack was caught while it changed.
    pub rejected: u64,
    /// Probed calls that could not be counted. If there are any, no count is exact.
    pub calls: u64,
    /// Forks, execs, exits and library loads dropped because a buffer was full.
    pub events: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub time: Time,
    pub reason: EndReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    JobEnded,
    /// `--duration` had passed.
    Duration,
    /// The user ended the recording.
    Interrupted,
    /// The capture lost its supervisor, or failed. The recording is incomplete.
    Aborted,
}
