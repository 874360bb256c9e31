//! Makes snapshots of blocked threads, by reading their memory.

use std::time::Duration;

use profiler_common::python::{Findings, Frame, Interpreter};
use profiler_common::records::{Context, Inspection};

use super::Capture;
use super::lifecycle::thread_name;
use super::tree::Seen;
use crate::capture::errands::Errands;
use crate::capture::{Event, Purpose, Snapshot};
use crate::model::{Activity, ProcessId, Time};
use crate::target::python::Walker;
use crate::target::{ProcessMemory, StackMemory};

/// After this much blocked time without a stack that held still, the registers alone must do.
const MOST_OWED: Duration = Duration::from_millis(100);
/// How many threads one errand reads, so that the first has not moved on before it is checked.
const THREADS_PER_ERRAND: usize = 32;
/// Bounds the work when very many threads wake all the time. The others' time waits its turn.
pub const THREADS_PER_LOOK: usize = 64;

/// Where a thread is blocked.
pub struct Wait {
    inspection: Inspection,
    /// Its memory could not be read, and its time goes to its registers alone until it can.
    is_stuck: bool,
}

struct Blocked {
    process: ProcessId,
    serial: u64,
    inspection: Inspection,
    python_state: u64,
}

struct Read {
    stack: StackMemory,
    findings: Findings,
    frames: Vec<Frame>,
    python_state: u64,
}

impl Capture {
    pub(super) fn inspected(&mut self, inspection: Inspection) {
        let Some(&serial) = self.tree.tasks.get(&inspection.task) else {
            return;
        };
        let thread = self.tree.threads.get_mut(&serial);
        let Some(thread) =
            thread.filter(|it| it.ended.is_none() && inspection.state < Inspection::FREED)
        else {
            return self.inspected_after_end(serial, &inspection);
        };
        let name = thread_name(&inspection.name);
        if name != thread.record.name {
            thread.record.name = name;
            thread.announce(&mut self.events);
        }
        let seen = Seen {
            time: Time(inspection.time),
            clocks: inspection.clocks,
            is_blocked: inspection.state == Inspection::BLOCKED,
        };
        thread.observe(self.looked, seen, &mut self.events);
        if seen.is_blocked {
            let is_stuck = false;
            thread.wait = Some(Box::new(Wait {
                inspection,
                is_stuck,
            }));
            self.to_read.insert(serial);
        }
    }

    /// Has those whose process was stuck tried again.
    pub(super) fn retry_blocked(&mut self) {
        let unread = self.tree.threads.iter().filter(|(_, it)| it.wait.is_some());
        self.to_read.extend(unread.map(|(serial, _)| serial));
    }

    /// Reads the `most` that have waited longest for it.
    pub(super) fn read_blocked(&mut self, most: usize) {
        let turn = self.to_read.drain(..most.min(self.to_read.len()));
        let blocked = turn.filter_map(|serial| {
            let thread = self.tree.threads.get(&serial)?;
            Some(Blocked {
                process: thread.record.process,
                serial,
                inspection: thread.wait.as_ref()?.inspection,
                python_state: thread.python_state,
            })
        });
        let mut blocked = Vec::from_iter(blocked);
        blocked.sort_by_key(|it| it.process);
        let by_process = blocked.chunk_by(|a, b| a.process == b.process);
        for threads in by_process.flat_map(|it| it.chunks(THREADS_PER_ERRAND)) {
            let Some(process) = self.tree.processes.get(&threads[0].process) else {
                continue;
            };
            let asked = Vec::from_iter(
                threads
                    .iter()
                    .map(|it| (it.inspection.context, it.python_state)),
            );
            let interpreter = process.python.chosen.as_ref().map(|it| it.interpreter);
            let (memory, image) = (ProcessMemory::new(process.any_thread()), process.image);
            let errand = move || read_threads(memory, interpreter, image, asked);
            let reads = self.errands.run(process.record.id, Errands::SHORT, errand);
            let has_not_run = |Blocked { inspection, .. }: &Blocked| {
                (self.kernel).has_not_run(inspection.task, inspection.clocks.switches)
            };
            let held_still: Vec<bool> = threads.iter().map(has_not_run).collect();
            let mut reads = reads.into_iter().flatten();
            for (thread, held_still) in threads.iter().zip(held_still) {
                self.place(thread.serial, reads.next(), held_still);
            }
        }
    }

    /// Charges a blocked thread's time to its stack.
    fn place(&mut self, serial: u64, read: Option<Read>, held_still: bool) {
        let Some((thread, process)) = self.tree.thread(serial) else {
            return;
        };
        let Some(mut wait) = thread.wait.take() else {
            return;
        };
        if let Some(read) = &read {
            thread.python_state = read.python_state;
        }
        // One that has run is looked at again, and its time waits for that.
        if !held_still && thread.ledger.owed() < MOST_OWED {
            return;
        }
        let context = wait.inspection.context;
        if read.is_none() && held_still {
            let was_stuck = std::mem::replace(&mut wait.is_stuck, true);
            thread.wait = Some(wait);
            if was_stuck {
                return;
            }
        }
        let named = read.filter(|_| held_still).and_then(|mut read| {
            let python = process.name_frames(read.findings, &mut read.frames, &mut self.errands)?;
            Some((read.stack, python))
        });
        let (stack, python) = named.unwrap_or_default();
        self.events.push(Event::Stack(Box::new(Snapshot {
            time: thread.ledger.until(),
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

/// Each thread is given with where its Python thread state was last found.
fn read_threads(
    mut memory: ProcessMemory,
    interpreter: Option<Interpreter>,
    image: u64,
    threads: Vec<(Context, u64)>,
) -> Vec<Read> {
    let mut walker = interpreter.map(|it| Walker::new(it, image));
    let read = |(context, mut python_state): (Context, u64)| {
        let walk = (walker.as_mut())
            .map(|it| it.walk(&mut memory, context.thread_pointer, &mut python_state));
        let (findings, frames) = walk.unwrap_or_default();
        Read {
            findings,
            frames: frames.to_vec(),
            stack: memory.stack(context.stack_extent()),
            python_state,
        }
    };
    threads.into_iter().map(read).collect()
}
