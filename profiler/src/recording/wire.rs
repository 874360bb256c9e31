//! The protobuf messages inside a chunk.
//!
//! Field numbers are part of the format: add new ones, and never reuse one. A reader skips the
//! fields and the kinds of event that it does not know. Times and durations are nanoseconds,
//! except in [`Samples`].

use prost::{Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    /// The same in every chunk of a recording, so that another's chunks are never mixed in.
    #[prost(fixed32, tag = "1")]
    pub recording: u32,
    /// Counts the chunks from 0.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// In chunk 0 only.
    #[prost(message, optional, tag = "3")]
    pub header: Option<Header>,
    #[prost(message, optional, tag = "4")]
    pub strings: Option<Strings>,
    #[prost(message, optional, tag = "5")]
    pub frames: Option<Frames>,
    #[prost(message, optional, tag = "6")]
    pub stacks: Option<Stacks>,
    #[prost(message, repeated, tag = "7")]
    pub events: Vec<Event>,
    #[prost(message, optional, tag = "8")]
    pub samples: Option<Samples>,
    #[prost(message, optional, tag = "9")]
    pub end: Option<End>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub xprof_version: String,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(string, tag = "3")]
    pub boot_id: String,
    #[prost(string, tag = "4")]
    pub kernel: String,
    #[prost(string, tag = "5")]
    pub backend: String,
    #[prost(uint32, tag = "6")]
    pub rate: u32,
    #[prost(uint64, tag = "7")]
    pub start: u64,
    /// Since the Unix epoch.
    #[prost(uint64, tag = "8")]
    pub start_wall: u64,
    #[prost(string, repeated, tag = "9")]
    pub probes: Vec<String>,
}

/// Defines the strings `first`, `first + 1`, and so on. String 0 stands for none.
#[derive(Clone, PartialEq, Message)]
pub struct Strings {
    #[prost(uint64, tag = "1")]
    pub first: u64,
    #[prost(string, repeated, tag = "2")]
    pub text: Vec<String>,
}

/// Defines the frames from `first` on, one per row of these columns.
#[derive(Clone, PartialEq, Message)]
pub struct Frames {
    #[prost(uint64, tag = "1")]
    pub first: u64,
    /// One of the `KIND_` values, plus [`Frames::PLUMBING`].
    #[prost(uint32, repeated, tag = "2")]
    pub flags: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    pub name: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    pub library: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    pub file: Vec<u64>,
    /// The line plus 1, or 0 for none.
    #[prost(uint64, repeated, tag = "6")]
    pub line: Vec<u64>,
}

impl Frames {
    pub const KIND_PYTHON: u32 = 0;
    pub const KIND_NATIVE: u32 = 1;
    pub const KIND_INLINED: u32 = 2;
    pub const KIND_MARKER: u32 = 3;
    pub const KIND_MASK: u32 = 7;
    pub const PLUMBING: u32 = 8;
}

/// Defines the stacks from `first` on, one per row of these columns.
#[derive(Clone, PartialEq, Message)]
pub struct Stacks {
    #[prost(uint64, tag = "1")]
    pub first: u64,
    /// How many ids back the stack of the callers is, or 0 at a root. So there can be no cycle.
    #[prost(uint64, repeated, tag = "2")]
    pub callers: Vec<u64>,
    #[prost(uint32, repeated, tag = "3")]
    pub frame: Vec<u32>,
}

/// One sample per row of these columns, in microseconds, grouped by thread.
#[derive(Clone, PartialEq, Message)]
pub struct Samples {
    /// The thread, less that of the row before.
    #[prost(uint32, repeated, tag = "1")]
    pub thread: Vec<u32>,
    /// The time, less that of the row before, less this row's duration.
    #[prost(sint64, repeated, tag = "2")]
    pub time: Vec<i64>,
    #[prost(uint64, repeated, tag = "3")]
    pub duration: Vec<u64>,
    #[prost(uint32, repeated, tag = "4")]
    pub stack: Vec<u32>,
    /// An activity, plus how the stack was unwound, plus [`Samples::HOLDS_GIL`].
    #[prost(uint32, repeated, tag = "5")]
    pub flags: Vec<u32>,
}

impl Samples {
    pub const RUNNING: u32 = 0;
    pub const RUNNABLE: u32 = 1;
    pub const BLOCKED: u32 = 2;
    pub const ACTIVITY_MASK: u32 = 3;
    pub const WHOLE: u32 = 4;
    pub const SCANNED: u32 = 8;
    pub const TRUNCATED: u32 = 12;
    pub const UNWOUND_MASK: u32 = 12;
    pub const HOLDS_GIL: u32 = 16;
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub kind: Option<Kind>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Kind {
    #[prost(message, tag = "1")]
    Process(Process),
    #[prost(message, tag = "2")]
    ProcessEnd(ProcessEnd),
    #[prost(message, tag = "3")]
    Thread(Thread),
    #[prost(message, tag = "4")]
    ThreadEnd(ThreadEnd),
    #[prost(message, tag = "5")]
    CpuTime(CpuTime),
    #[prost(message, tag = "6")]
    Calls(Calls),
    #[prost(message, tag = "7")]
    Coverage(Coverage),
    #[prost(message, tag = "8")]
    Losses(Losses),
    #[prost(string, tag = "9")]
    Note(String),
    #[prost(uint64, tag = "10")]
    Progress(u64),
}

#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub ppid: u32,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(string, repeated, tag = "5")]
    pub command: Vec<String>,
    #[prost(string, optional, tag = "6")]
    pub python: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessEnd {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, optional, tag = "3")]
    pub code: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub signal: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub process: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ThreadEnd {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct CpuTime {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub used: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Calls {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(string, tag = "3")]
    pub api: String,
    /// Spelled out, so that a count does not lose its name with an earlier chunk.
    #[prost(string, tag = "4")]
    pub function: String,
    #[prost(uint32, tag = "5")]
    pub stack: u32,
    #[prost(bool, tag = "6")]
    pub stack_exact: bool,
    #[prost(uint64, tag = "7")]
    pub count: u64,
    #[prost(uint64, tag = "8")]
    pub timed: u64,
    #[prost(uint64, tag = "9")]
    pub duration: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Coverage {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(string, tag = "2")]
    pub api: String,
    #[prost(string, tag = "3")]
    pub library: String,
    /// One of the `GAP_` values. One that the reader does not know is still a gap.
    #[prost(uint32, tag = "4")]
    pub gap: u32,
    #[prost(uint64, tag = "5")]
    pub delay: u64,
    #[prost(string, tag = "6")]
    pub reason: String,
}

impl Coverage {
    pub const GAP_NONE: u32 = 0;
    pub const GAP_ATTACH: u32 = 1;
    pub const GAP_FORK: u32 = 2;
    pub const GAP_LOAD: u32 = 3;
    pub const GAP_NOT_PROBED: u32 = 4;
}

#[derive(Clone, PartialEq, Message)]
pub struct Losses {
    #[prost(uint64, tag = "1")]
    pub lost: u64,
    #[prost(uint64, tag = "2")]
    pub rejected: u64,
    #[prost(uint64, tag = "3")]
    pub calls: u64,
    #[prost(uint64, tag = "4")]
    pub events: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct End {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// One of the values below. One that the reader does not know counts as aborted.
    #[prost(uint32, tag = "2")]
    pub reason: u32,
}

impl End {
    pub const ABORTED: u32 = 0;
    pub const JOB_ENDED: u32 = 1;
    pub const DURATION: u32 = 2;
    pub const INTERRUPTED: u32 = 3;
}
