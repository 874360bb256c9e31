//! From the messages of a chunk to records, in which every id is defined before it is used.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;

use super::ReadError;
use super::reader::Budget;
use super::symbols::Symbols;
use super::wire::{self, Kind};
use crate::model::{
    Activity, Api, Calls, Coverage, End, EndReason, Exit, Gap, Header, Losses, Pid, Process,
    ProcessId, Record, Sample, Thread, ThreadId, Tid, Time, Unwound,
};

/// The pid or tid of a process or thread whose definition was lost.
pub const UNKNOWN_PID: u32 = 0;
const UNKNOWN_NAME: &str = "[unknown]";
/// Holds the threads whose definition was lost.
const UNKNOWN_PROCESS: u32 = u32::MAX;

#[derive(Default)]
pub struct Decoder {
    /// What has been decoded and not yet handed out.
    pub records: VecDeque<Record>,
    symbols: Symbols,
    processes: HashSet<u32>,
    threads: HashSet<u32>,
    any_unknown: bool,
}

impl Decoder {
    pub fn chunk(&mut self, chunk: wire::Chunk, budget: &mut Budget) -> Result<(), ReadError> {
        if let Some(strings) = chunk.strings {
            self.symbols.define_strings(strings, budget)?;
        }
        if let Some(frames) = &chunk.frames {
            self.symbols
                .define_frames(frames, budget, &mut self.records)?;
        }
        if let Some(stacks) = &chunk.stacks {
            self.symbols
                .define_stacks(stacks, budget, &mut self.records)?;
        }
        for kind in chunk.events.into_iter().filter_map(|event| event.kind) {
            if let Some(record) = self.event(kind, budget)? {
                self.records.push_back(record);
            }
        }
        if let Some(samples) = &chunk.samples {
            self.samples(samples, budget)?;
        }
        self.records.extend(chunk.end.map(end));
        Ok(())
    }

    /// Whether anything referred to an id that the file does not define.
    pub fn any_lost(&self) -> bool {
        self.any_unknown || self.symbols.any_lost()
    }

    /// `None` for an event about an API that this version does not know.
    fn event(&mut self, kind: Kind, budget: &mut Budget) -> Result<Option<Record>, ReadError> {
        Ok(Some(match kind {
            Kind::Process(process) => {
                let arguments = process.command.len() * size_of::<String>();
                budget.spend(process.encoded_len() + arguments)?;
                self.processes.insert(process.id);
                Record::Process(Process {
                    id: ProcessId(process.id),
                    pid: Pid(process.pid),
                    ppid: Pid(process.ppid),
                    start: Time(process.start),
                    command: process.command,
                    python: process.python,
                })
            }
            Kind::ProcessEnd(end) => {
                let byte = |number: Option<u32>| number?.try_into().ok();
                let signal = byte(end.signal).map(Exit::Signal);
                Record::ProcessEnd {
                    process: self.process(end.process, budget)?,
                    time: Time(end.time),
                    exit: signal.or(byte(end.code).map(Exit::Code)),
                }
            }
            Kind::Thread(thread) => {
                budget.spend(thread.name.len())?;
                self.threads.insert(thread.id);
                Record::Thread(Thread {
                    id: ThreadId(thread.id),
                    process: self.process(thread.process, budget)?,
                    tid: Tid(thread.tid),
                    start: Time(thread.start),
                    name: thread.name,
                })
            }
            Kind::ThreadEnd(end) => Record::ThreadEnd {
                thread: self.thread(end.thread, budget)?,
                time: Time(end.time),
            },
            Kind::CpuTime(cpu) => Record::CpuTime {
                thread: self.thread(cpu.thread, budget)?,
                used: Duration::from_nanos(cpu.used),
            },
            Kind::Calls(calls) => {
                let Some(api) = api(&calls.api) else {
                    return Ok(None);
                };
                Record::Calls(Calls {
                    time: Time(calls.time),
                    thread: self.thread(calls.thread, budget)?,
                    api,
                    function: calls.function,
                    stack: self.symbols.stack(calls.stack.into(), &mut self.records)?,
                    stack_exact: calls.stack_exact,
                    count: calls.count,
                    timed: calls.timed,
                    duration: Duration::from_nanos(calls.duration),
                })
            }
            Kind::Coverage(coverage) => {
                let Some(api) = api(&coverage.api) else {
                    return Ok(None);
                };
                budget.spend(coverage.encoded_len())?;
                let delay = Duration::from_nanos(coverage.delay);
                Record::Coverage(Coverage {
                    process: self.process(coverage.process, budget)?,
                    api,
                    library: coverage.library,
                    gap: match coverage.gap {
                        wire::Coverage::GAP_NONE => None,
                        wire::Coverage::GAP_ATTACH => Some(Gap::Attach),
                        wire::Coverage::GAP_FORK => Some(Gap::Fork(delay)),
                        wire::Coverage::GAP_LOAD => Some(Gap::Load(delay)),
                        _ => Some(Gap::NotProbed(coverage.reason)),
                    },
                })
            }
            Kind::Losses(losses) => Record::Losses(Losses {
                lost: losses.lost,
                rejected: losses.rejected,
                calls: losses.calls,
                events: losses.events,
            }),
            Kind::Note(note) => {
                budget.spend(note.len())?;
                Record::Note(note)
            }
            Kind::Progress(time) => Record::Progress(Time(time)),
        }))
    }

    fn samples(&mut self, columns: &wire::Samples, budget: &mut Budget) -> Result<(), ReadError> {
        let steps = columns.thread.iter().zip(&columns.time);
        let values = columns
            .duration
            .iter()
            .zip(&columns.stack)
            .zip(&columns.flags);
        let (mut thread, mut time) = (0u32, 0u64);
        for ((&thread_step, &time_step), ((&duration, &stack), &flags)) in steps.zip(values) {
            thread = thread.wrapping_add(thread_step);
            time = time.wrapping_add(duration).wrapping_add_signed(time_step);
            let sample = Sample {
                time: Time(time.saturating_mul(1000)),
                thread: self.thread(thread, budget)?,
                stack: self.symbols.stack(stack.into(), &mut self.records)?,
                activity: match flags & wire::Samples::ACTIVITY_MASK {
                    wire::Samples::RUNNING => Activity::Running,
                    wire::Samples::RUNNABLE => Activity::Runnable,
                    _ => Activity::Blocked,
                },
                duration: Duration::from_micros(duration),
                holds_gil: flags & wire::Samples::HOLDS_GIL != 0,
                unwound: match flags & wire::Samples::UNWOUND_MASK {
                    wire::Samples::WHOLE => Some(Unwound::Whole),
                    wire::Samples::SCANNED => Some(Unwound::Scanned),
                    wire::Samples::TRUNCATED => Some(Unwound::Truncated),
                    _ => None,
                },
            };
            self.records.push_back(Record::Sample(sample));
        }
        Ok(())
    }

    fn process(&mut self, id: u32, budget: &mut Budget) -> Result<ProcessId, ReadError> {
        if self.processes.insert(id) {
            budget.spend(0)?;
            self.any_unknown = true;
            self.records.push_back(Record::Process(Process {
                id: ProcessId(id),
                pid: Pid(UNKNOWN_PID),
                ppid: Pid(UNKNOWN_PID),
                start: Time(0),
                command: vec![UNKNOWN_NAME.to_owned()],
                python: None,
            }));
        }
        Ok(ProcessId(id))
    }

    fn thread(&mut self, id: u32, budget: &mut Budget) -> Result<ThreadId, ReadError> {
        if self.threads.insert(id) {
            budget.spend(0)?;
            self.any_unknown = true;
            let process = self.process(UNKNOWN_PROCESS, budget)?;
            self.records.push_back(Record::Thread(Thread {
                id: ThreadId(id),
                process,
                tid: Tid(UNKNOWN_PID),
                start: Time(0),
                name: UNKNOWN_NAME.to_owned(),
            }));
        }
        Ok(ThreadId(id))
    }
}

pub fn header(header: wire::Header) -> Header {
    Header {
        xprof_version: header.xprof_version,
        host: header.host,
        boot_id: header.boot_id,
        kernel: header.kernel,
        backend: header.backend,
        rate: header.rate,
        start: Time(header.start),
        start_wall: UNIX_EPOCH + Duration::from_nanos(header.start_wall),
        probes: header.probes.iter().filter_map(|name| api(name)).collect(),
    }
}

fn end(end: wire::End) -> Record {
    Record::End(End {
        time: Time(end.time),
        reason: match end.reason {
            wire::End::JOB_ENDED => EndReason::JobEnded,
            wire::End::DURATION => EndReason::Duration,
            wire::End::INTERRUPTED => EndReason::Interrupted,
            _ => EndReason::Aborted,
        },
    })
}

fn api(name: &str) -> Option<Api> {
    Api::ALL.into_iter().find(|api| api.name() == name)
}
