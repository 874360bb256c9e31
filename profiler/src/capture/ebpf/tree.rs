//! The followed processes and threads.
//!
//! One that has ended stays until its last calls and its last CPU time have been read.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::records::Clocks;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocked::Wait;
use super::links::{Cause, Probed};
use super::python::Interpreters;
use crate::capture::Event;
use crate::capture::ledger::Ledger;
use crate::model::{self, Activity, Pid, ProcessId, Record, Tid, Time};
use crate::target::AddressSpace;

/// So much blocked time without the thread being seen blocked shows that the looks miss its waits,
/// as when their timers fire together. It must not go to whichever wait is seen next.
const MOST_UNSEEN: Duration = Duration::from_millis(200);

pub struct Process {
    pub record: model::Process,
    /// It is xprof's own child until its exec, and nothing of it is recorded.
    pub held: bool,
    pub image: u64,
    pub space: Arc<AddressSpace>,
    /// Since when, and why, `space` may lack something that could not be read at the time.
    pub unread: Option<Cause>,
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
    /// Whether any stack of it has been taken, which time can be charged to.
    pub has_stack: bool,
    /// Where it is blocked, until its memory has been read.
    pub wait: Option<Box<Wait>>,
    /// Where its Python thread state was last found, or zero.
    pub python_state: u64,
    pub ended: Option<Time>,
}

#[derive(Clone, Copy)]
pub struct Seen {
    pub time: Time,
    pub clocks: Clocks,
    pub is_blocked: bool,
}

impl Thread {
    pub fn announce(&self, events: &mut Vec<Event>) {
        events.push(Event::Record(Record::Thread(self.record.clone())));
    }

    /// The thread was seen anew, after being as before at `looked`.
    pub fn observe(&mut self, looked: Time, seen: Seen, events: &mut Vec<Event>) {
        let rest = self.ledger.unchanged(looked.min(seen.time))
            + self.ledger.observe(seen.time, seen.clocks, seen.is_blocked);
        events.extend(self.more(seen.time, rest, Activity::Blocked, Activity::Blocked));
        self.wait = None;
        if !seen.is_blocked && self.ledger.owed() >= MOST_UNSEEN {
            let unseen = self.ledger.write_off();
            events.extend(self.more(seen.time, unseen, Activity::Blocked, Activity::Blocked));
        }
        if self.has_stack {
            self.charge_delays(seen.time, events);
        }
    }

    /// Gives out the time that no stack was taken for, once it has ended with the CPU time `cpu`.
    pub fn close_account(&mut self, cpu: u64, events: &mut Vec<Event>) {
        let (time, owed) = (self.ended.unwrap_or_default(), self.ledger.close(cpu));
        events.extend(self.more(time, owed, Activity::Blocked, Activity::Blocked));
        self.charge_delays(time, events);
    }

    fn charge_delays(&mut self, time: Time, events: &mut Vec<Event>) {
        for like in [Activity::Blocked, Activity::Running] {
            let delay = self.ledger.take_delay(like);
            events.extend(self.more(time, delay, Activity::Runnable, like));
        }
    }

    fn more(
        &self,
        time: Time,
        duration: Duration,
        activity: Activity,
        like: Activity,
    ) -> Option<Event> {
        (!duration.is_zero()).then_some(Event::Time {
            time,
            thread: self.record.id,
            activity,
            duration,
            like,
        })
    }

    /// Writes out the time that the ledger knows of. The last look at all threads was at `looked`.
    pub fn settle(&mut self, looked: Time, events: &mut Vec<Event>) {
        let blocked = self.ledger.unchanged(looked);
        events.extend(self.more(looked, blocked, Activity::Blocked, Activity::Blocked));
        events.extend(self.report_cpu(self.ledger.cpu()));
    }

    /// Its CPU time that has not been reported, up to that clock's reading `cpu`.
    pub fn report_cpu(&mut self, cpu: u64) -> Option<Event> {
        let (thread, used) = (self.record.id, self.ledger.take_cpu(cpu));
        (!used.is_zero()).then_some(Event::Record(Record::CpuTime { thread, used }))
    }
}

#[derive(Default)]
pub struct Tree {
    pub processes: FxHashMap<ProcessId, Process>,
    /// By serial.
    pub threads: FxHashMap<u64, Thread>,
    pub live_pids: FxHashMap<Pid, ProcessId>,
    /// The serial of each task that has not been freed.
    pub tasks: FxHashMap<u64, u64>,
    /// Whether `tasks` has changed since the kernel side was told.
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
        let is_recorded = |serial| {
            let process = self
                .processes
                .get(&self.threads.get(serial)?.record.process)?;
            Some(!process.held)
        };
        let tasks = self
            .tasks
            .iter()
            .filter(|it| is_recorded(it.1) == Some(true));
        tasks.map(|(&task, _)| task).collect()
    }

    /// Forgets the freed threads that ended before `time`, and the processes that then have none.
    pub fn purge(&mut self, time: Time, events: &mut Vec<Event>) {
        let gone = self.threads.extract_if(|serial, it| {
            it.ended.is_some_and(|end| end < time) && self.tasks.get(&it.task) != Some(serial)
        });
        let before = events.len();
        events.extend(gone.map(|(_, it)| Event::ThreadClosed(it.record.id)));
        if events.len() > before {
            let kept: FxHashSet<_> = self.threads.values().map(|it| it.record.process).collect();
            self.processes.retain(|id, _| kept.contains(id));
        }
    }
}
