//! The vocabulary of every stage: ids, time, frames and the records of a recording.

mod frame;
mod ids;
mod record;

pub use frame::{Frame, FrameKind};
pub use ids::{Address, FileOffset, FrameId, Pid, ProcessId, StackId, ThreadId, Tid, Time};
pub use record::{
    Activity, Api, Calls, Coverage, End, EndReason, Exit, Gap, Header, Losses, Process, Record,
    Sample, Thread, Unwound,
};
