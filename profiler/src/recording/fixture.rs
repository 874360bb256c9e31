//! Recordings made up for the tests of the later stages.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::{Reader, Writer};
use crate::analysis::Profile;
use crate::model::*;

pub const START: Time = Time(1_000_000_000_000);

pub fn at(millis: u64) -> Time {
    Time(START.0 + millis * 1_000_000)
}

pub fn header() -> Header {
    Header {
        xprof_version: "0.1.0".into(),
        host: "n1".into(),
        boot_id: "boot".into(),
        kernel: "6.1.0".into(),
        backend: "ebpf".into(),
        rate: 99,
        start: START,
        start_wall: UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        probes: vec![Api::Cuda, Api::Cupti, Api::Mpi],
    }
}

pub struct Recording {
    pub header: Header,
    pub records: Vec<Record>,
    frames: HashMap<Frame, FrameId>,
    stacks: HashMap<(Option<StackId>, FrameId), StackId>,
}

impl Recording {
    /// A recording of one Python process, pid 41, with one thread.
    pub fn new() -> Recording {
        let mut recording = Recording {
            header: header(),
            records: Vec::new(),
            frames: HashMap::new(),
            stacks: HashMap::new(),
        };
        recording
            .process(0, 41, "python train.py", true)
            .thread(0, 0, 41, "main");
        recording
    }

    pub fn push(&mut self, record: Record) -> &mut Self {
        self.records.push(record);
        self
    }

    pub fn process(&mut self, id: u32, pid: u32, command: &str, python: bool) -> &mut Self {
        self.push(Record::Process(Process {
            id: ProcessId(id),
            pid: Pid(pid),
            ppid: Pid(pid - 1),
            start: START,
            command: command.split(' ').map(String::from).collect(),
            python: python.then(|| "3.12.1".into()),
        }))
    }

    pub fn exit(&mut self, process: u32, exit: Exit) -> &mut Self {
        self.push(Record::ProcessEnd {
            process: ProcessId(process),
            time: START,
            exit: Some(exit),
        })
    }

    pub fn thread(&mut self, id: u32, process: u32, tid: u32, name: &str) -> &mut Self {
        self.push(Record::Thread(Thread {
            id: ThreadId(id),
            process: ProcessId(process),
            tid: Tid(tid),
            start: START,
            name: name.into(),
        }))
    }

    pub fn charge(&mut self, thread: u32, millis: u64) -> &mut Self {
        self.push(Record::CpuTime {
            thread: ThreadId(thread),
            used: Duration::from_millis(millis),
        })
    }

    /// Defines a stack from words, root first: `f:7` is line 7 of the Python function `f`, `g` a
    /// native function, `g@libc` one of that library, `+g` an inlined one, `-g` plumbing, and
    /// `[g]` a marker.
    pub fn stack(&mut self, words: &str) -> StackId {
        let mut callers = None;
        for word in words.split(' ') {
            let next = FrameId(self.frames.len() as u32);
            let frame = *self.frames.entry(frame(word)).or_insert_with(|| {
                self.records.push(Record::Frame(frame(word)));
                next
            });
            let next = StackId(self.stacks.len() as u32);
            callers = Some(*self.stacks.entry((callers, frame)).or_insert_with(|| {
                self.records.push(Record::Stack { callers, frame });
                next
            }));
        }
        callers.unwrap()
    }

    /// A sample that holds the GIL if it runs and does not end in a visible native function.
    pub fn sample(
        &mut self,
        thread: u32,
        activity: Activity,
        millis: u64,
        words: &str,
    ) -> &mut Self {
        let last = frame(words.rsplit(' ').next().unwrap());
        let sample = Sample {
            time: at(millis),
            thread: ThreadId(thread),
            stack: self.stack(words),
            activity,
            duration: Duration::from_millis(millis),
            holds_gil: activity == Activity::Running
                && (last.plumbing || last.kind == FrameKind::Python),
            unwound: Some(match words {
                _ if words.starts_with(Frame::TRUNCATED) => Unwound::Truncated,
                _ if words.contains("sgemm") => Unwound::Scanned,
                _ => Unwound::Whole,
            }),
        };
        self.push(Record::Sample(sample))
    }

    pub fn run(&mut self, thread: u32, millis: u64, words: &str) -> &mut Self {
        self.sample(thread, Activity::Running, millis, words)
    }

    /// MPI calls of the last function of `words`, of which `timed` took `millis` together.
    pub fn calls(
        &mut self,
        thread: u32,
        count: u64,
        timed: u64,
        millis: u64,
        words: &str,
    ) -> &mut Self {
        let calls = Calls {
            time: START,
            thread: ThreadId(thread),
            api: Api::Mpi,
            function: frame(words.rsplit(' ').next().unwrap()).name,
            stack: self.stack(words),
            stack_exact: true,
            count,
            timed,
            duration: Duration::from_millis(millis),
        };
        self.push(Record::Calls(calls))
    }

    pub fn cover(&mut self, process: u32, api: Api, gap: Option<Gap>) -> &mut Self {
        self.push(Record::Coverage(Coverage {
            process: ProcessId(process),
            api,
            library: format!("/lib/lib{}.so", api.name()),
            gap,
        }))
    }

    pub fn end(&mut self, millis: u64, reason: EndReason) -> &mut Self {
        let time = at(millis);
        self.push(Record::End(End { time, reason }))
    }

    pub fn ended(&mut self) -> &mut Self {
        self.end(2000, EndReason::JobEnded)
    }

    /// The file, with eight records in each chunk.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &self.header).unwrap();
        let size = if self.records.len() < 1000 {
            8
        } else {
            usize::MAX
        };
        for batch in self.records.chunks(size) {
            batch.iter().for_each(|record| writer.push(record));
            writer.flush().unwrap();
        }
        bytes
    }

    pub fn profile(&self) -> Profile {
        profile_of(&[&self.bytes()])
    }
}

pub fn profile_of(files: &[&[u8]]) -> Profile {
    let mut profile = Profile::default();
    for bytes in files {
        profile
            .add(Path::new("job.xprof"), Reader::new(*bytes).unwrap())
            .unwrap();
    }
    profile
}

fn frame(word: &str) -> Frame {
    let marker = Frame::marker(word);
    if word.starts_with('[') {
        return marker;
    }
    let python = word
        .rsplit_once(':')
        .and_then(|(name, line)| Some((name, line.parse().ok()?)));
    if let Some((name, line)) = python {
        return Frame {
            kind: FrameKind::Python,
            name: name.into(),
            file: Some("/job/train.py".into()),
            line: (line > 0).then_some(line),
            ..marker
        };
    }
    let (name, library) = word.split_once('@').unwrap_or((word, "libjob"));
    Frame {
        kind: if word.starts_with('+') {
            FrameKind::Inlined
        } else {
            FrameKind::Native
        },
        name: name.trim_start_matches(['+', '-']).into(),
        library: Some(format!("/lib/{library}.so")),
        file: Some("job.c".into()),
        line: Some(5),
        plumbing: word.starts_with('-'),
    }
}

/// A job with a record of every kind. `testdata/version-1.xprof` was written from it.
pub fn training() -> Recording {
    let mut job = Recording::new();
    job.thread(1, 0, 43, "pool")
        .process(1, 42, "gzip -d", false)
        .thread(2, 1, 42, "gzip")
        .cover(0, Api::Mpi, None)
        .cover(1, Api::Cuda, Some(Gap::Fork(Duration::from_micros(300))))
        .run(0, 100, "-Py_Initialize")
        .run(0, 300, "-eval <module>:30 -eval load:7 -malloc")
        .run(
            0,
            600,
            "-eval <module>:31 -eval forward:12 at::mm +gemm sgemm",
        )
        .sample(
            0,
            Activity::Runnable,
            200,
            "-eval <module>:31 -eval forward:12",
        )
        .sample(
            0,
            Activity::Blocked,
            800,
            "-eval <module>:32 MPI_Recv poll@libc syscall@libc",
        )
        .sample(
            1,
            Activity::Blocked,
            2000,
            "start@libc idle cond_wait@libc futex@libc",
        )
        .run(2, 50, "[truncated] inflate")
        .calls(0, 20, 20, 790, "-eval <module>:32 MPI_Recv")
        .charge(0, 1000)
        .charge(2, 80)
        .push(Record::Losses(Losses {
            lost: 3,
            rejected: 2,
            ..Losses::default()
        }))
        .push(Record::Note("libx.so has no symbols".into()))
        .push(Record::ThreadEnd {
            thread: ThreadId(1),
            time: at(1900),
        })
        .push(Record::Progress(at(1950)))
        .exit(1, Exit::Signal(11))
        .exit(0, Exit::Code(0))
        .ended();
    job
}
