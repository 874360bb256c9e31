//! From records to the messages of a chunk.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;

use super::wire::{self, Kind};
use crate::model::{
    Activity, Calls, Coverage, End, EndReason, Exit, Frame, FrameId, FrameKind, Gap, Header,
    Process, Record, Sample, StackId, Unwound,
};

/// Longer text is cut. With [`MAX_COMMAND`] this keeps every record far below a chunk's limit.
pub const MAX_TEXT: usize = 16 << 10;
const MAX_COMMAND: usize = 128 << 10;
/// The memory for strings that were already written. Beyond it they are written again.
const MAX_REMEMBERED: usize = 4 << 20;
/// No row of a column message, and no overhead of a string or event, takes more.
const ROW_BYTES: usize = 48;

/// Gathers records for the next chunk, and numbers strings, frames and stacks across chunks.
#[derive(Default)]
pub struct Encoder {
    chunk: wire::Chunk,
    samples: Vec<Sample>,
    size: usize,
    strings: u64,
    frames: u64,
    stacks: u64,
    remembered: HashMap<Box<str>, u64>,
    remembered_bytes: usize,
}

impl Encoder {
    /// An upper bound on the bytes that the gathered records take. Zero if there are none.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn push(&mut self, record: &Record) {
        self.size += ROW_BYTES;
        let kind = match record {
            Record::Frame(frame) => return self.frame(frame),
            Record::Stack { callers, frame } => return self.stack(*callers, *frame),
            Record::Sample(sample) => return self.samples.push(*sample),
            Record::End(record) => return self.chunk.end = Some(end(record)),
            Record::Process(record) => Kind::Process(process(record)),
            Record::ProcessEnd {
                process,
                time,
                exit,
            } => {
                let (code, signal) = match *exit {
                    Some(Exit::Code(code)) => (Some(code.into()), None),
                    Some(Exit::Signal(signal)) => (None, Some(signal.into())),
                    None => (None, None),
                };
                Kind::ProcessEnd(wire::ProcessEnd {
                    process: process.0,
                    time: time.0,
                    code,
                    signal,
                })
            }
            Record::Thread(thread) => Kind::Thread(wire::Thread {
                id: thread.id.0,
                process: thread.process.0,
                tid: thread.tid.0,
                start: thread.start.0,
                name: text(&thread.name),
            }),
            Record::ThreadEnd { thread, time } => Kind::ThreadEnd(wire::ThreadEnd {
                thread: thread.0,
                time: time.0,
            }),
            Record::CpuTime { thread, used } => Kind::CpuTime(wire::CpuTime {
                thread: thread.0,
                used: nanos(*used),
            }),
            Record::Calls(record) => Kind::Calls(calls(record)),
            Record::Coverage(record) => Kind::Coverage(coverage(record)),
            Record::Losses(losses) => Kind::Losses(wire::Losses {
                lost: losses.lost,
                rejected: losses.rejected,
                calls: losses.calls,
                events: losses.events,
            }),
            Record::Note(note) => Kind::Note(text(note)),
            Record::Progress(time) => Kind::Progress(time.0),
        };
        let event = wire::Event { kind: Some(kind) };
        self.size += event.encoded_len();
        self.chunk.events.push(event);
    }

    /// Hands over what was gathered.
    pub fn take(&mut self) -> wire::Chunk {
        self.size = 0;
        if !self.samples.is_empty() {
            self.chunk.samples = Some(samples(mem::take(&mut self.samples)));
        }
        mem::take(&mut self.chunk)
    }

    /// Makes later frames independent of the strings that were defined so far.
    pub fn forget_strings(&mut self) {
        self.remembered.clear();
        self.remembered_bytes = 0;
    }

    fn string(&mut self, string: &str) -> u64 {
        if let Some(&id) = self.remembered.get(string) {
            return id;
        }
        if self.remembered_bytes > MAX_REMEMBERED {
            self.forget_strings();
        }
        self.strings += 1;
        let id = self.strings;
        if string.len() <= MAX_TEXT {
            self.remembered.insert(string.into(), id);
            self.remembered_bytes += string.len() + ROW_BYTES;
        }
        let string = text(string);
        self.size += string.len() + ROW_BYTES;
        let strings = self.chunk.strings.get_or_insert_with(|| wire::Strings {
            first: id,
            text: Vec::new(),
        });
        strings.text.push(string);
        id
    }

    fn frame(&mut self, frame: &Frame) {
        let name = self.string(&frame.name);
        let library = frame.library.as_deref().map_or(0, |s| self.string(s));
        let file = frame.file.as_deref().map_or(0, |s| self.string(s));
        let kind = match frame.kind {
            FrameKind::Python => wire::Frames::KIND_PYTHON,
            FrameKind::Native => wire::Frames::KIND_NATIVE,
            FrameKind::Inlined => wire::Frames::KIND_INLINED,
            FrameKind::Marker => wire::Frames::KIND_MARKER,
        };
        let frames = self.chunk.frames.get_or_insert_with(|| wire::Frames {
            first: self.frames,
            ..Default::default()
        });
        let plumbing = u32::from(frame.plumbing) * wire::Frames::PLUMBING;
        frames.flags.push(kind | plumbing);
        frames.name.push(name);
        frames.library.push(library);
        frames.file.push(file);
        frames.line.push(frame.line.map_or(0, |n| u64::from(n) + 1));
        self.frames += 1;
    }

    fn stack(&mut self, callers: Option<StackId>, frame: FrameId) {
        let id = self.stacks;
        let stacks = self.chunk.stacks.get_or_insert_with(|| wire::Stacks {
            first: id,
            ..Default::default()
        });
        // Callers that are not defined yet must read as lost, not as a root.
        let back = callers.map_or(0, |callers| match id.checked_sub(callers.0.into()) {
            Some(back @ 1..) => back,
            _ => id + 1,
        });
        stacks.callers.push(back);
        stacks.frame.push(frame.0);
        self.stacks += 1;
    }
}

pub fn header(header: &Header) -> wire::Header {
    wire::Header {
        xprof_version: text(&header.xprof_version),
        host: text(&header.host),
        boot_id: text(&header.boot_id),
        kernel: text(&header.kernel),
        backend: text(&header.backend),
        rate: header.rate,
        start: header.start.0,
        start_wall: header
            .start_wall
            .duration_since(UNIX_EPOCH)
            .map_or(0, nanos),
        probes: header.probes.iter().map(|api| api.name().into()).collect(),
    }
}

fn samples(mut samples: Vec<Sample>) -> wire::Samples {
    // One thread's samples are a period apart and alike, which leaves little to store.
    samples.sort_by_key(|sample| sample.thread);
    let mut columns = wire::Samples::default();
    let (mut last_thread, mut last_time) = (0, 0);
    for sample in samples {
        let time = sample.time.0 / 1000;
        let duration = nanos(sample.duration).saturating_add(500) / 1000;
        let activity = match sample.activity {
            Activity::Running => wire::Samples::RUNNING,
            Activity::Runnable => wire::Samples::RUNNABLE,
            Activity::Blocked => wire::Samples::BLOCKED,
        };
        let unwound = match sample.unwound {
            None => 0,
            Some(Unwound::Whole) => wire::Samples::WHOLE,
            Some(Unwound::Scanned) => wire::Samples::SCANNED,
            Some(Unwound::Truncated) => wire::Samples::TRUNCATED,
        };
        let gil = u32::from(sample.holds_gil) * wire::Samples::HOLDS_GIL;
        columns.thread.push(sample.thread.0 - last_thread);
        columns
            .time
            .push(time.wrapping_sub(last_time + duration) as i64);
        columns.duration.push(duration);
        columns.stack.push(sample.stack.0);
        columns.flags.push(activity | unwound | gil);
        (last_thread, last_time) = (sample.thread.0, time);
    }
    columns
}

fn process(process: &Process) -> wire::Process {
    let mut command = Vec::new();
    let mut size = 0;
    for argument in &process.command {
        if size > MAX_COMMAND {
            command.push("…".to_owned());
            break;
        }
        let argument = text(argument);
        size += argument.len() + 4;
        command.push(argument);
    }
    wire::Process {
        id: process.id.0,
        pid: process.pid.0,
        ppid: process.ppid.0,
        start: process.start.0,
        command,
        python: process.python.as_deref().map(text),
    }
}

fn calls(calls: &Calls) -> wire::Calls {
    wire::Calls {
        time: calls.time.0,
        thread: calls.thread.0,
        api: calls.api.name().into(),
        function: text(&calls.function),
        stack: calls.stack.0,
        stack_exact: calls.stack_exact,
        count: calls.count,
        timed: calls.timed,
        duration: nanos(calls.duration),
    }
}

fn coverage(coverage: &Coverage) -> wire::Coverage {
    let (gap, delay, reason) = match &coverage.gap {
        None => (wire::Coverage::GAP_NONE, 0, ""),
        Some(Gap::Attach) => (wire::Coverage::GAP_ATTACH, 0, ""),
        Some(Gap::Fork(delay)) => (wire::Coverage::GAP_FORK, nanos(*delay), ""),
        Some(Gap::Load(delay)) => (wire::Coverage::GAP_LOAD, nanos(*delay), ""),
        Some(Gap::NotProbed(reason)) => (wire::Coverage::GAP_NOT_PROBED, 0, reason.as_str()),
    };
    wire::Coverage {
        process: coverage.process.0,
        api: coverage.api.name().into(),
        library: text(&coverage.library),
        gap,
        delay,
        reason: text(reason),
    }
}

fn end(end: &End) -> wire::End {
    wire::End {
        time: end.time.0,
        reason: match end.reason {
            EndReason::JobEnded => wire::End::JOB_ENDED,
            EndReason::Duration => wire::End::DURATION,
            EndReason::Interrupted => wire::End::INTERRUPTED,
            EndReason::Aborted => wire::End::ABORTED,
        },
    }
}

fn text(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let kept = text.floor_char_boundary(MAX_TEXT - '…'.len_utf8());
    format!("{}…", &text[..kept])
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
