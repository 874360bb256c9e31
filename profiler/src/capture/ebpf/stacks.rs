//! Makes snapshots: of running threads from the kernel side's samples, and of blocked threads by
//! reading their memory.

use std::time::Duration;

use profiler_common::python::{Findings, Frame, Interpreter};
use profiler_common::records::{Context, Inspection, Kind};
use profiler_common::{PAGE_SIZE, StackExtent};

use super::Capture;
use super::inputs::RawSample;
use super::lifecycle::thread_name;
use super::tree::{Process, Seen};
use crate::capture::errands::Errands;
use crate::capture::{Event, Purpose, PythonStack, Snapshot};
use crate::model::{Activity, Address, ProcessId, Time};
use crate::target::python::Walker;
use crate::target::{ProcessMemory, StackMemory};

/// After this much blocked time without a stack that held still, the registers alone must do.
const MOST_OWED: Duration = Duration::from_millis(100);
/// How many threads one errand reads, so that the first has not moved on before it is checked.
const THREADS_PER_ERRAND: usize = 32;

/// A thread that has blocked anew.
pub struct Blocked {
    process: ProcessId,
    serial: u64,
    inspection: Inspection,
}

#[derive(Default)]
struct Read {
    stack: StackMemory,
    findings: Findings,
    frames: Vec<Frame>,
}

impl Capture {
    pub(super) fn sampled(&mut self, sample: RawSample) {
        let RawSample {
            head,
            frames,
            stack,
        } = sample;
        let (time, is_call) = (Time(head.time), head.kind == Kind::CALL);
        let Some((thread, process)) = self.tree.thread(head.thread) else {
            self.losses.lost += u64::from(!is_call);
            return;
        };
        if process.held {
            return;
        }
        let python = match head.context.flags & (Context::IN_EXEC | Context::EXITING) {
            0 => process.name_frames(head.python, &frames, &mut self.errands),
            _ => Some(PythonStack::default()),
        };
        let Some(python) = python else {
            // The call stays counted, under the stack of another from the same place.
            self.losses.rejected += u64::from(!is_call);
            return;
        };
        let snapshot = |purpose| {
            Event::Stack(Box::new(Snapshot {
                time,
                thread: thread.record.id,
                purpose,
                generated: generated_code(process, &head.context, &mut self.errands),
                context: head.context,
                has_moved: false,
                stack,
                space: process.space.clone(),
                python,
            }))
        };
        if is_call {
            let id = thread.record.id;
            (self.calls).sampled(id, head.call_key, head.call, snapshot, &mut self.events);
        } else {
            (self.events).push(snapshot(Purpose::Time(Activity::Running, self.period)));
            thread.has_stack = true;
        }
    }

    /// Gives the thread back if its stack is to be read.
    pub(super) fn inspected(&mut self, inspection: Inspection) -> Option<Blocked> {
        let (serial, time) = (
            *self.tree.tasks.get(&inspection.task)?,
            Time(inspection.time),
        );
        let thread = self.tree.threads.get_mut(&serial)?;
        if thread.ended.is_some() || inspection.state >= Inspection::FREED {
            self.inspected_after_end(serial, &inspection);
            return None;
        }
        let name = thread_name(&inspection.name);
        if name != thread.record.name {
            thread.record.name = name;
            thread.announce(&mut self.events);
        }
        let is_blocked = inspection.state == Inspection::BLOCKED;
        let clocks = inspection.clocks;
        thread.observe(
            self.looked,
            Seen {
                time,
                clocks,
                is_blocked,
            },
            &mut self.events,
        );
        is_blocked.then_some(Blocked {
            process: thread.record.process,
            serial,
            inspection,
        })
    }

    /// Tries again those whose process was stuck.
    pub(super) fn reread_blocked(&mut self) {
        let unread = self.tree.threads.iter().filter_map(|(&serial, thread)| {
            Some(Blocked {
                process: thread.record.process,
                serial,
                inspection: Inspection {
                    time: self.looked.0,
                    ..**thread.unread.as_ref()?
                },
            })
        });
        self.read_blocked(unread.collect());
    }

    pub(super) fn read_blocked(&mut self, mut blocked: Vec<Blocked>) {
        blocked.sort_by_key(|it| it.process);
        let by_process = blocked.chunk_by(|a, b| a.process == b.process);
        for threads in by_process.flat_map(|it| it.chunks(THREADS_PER_ERRAND)) {
            let Some(process) = self.tree.processes.get(&threads[0].process) else {
                continue;
            };
            let contexts = threads.iter().map(|it| it.inspection.context).collect();
            let interpreter = process.python.chosen.as_ref().map(|it| it.interpreter);
            let (memory, image) = (ProcessMemory::new(process.any_thread()), process.image);
            let errand = move || read_threads(memory, interpreter, image, contexts);
            let reads = self.errands.run(process.record.id, Errands::SHORT, errand);
            let has_not_run = |Blocked { inspection, .. }: &Blocked| {
                (self.kernel).has_not_run(inspection.task, inspection.clocks.switches)
            };
            let held_still: Vec<bool> = threads.iter().map(has_not_run).collect();
            let mut reads = reads.into_iter().flatten();
            for (thread, held_still) in threads.iter().zip(held_still) {
                self.place(thread, reads.next().filter(|_| held_still), held_still);
            }
        }
    }

    /// Charges a blocked thread's time to its stack.
    fn place(&mut self, blocked: &Blocked, read: Option<Read>, held_still: bool) {
        let Some((thread, process)) = self.tree.thread(blocked.serial) else {
            return;
        };
        // One that has run is looked at again, and its time waits for that.
        if thread.ended.is_some() || !held_still && thread.ledger.owed() < MOST_OWED {
            return;
        }
        if read.is_none() && thread.unread.is_some() {
            return;
        }
        thread.unread = (read.is_none() && held_still).then(|| Box::new(blocked.inspection));
        let named = read.and_then(|read| {
            let python = process.name_frames(read.findings, &read.frames, &mut self.errands)?;
            Some((read.stack, python))
        });
        let (stack, python) = named.unwrap_or_default();
        let Inspection { time, context, .. } = blocked.inspection;
        let time = Time(time);
        self.events.push(Event::Stack(Box::new(Snapshot {
            time,
            thread: thread.record.id,
            purpose: Purpose::Time(Activity::Blocked, thread.ledger.place()),
            context,
            stack,
            space: process.space.clone(),
            generated: None,
            has_moved: !held_still,
            python,
        })));
        thread.has_stack = true;
    }
}

fn read_threads(
    mut memory: ProcessMemory,
    interpreter: Option<Interpreter>,
    image: u64,
    contexts: Vec<Context>,
) -> Vec<Read> {
    let mut walker = interpreter.map(|it| Walker::new(it, image));
    let read = |it: Context| {
        let extent = StackExtent::new(it.registers.rsp, it.start_stack, it.thread_pointer);
        let walk = (walker.as_mut()).map(|walker| walker.walk(&mut memory, it.thread_pointer));
        let (findings, frames) = walk.unwrap_or_default();
        Read {
            findings,
            frames: frames.to_vec(),
            stack: memory.stack(extent),
        }
    };
    contexts.into_iter().map(read).collect()
}

/// Code that was made at run time has no unwind data, and the unwinder reads it instead.
fn generated_code(
    process: &Process,
    context: &Context,
    errands: &mut Errands,
) -> Option<(Address, Vec<u8>)> {
    const BEFORE: u64 = PAGE_SIZE as u64;
    const AFTER: u64 = 8 * PAGE_SIZE as u64;
    let at = context.registers.rip;
    let mapping = process.space.find(Address(at));
    let within = &mapping.filter(|it| it.module.is_none())?.addresses;
    let start = Address(at.saturating_sub(BEFORE).max(within.start));
    let length = (at.saturating_add(AFTER).min(within.end) - start.0) as usize;
    let memory = ProcessMemory::new(process.any_thread());
    let read = move || memory.bytes(start, length);
    Some((start, errands.run(process.record.id, Errands::SHORT, read)?))
}
