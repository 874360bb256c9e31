//! What a back end gives. It holds all that is needed to name a stack, even of a dead process.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::records::Context;

use crate::model::{Activity, Address, Record, ThreadId, Time};
use crate::target::python::Code;
use crate::target::{AddressSpace, StackMemory};

pub enum Event {
    /// Goes into the recording as it is.
    Record(Record),
    Stack(Box<Snapshot>),
    /// More of a thread's time, spent where its latest stack of the activity `like` was, if it
    /// has had one.
    Time {
        time: Time,
        thread: ThreadId,
        activity: Activity,
        duration: Duration,
        like: Activity,
    },
    Calls(CallBatch),
    /// No more calls will come from this place.
    PlaceClosed(Place),
    /// No more events will come for this thread.
    ThreadClosed(ThreadId),
}

impl Event {
    /// Roughly how much memory it holds.
    pub fn size(&self) -> usize {
        match self {
            Event::Stack(it) => {
                let generated = it.generated.as_ref().map_or(0, |(_, bytes)| bytes.len());
                size_of::<Snapshot>() + it.stack.len() + generated + size_of_val(&*it.python.frames)
            }
            _ => size_of::<Event>(),
        }
    }
}

/// A thread at one instant.
pub struct Snapshot {
    pub time: Time,
    pub thread: ThreadId,
    pub purpose: Purpose,
    pub context: Context,
    /// The thread woke before its memory could be read, so there are only its registers.
    pub has_moved: bool,
    pub stack: StackMemory,
    pub space: Arc<AddressSpace>,
    /// The code around the instruction pointer, where no file holds it.
    pub generated: Option<(Address, Vec<u8>)>,
    pub python: PythonStack,
}

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Time(Activity, Duration),
    /// The stack of the calls that follow from this place, to the function in this row of the
    /// probe table.
    Call(Place, usize),
}

#[derive(Default)]
pub struct PythonStack {
    /// Innermost first.
    pub frames: Vec<PythonFrame>,
    /// Whether this version's frames have anchors. Otherwise each has an eval frame of its own.
    pub is_anchored: bool,
    /// Whether the frames were not looked for, as in the first instants of a new interpreter.
    pub is_unread: bool,
    /// Whether outer frames are missing.
    pub cut: bool,
    pub holds_gil: bool,
}

pub struct PythonFrame {
    pub code: Arc<Code>,
    /// In bytes of bytecode.
    pub position: i64,
    /// If it was called from C, from 3.11: an address in the native frame that runs it.
    pub anchor: Option<Address>,
}

/// Stands for one thread's calls to one function from what looks like one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallBatch {
    pub thread: ThreadId,
    pub place: Place,
    pub row: usize,
    pub count: u64,
    /// Whether the place's latest stack was taken at the last of these calls.
    pub has_own_stack: bool,
    pub timed: u64,
    pub duration: Duration,
}
