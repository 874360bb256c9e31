//! The `ebpf` back end.
//!
//! One thread drives it. At each tick it has the kernel side inspect the job's threads, and
//! whenever it wakes it handles all that has come, in the order of time.

mod attach;
mod blocked;
mod calls;
mod closer;
mod inputs;
mod kernel;
mod lifecycle;
mod links;
mod mappings;
mod offsets;
mod python;
mod safety;
mod samples;
mod tree;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use profiler_common::maps::Counter;
use profiler_common::records::Kind;
use rustc_hash::FxHashSet;

use self::calls::Calls;
use self::inputs::{Input, Inputs};
use self::kernel::{Kernel, Loaded, failure};
use self::links::{Cause, Prober};
use self::tree::Tree;
use super::errands::Errands;
use super::files::Files;
use super::{Error, Event, Job, Options};
use crate::model::{Losses, Pid, Record, Time};

/// How often all that is kept in running totals is given out, ending with a `Progress` record.
const SETTLE_EVERY: Duration = Duration::from_secs(1);
const CALL_TOTALS_DELAY: Duration = Duration::from_millis(5);
const MOST_NOTES: usize = 100;

pub struct Capture {
    // The kernel's side.
    clocks: Vec<OwnedFd>,
    prober: Prober,
    inputs: Inputs,
    kernel: Kernel,

    // The job.
    tree: Tree,
    /// The process that will be found waiting for its exec.
    held: Option<Pid>,
    strays: VecDeque<mappings::Stray>,
    files: Arc<Files>,
    errands: Errands,
    calls: Calls,
    /// The serials of blocked threads whose memory is to be read, in turn.
    to_read: IndexSet<u64>,

    started: Time,
    /// The CPU time that one sample stands for.
    period: Duration,
    /// When all threads were last inspected, and when that and settling are next due.
    looked: Time,
    next_look: Time,
    next_settle: Time,

    // What goes out.
    events: Vec<Event>,
    /// On this side, and on the kernel's as far as they have been reported.
    losses: Losses,
    kernel_losses: Losses,
    notes: FxHashSet<String>,
}

impl Capture {
    pub const NAME: &str = "ebpf";

    pub fn start(options: &Options) -> Result<Capture, Error> {
        if !options.insist_on_ebpf {
            safety::check()?;
        }
        let Loaded {
            kernel,
            ring,
            sites,
            probe,
            has_run_delay,
        } = Kernel::load(options)?;
        let now = Time::now();
        let mut capture = Capture {
            clocks: Vec::new(),
            prober: Prober::new(probe, sites),
            inputs: Inputs::new(ring).map_err(|it| failure("watch for library loads", &it))?,
            kernel,
            tree: Tree::default(),
            held: match options.job {
                Job::Held { pid } => Some(pid),
                Job::Running(_) => None,
            },
            strays: VecDeque::new(),
            files: Arc::new(Files::new(options.probes.clone())),
            errands: Errands::default(),
            calls: Calls::default(),
            to_read: IndexSet::new(),
            period: Duration::from_secs(1) / options.rate.max(1),
            started: now,
            looked: now,
            next_look: now,
            next_settle: now + SETTLE_EVERY,
            events: Vec::new(),
            losses: Losses::default(),
            kernel_losses: Losses::default(),
            notes: FxHashSet::default(),
        };
        if !has_run_delay {
            capture.note(
                "This kernel lacks CONFIG_SCHED_INFO, so waiting for a CPU is missing from wall \
                 time or counted as blocked."
                    .to_owned(),
            );
        }
        for file in options
            .libraries
            .iter()
            .filter_map(|it| capture.files.at_path(it))
        {
            capture.prober.expect(&file);
        }
        // Parsing the kernel's types has left tens of megabytes free in the heap.
        crate::sys::trim_heap();
        capture.attach(&options.job)?;
        Ok(capture)
    }

    /// Sleeps until there is work, for a tenth of a second at most, and does it.
    pub fn step(&mut self) -> std::vec::Drain<'_, Event> {
        self.inputs.wait(self.next_look);
        let now = Time::now();
        if now < self.next_look {
            self.handle_inputs();
        } else {
            let tick = (self.period).clamp(Duration::from_millis(1), Duration::from_millis(100));
            self.next_look = (self.next_look + tick).max(now + tick / 2);
            self.look();
            if now >= self.next_settle {
                self.next_settle = now + SETTLE_EVERY;
                self.read_call_totals(CALL_TOTALS_DELAY);
            }
        }
        self.events.drain(..)
    }

    /// No event is earlier than this.
    pub fn started(&self) -> Time {
        self.started
    }

    pub fn job_has_ended(&self) -> bool {
        self.tree.live_pids.is_empty()
    }

    /// Gives the last events. The probes stay until the capture is dropped.
    pub fn finish(&mut self) -> std::vec::Drain<'_, Event> {
        self.clocks.clear();
        self.look();
        self.read_blocked(usize::MAX);
        self.await_call_totals();
        self.read_call_totals(Duration::ZERO);
        self.await_call_totals();
        self.events.drain(..)
    }

    /// Handles the inputs up to a reading of the totals that waits among them, and so settles.
    fn await_call_totals(&mut self) {
        while self.calls.is_reading {
            self.inputs.wait(Time::now() + CALL_TOTALS_DELAY);
            self.handle_inputs();
        }
    }

    fn look(&mut self) {
        if std::mem::take(&mut self.tree.roster_is_stale) {
            self.kernel.enrol(&self.tree.roster());
        }
        let now = Time::now();
        self.kernel.inspect();
        self.handle_inputs();
        self.read_blocked(blocked::THREADS_PER_LOOK);
        self.looked = now;
        self.kernel.flush_log();
    }

    fn handle_inputs(&mut self) {
        let mut is_settling = false;
        for (time, input) in self.inputs.take() {
            match input {
                Input::Task(task) if task.kind == Kind::EXIT => {
                    self.thread_ended(task.thread, time, Some(&task));
                }
                Input::Task(task) => self.task_began(&task),
                Input::Exec(task, arguments) => self.executed(&task, &arguments),
                Input::Sample(sample) => self.sampled(*sample),
                Input::Code(head, data) => {
                    if let Some((_, process)) = self.tree.thread(head.thread) {
                        process.python.receive(&head, &data);
                    }
                }
                Input::Inspection(inspection) => self.inspected(*inspection),
                Input::Change(pid, change) => self.changed(time, pid, change),
                Input::LostChanges(count) => {
                    self.losses.events += count;
                    for pid in Vec::from_iter(self.tree.live_pids.keys().copied()) {
                        self.read_mappings(pid, Cause::Load(self.looked));
                    }
                }
                Input::CallTotals(read, totals) => {
                    self.use_call_totals(read, totals);
                    is_settling = true;
                }
            }
        }
        if is_settling {
            self.settle();
        }
    }

    fn settle(&mut self) {
        for thread in (self.tree.threads.values_mut()).filter(|it| it.ended.is_none()) {
            thread.settle(self.looked, &mut self.events);
        }
        self.reread_mappings();
        self.retry_blocked();
        let mappings = self.tree.processes.values().flat_map(|it| it.space.iter());
        let modules = mappings.filter_map(|it| Some(it.module.as_ref()?.id));
        self.files.trim(&modules.collect());

        let mut losses = std::mem::take(&mut self.losses);
        let seen = &mut self.kernel_losses;
        for (counter, seen, total) in [
            (Counter::LostSamples, &mut seen.lost, &mut losses.lost),
            (Counter::LostEvents, &mut seen.events, &mut losses.events),
            (Counter::LostCalls, &mut seen.calls, &mut losses.calls),
        ] {
            let more = self.kernel.counter(counter).saturating_sub(*seen);
            (*seen, *total) = (*seen + more, *total + more);
        }
        if losses != Losses::default() {
            self.events.push(Event::Record(Record::Losses(losses)));
        }
        (self.events).push(Event::Record(Record::Progress(self.looked)));
    }

    /// Tells the reader something, once.
    fn note(&mut self, note: String) {
        if self.notes.len() < MOST_NOTES && self.notes.insert(note.clone()) {
            self.events.push(Event::Record(Record::Note(note)));
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        for process in self.tree.processes.values_mut() {
            self.prober.end(process);
        }
    }
}
