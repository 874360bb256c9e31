//! Adds the records of one recording to a profile, keeping sums and no samples.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use super::profile::{Problem, Process, Profile, Source, Thread, Warning, add_losses};
use super::{Label, Node, Tree};
use crate::model::{Calls, EndReason, Frame, ProcessId, Record, Sample, ThreadId, Time, Unwound};
use crate::recording::{Damage, ReadError, Reader, UNKNOWN_PID};

impl Profile {
    /// Adds a recording. After an error the profile shows nothing of it.
    pub fn add(&mut self, path: &Path, mut reader: Reader<impl Read>) -> Result<(), ReadError> {
        let warning = |problem| Warning {
            path: path.to_owned(),
            problem,
        };
        let header = reader.header().cloned();
        let same = |source: &&Source| header.is_some() && source.header == header;
        if let Some(first) = self.sources.iter().find(same) {
            self.warnings
                .push(warning(Problem::CopyOf(first.path.clone())));
            return Ok(());
        }

        let mut sums = Sums::default();
        while let Some(record) = reader.next_record()? {
            if let Some(text) = sums.take(record, &mut self.tree) {
                reader.account(text)?;
            }
        }

        let damage = reader.damage();
        let damaged = damage != Damage::default();
        let aborted = sums.source.end == Some(EndReason::Aborted);
        self.warnings
            .extend(damaged.then(|| warning(Problem::Damaged(damage))));
        self.warnings
            .extend(aborted.then(|| warning(Problem::Aborted)));

        for (process, thread) in sums.threads.into_values() {
            sums.processes
                .entry(process)
                .or_default()
                .threads
                .push(thread);
        }
        let source = self.sources.len();
        // The stand-in for a lost process is idle if its threads were defined again later.
        let known = |process: &Process| {
            process.pid.is_some() || !process.threads.is_empty() || !process.coverage.is_empty()
        };
        let processes = sums.processes.into_values().filter(known);
        self.processes
            .extend(processes.map(|process| Process { source, ..process }));

        let start = header.as_ref().map(|header| header.start).or(sums.earliest);
        let end = sums.ended.unwrap_or(sums.latest);
        self.sources.push(Source {
            path: path.to_owned(),
            header,
            duration: end.since(start.unwrap_or(end)),
            complete: !damaged && !aborted,
            ..sums.source
        });
        Ok(())
    }
}

#[derive(Default)]
struct Sums {
    source: Source,
    /// By the recording's ids. The reader defines each before it is used.
    frames: Vec<Label>,
    stacks: Vec<Node>,
    processes: BTreeMap<ProcessId, Process>,
    threads: BTreeMap<ThreadId, (ProcessId, Thread)>,
    earliest: Option<Time>,
    latest: Time,
    ended: Option<Time>,
}

impl Sums {
    /// If the record began a new sum, gives the bytes of text that are kept with it.
    fn take(&mut self, record: Record, tree: &mut Tree<Frame>) -> Option<usize> {
        match record {
            Record::Frame(frame) => self.frames.push(tree.intern(frame)),
            Record::Stack { callers, frame } => {
                let callers = callers.map(|callers| self.stacks[callers.0 as usize]);
                self.stacks
                    .push(tree.child(callers, self.frames[frame.0 as usize]));
            }
            Record::Process(new) => {
                let process = self.processes.entry(new.id).or_default();
                let known = new.pid.0 != UNKNOWN_PID;
                process.pid = known.then_some(new.pid);
                process.ppid = known.then_some(new.ppid);
                process.command = new.command;
                process.python = new.python;
            }
            Record::ProcessEnd {
                process,
                time,
                exit,
            } => {
                let process = self.processes.entry(process).or_default();
                (process.ended, process.exit) = (true, exit);
                self.reach(time);
            }
            Record::Thread(new) => {
                let (process, thread) = self.threads.entry(new.id).or_default();
                *process = new.process;
                thread.tid = (new.tid.0 != UNKNOWN_PID).then_some(new.tid);
                thread.name = new.name;
            }
            Record::ThreadEnd { time, .. } | Record::Progress(time) => self.reach(time),
            Record::CpuTime { thread, used } => {
                let charged = self.thread(thread).charged.get_or_insert_default();
                *charged = charged.saturating_add(used);
            }
            Record::Sample(sample) => return self.sample(&sample),
            Record::Calls(calls) => return self.calls(calls),
            Record::Coverage(new) => {
                let process = self.processes.entry(new.process).or_default();
                process.coverage.insert((new.api, new.library), new.gap);
            }
            Record::Losses(losses) => add_losses(&mut self.source.losses, &losses),
            Record::Note(note) => self.source.notes.push(note),
            Record::End(end) => {
                self.source.end = Some(end.reason);
                self.ended = Some(end.time);
            }
        }
        None
    }

    fn sample(&mut self, sample: &Sample) -> Option<usize> {
        self.reach(sample.time);
        let stack = self.stacks[sample.stack.0 as usize];
        let thread = self.thread(sample.thread);
        thread.samples += u64::from(sample.unwound.is_some());
        thread.scanned += u64::from(sample.unwound == Some(Unwound::Scanned));
        thread.truncated += u64::from(sample.unwound == Some(Unwound::Truncated));
        thread.sampled.count(sample);
        let before = thread.stacks.len();
        thread.stacks.entry(stack).or_default().count(sample);
        (thread.stacks.len() > before).then_some(0)
    }

    fn calls(&mut self, calls: Calls) -> Option<usize> {
        self.reach(calls.time);
        let text = calls.function.len();
        let key = (
            calls.api,
            calls.function,
            self.stacks[calls.stack.0 as usize],
        );
        let sums = &mut self.thread(calls.thread).calls;
        let before = sums.len();
        let sum = sums.entry(key).or_default();
        sum.count = sum.count.saturating_add(calls.count);
        sum.timed = sum.timed.saturating_add(calls.timed);
        sum.duration = sum.duration.saturating_add(calls.duration);
        sum.stack_estimated |= !calls.stack_exact && calls.count > 0;
        (sums.len() > before).then_some(text)
    }

    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads.entry(id).or_default().1
    }

    fn reach(&mut self, time: Time) {
        self.earliest = Some(self.earliest.map_or(time, |earliest| earliest.min(time)));
        self.latest = self.latest.max(time);
    }
}
