//! The followed processes and threads.
//!
//! One that has ended stays until its last calls have been read from the kernel side.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::links::Probed;
use super::python::Interpreters;
use crate::capture::Event;
use crate::capture::ledger::Ledger;
use crate::model::{self, Activity, Pid, ProcessId, Record, Tid, Time};
use crate::target::AddressSpace;

pub struct Process {
    pub record: model::Process,
    /// It is xprof's own child until its exec, and nothing of it is recorded.
    pub held: bool,
    pub image: u64,
    pub space: Arc<AddressSpace>,
    pub python: Interpreters,
    pub probed: Probed,
    /// The threads that have not ended, oldest first.
    pub live: Vec<Tid>,
}

impl Process {
    /// A thread to reach its memory and its `/proc` files through.
    pub fn any_thread(&self) -> Tid {
        self.live.first().copied().unwrap_or(Tid(self.record.pid.0))
    }

    pub fn announce(&self, events: &mut Vec<Event>) {
        if !self.held {
            events.push(Event::Record(Record::Process(self.record.clone())));
        }
    }
}

pub struct Thread {
    pub record: model::Thread,
    pub task: u64,
    pub ledger: Ledger,
    /// When the clock last sampled it.
    pub sampled: Option<Time>,
    pub ended: Option<Time>,
}

impl Thread {
    pub fn announce(&self, events: &mut Vec<Event>) {
        events.push(Event::Record(Record::Thread(self.record.clone())));
    }

    /// Adds time to the thread's latest stack of the activity `like`.
    pub fn charge(
        &self,
        (activity, like): (Activity, Activity),
        time: Time,
        duration: Duration,
        events: &mut Vec<Event>,
    ) {
        if !duration.is_zero() {
            events.push(Event::Time {
                time,
                thread: self.record.id,
                activity,
                duration,
                like,
            });
        }
    }

    /// Writes out the time that the ledger knows of. The last look at all threads was at `looked`.
    pub fn settle(&mut self, looked: Time, events: &mut Vec<Event>) {
        let blocked = self.ledger.unchanged(looked);
        self.charge(
            (Activity::Blocked, Activity::Blocked),
            looked,
            blocked,
            events,
        );
        let (thread, used) = (self.record.id, self.ledger.take_cpu());
        if !used.is_zero() {
            events.push(Event::Record(Record::CpuTime { thread, used }));
        }
    }
}

#[derive(Default)]
pub struct Tree {
    pub processes: FxHashMap<ProcessId, Process>,
    /// By serial.
    pub threads: FxHashMap<u64, Thread>,
    pub live_pids: FxHashMap<Pid, ProcessId>,
    /// The serial of each live task.
    pub live_tasks: FxHashMap<u64, u64>,
    /// Whether `live_tasks` has changed since the kernel side was told.
    pub roster_is_stale: bool,
    pub processes_seen: u32,
    pub threads_seen: u32,
}

impl Tree {
    pub fn thread(&mut self, serial: u64) -> Option<(&mut Thread, &mut Process)> {
        let thread = self.threads.get_mut(&serial)?;
        let process = self.processes.get_mut(&thread.record.process)?;
        Some((thread, process))
    }

    pub fn live_process(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(self.live_pids.get(&pid)?)
    }

    /// The tasks worth inspecting.
    pub fn roster(&self) -> Vec<u64> {
        let is_recorded = |it: &&Thread| {
            let process = self.processes.get(&it.record.process);
            it.ended.is_none() && process.is_some_and(|it| !it.held)
        };
        (self.threads.values().filter(is_recorded))
            .map(|it| it.task)
            .collect()
    }

    /// Forgets the threads that ended before `time`, and the processes that then have none.
    pub fn purge(&mut self, time: Time, events: &mut Vec<Event>) {
        let gone = (self.threads).extract_if(|_, it| it.ended.is_some_and(|end| end < time));
        let before = events.len();
        events.extend(gone.map(|(_, it)| Event::ThreadClosed(it.record.id)));
        if events.len() > before {
            let kept: rustc_hash::FxHashSet<_> =
                self.threads.values().map(|it| it.record.process).collect();
            self.processes.retain(|id, _| kept.contains(id));
        }
    }
}
