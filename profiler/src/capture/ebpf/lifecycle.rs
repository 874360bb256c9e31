//! Follows the job through its forks, execs and exits.

use std::sync::Arc;

use profiler_common::records::{Inspection, Kind, Task};

use super::Capture;
use super::links::{Cause, Probed};
use super::python::Interpreters;
use super::tree::{Process, Seen, Thread};
use crate::capture::Event;
use crate::capture::errands::Errands;
use crate::capture::ledger::Ledger;
use crate::model::{self, Exit, Pid, ProcessId, Record, ThreadId, Tid, Time};

impl Capture {
    /// A task that was found at the start, or forked since.
    pub(super) fn task_began(&mut self, task: &Task) {
        let (pid, time) = (Pid(task.pid), Time(task.time));
        let is_forked = task.kind == Kind::FORK
            && task.pid == task.tid
            && self.tree.live_pids.contains_key(&Pid(task.creator));
        // What still goes by this task or this pid ended unseen.
        if let Some(&serial) = self.tree.tasks.get(&task.task) {
            self.thread_ended(serial, time, None);
        }
        if let Some(&former) = self.tree.live_pids.get(&pid).filter(|_| is_forked) {
            let stale = (self.tree.threads.iter()).filter(|(_, it)| it.record.process == former);
            for serial in Vec::from_iter(stale.map(|(&serial, _)| serial)) {
                self.thread_ended(serial, time, None);
            }
        }

        let is_new = !self.tree.live_pids.contains_key(&pid);
        if is_new {
            self.add_process(task, is_forked);
        }
        let id = ThreadId(self.tree.threads_seen);
        let Some(process) = self.tree.live_process(pid) else {
            return;
        };
        process.live.push(Tid(task.tid));
        let thread = Thread {
            record: model::Thread {
                id,
                process: process.record.id,
                tid: Tid(task.tid),
                start: time,
                name: thread_name(&task.name),
            },
            task: task.task,
            ledger: Ledger::new(time, task.clocks),
            has_stack: false,
            wait: None,
            python_state: 0,
            ended: None,
        };
        let is_held = process.held;
        if !is_held {
            thread.announce(&mut self.events);
        }
        self.tree.threads.insert(task.thread, thread);
        self.tree.tasks.insert(task.task, task.thread);
        self.tree.threads_seen += 1;
        self.tree.roster_is_stale = true;

        if is_new && is_forked {
            self.replay_strays(pid, time);
        } else if is_new && !is_held {
            self.read_mappings(pid, Cause::Attach);
        }
    }

    fn add_process(&mut self, task: &Task, is_forked: bool) {
        let (id, pid) = (ProcessId(self.tree.processes_seen), Pid(task.pid));
        let mut process = Process {
            record: model::Process {
                id,
                pid,
                ppid: Pid(task.ppid),
                start: Time(task.time),
                command: Vec::new(),
                python: None,
            },
            held: self.held.take_if(|held| *held == pid).is_some(),
            image: task.image,
            space: Arc::default(),
            unread: None,
            python: Interpreters::default(),
            probed: Probed::default(),
            live: Vec::new(),
        };
        let mut inherited = Vec::new();
        if is_forked && let Some(creator) = self.tree.live_process(Pid(task.creator)) {
            process.record.command = creator.record.command.clone();
            process.record.python = creator.record.python.clone();
            process.space = creator.space.clone();
            process.unread = creator.unread;
            process.python = creator.python.inherited();
            // After `vfork` it may call nothing before its exec, and a link of its own could count
            // its creator's calls again.
            if task.shares_memory == 0 {
                inherited = creator.probed.mapped();
            }
            // The kernel side copies this at the fork, but may not have had it yet.
            if let Some(chosen) = &process.python.chosen {
                self.kernel.set_interpreter(task.image, chosen.interpreter);
            }
        } else {
            let path = format!("/proc/{}/cmdline", task.tid);
            let arguments = self.errands.run(id, Errands::SHORT, || std::fs::read(path));
            process.record.command = command(&arguments.and_then(Result::ok).unwrap_or_default());
        }
        process.announce(&mut self.events);
        if is_forked || process.held {
            (self.prober).begin(&mut process, inherited, &mut self.errands, &mut self.events);
        }
        self.tree.processes.insert(id, process);
        self.tree.live_pids.insert(pid, id);
        self.tree.processes_seen += 1;
    }

    pub(super) fn executed(&mut self, task: &Task, arguments: &[u8]) {
        let Some((thread, process)) = self.tree.thread(task.thread) else {
            return;
        };
        if std::mem::take(&mut process.held) {
            process.record.start = Time(task.time);
            thread.record.start = Time(task.time);
            thread.ledger = Ledger::new(Time(task.time), task.clocks);
        }
        process.record.command = command(arguments);
        process.announce(&mut self.events);
        let took_over = thread.record.tid != Tid(task.tid);
        thread.record.tid = Tid(task.tid);
        thread.python_state = 0;
        thread.record.name = thread_name(&task.name);
        thread.announce(&mut self.events);
        process.live = vec![Tid(task.tid)];

        let old = std::mem::replace(&mut process.image, task.image);
        self.kernel.forget_interpreter(old);
        if let Some(chosen) = &process.python.chosen {
            self.kernel.set_interpreter(task.image, chosen.interpreter);
        }
        if took_over {
            // Links belong to the first thread, and ended with it.
            (self.prober).relink(
                process,
                Time(task.time),
                &mut self.errands,
                &mut self.events,
            );
        }
        self.tree.roster_is_stale = true;
    }

    /// `exit` is absent if its record was lost.
    pub(super) fn thread_ended(&mut self, serial: u64, time: Time, exit: Option<&Task>) {
        let looked = self.looked.min(time);
        let Some((thread, process)) = self.tree.thread(serial).filter(|it| it.0.ended.is_none())
        else {
            return;
        };
        thread.ended = Some(time);
        process.live.retain(|&tid| tid != thread.record.tid);
        let events = &mut self.events;
        if !process.held {
            if let Some(&Task { clocks, .. }) = exit {
                let is_blocked = false;
                thread.observe(
                    looked,
                    Seen {
                        time,
                        clocks,
                        is_blocked,
                    },
                    events,
                );
            }
            thread.settle(looked, events);
            let thread = thread.record.id;
            events.push(Event::Record(Record::ThreadEnd { thread, time }));
        }

        if process.live.is_empty() {
            let pid = process.record.pid;
            if !process.held {
                events.push(Event::Record(Record::ProcessEnd {
                    process: process.record.id,
                    time,
                    exit: exit.map(|it| from_wait_status(it.status)),
                }));
            }
            self.kernel.forget_interpreter(process.image);
            self.prober.end(process);
            process.python = Interpreters::default();
            self.tree.live_pids.remove(&pid);
        } else if exit.is_some_and(|it| it.tid == it.pid && it.is_group_exit == 0) {
            process.lost_main_thread(events);
        }
    }

    /// A thread is inspected until it is freed, for the last of its CPU time.
    pub(super) fn inspected_after_end(&mut self, serial: u64, inspection: &Inspection) {
        self.thread_ended(serial, Time(inspection.time), None);
        if inspection.state != Inspection::GONE
            && let Some((thread, process)) = self.tree.thread(serial)
            && !process.held
        {
            self.events.extend(thread.report_cpu(inspection.clocks.cpu));
            if inspection.state != Inspection::ACTIVE {
                thread.close_account(inspection.clocks.cpu, &mut self.events);
            }
        }
        if inspection.state >= Inspection::FREED {
            self.tree.tasks.remove(&inspection.task);
            self.tree.roster_is_stale = true;
        }
    }
}

fn from_wait_status(status: u32) -> Exit {
    match status & 0x7f {
        0 => Exit::Code((status >> 8) as u8),
        signal => Exit::Signal(signal as u8),
    }
}

pub(super) fn thread_name(name: &[u8; 16]) -> String {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}

/// From arguments that each end with a zero byte, as far as the kernel side would send them.
fn command(arguments: &[u8]) -> Vec<String> {
    let arguments = &arguments[..arguments.len().min(profiler_common::PAGE_SIZE)];
    // A process that has renamed itself pads what is left with zeros.
    let length = arguments.iter().rposition(|&byte| byte != 0);
    let arguments = length.map(|last| arguments[..=last].split(|&byte| byte == 0));
    (arguments.into_iter().flatten())
        .map(|it| String::from_utf8_lossy(it).into_owned())
        .collect()
}
