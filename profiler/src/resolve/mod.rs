//! Turns registers and memory into named stacks, and events into records.
//!
//! Nothing here reads a live process: a snapshot holds all that is needed.

mod calls;
mod debug_file;
mod functions;
mod gil;
mod interleave;
mod intern;
mod modules;
mod names;
mod plumbing;
mod stacks;
mod symbols;
mod unwind;
mod waits;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::calls::Calls;
use self::gil::Gils;
use self::stacks::Stacks;
use self::waits::Waits;
use crate::capture::{Event, Purpose, Snapshot};
use crate::model::{Activity, Frame, Record, Sample, StackId, ThreadId, Time};
use crate::probes::TABLE;

/// A wait that ended longer than this before some time began says nothing of that time.
const RECENT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Resolver {
    stacks: Stacks,
    calls: Calls,
    waits: Waits,
    gils: Gils,
    /// Each thread's latest running and latest blocked sample.
    latest: FxHashMap<(ThreadId, Activity), Sample>,
}

impl Resolver {
    /// Appends what follows from `event`. Calls are held back until the next `Progress` record.
    pub fn resolve(&mut self, event: Event, records: &mut Vec<Record>) {
        match event {
            Event::Record(record) => {
                if let Record::Progress(time) = record {
                    self.calls.flush(time, records);
                    self.stacks.trim();
                    self.waits.trim(time);
                }
                self.gils.follow(&record);
                records.push(record);
            }
            Event::Stack(snapshot) => self.snapshot(&snapshot, records),
            Event::Time {
                time,
                thread,
                activity,
                duration,
                like,
            } => {
                let known = self.stack_for((thread, like), activity, time, duration);
                let (stack, holds_gil) =
                    known.unwrap_or_else(|| (self.stacks.marker(Frame::UNSAMPLED, records), false));
                records.push(Record::Sample(self.gils.check(Sample {
                    time,
                    thread,
                    stack,
                    activity,
                    duration,
                    holds_gil,
                    unwound: None,
                })));
            }
            Event::Calls(batch) => {
                let name = TABLE[batch.row].name;
                (self.calls).add(batch, || self.stacks.unknown_caller(name, records));
            }
            Event::PlaceClosed(place) => self.calls.close(place),
            Event::ThreadClosed(thread) => {
                self.gils.close(thread);
                self.latest.remove(&(thread, Activity::Running));
                self.latest.remove(&(thread, Activity::Blocked));
            }
        }
    }

    fn snapshot(&mut self, snapshot: &Snapshot, records: &mut Vec<Record>) {
        match snapshot.purpose {
            Purpose::Call(place, row) => {
                let (stack, _) = self.stacks.name(snapshot, Some(TABLE[row].name), records);
                self.calls.locate(place, stack);
            }
            Purpose::Time(activity, duration) => {
                let Snapshot { time, thread, .. } = *snapshot;
                let known = snapshot.has_moved.then(|| self.waits.find(snapshot));
                let sample = match known.flatten() {
                    Some(earlier) => Sample {
                        time,
                        activity,
                        duration,
                        unwound: None,
                        ..earlier
                    },
                    None => {
                        let (stack, unwound) = self.stacks.name(snapshot, None, records);
                        Sample {
                            time,
                            thread,
                            stack,
                            activity,
                            duration,
                            holds_gil: snapshot.python.holds_gil,
                            unwound: Some(unwound),
                        }
                    }
                };
                self.waits.note(snapshot, sample);
                self.latest.insert((sample.thread, activity), sample);
                records.push(Record::Sample(self.gils.check(sample)));
            }
        }
    }

    /// The stack, and whether it holds the GIL, for more of a thread's time. `None` if it has none
    /// that can stand for that.
    fn stack_for(
        &mut self,
        (thread, like): (ThreadId, Activity),
        activity: Activity,
        time: Time,
        duration: Duration,
    ) -> Option<(StackId, bool)> {
        let blocked = self.latest.get_mut(&(thread, Activity::Blocked));
        let blocked = blocked.filter(|it| time.since(it.time) <= duration + RECENT);
        let blocked = blocked.map(|it| {
            if activity == Activity::Blocked {
                it.time = time;
            }
            *it
        });
        let running = self.latest.get(&(thread, Activity::Running)).copied();
        let sample = match (activity, like) {
            // Where a thread runs says nothing of where it blocks.
            (Activity::Blocked, _) => blocked,
            (_, Activity::Blocked) => blocked.or(running),
            _ => running.or(blocked),
        };
        sample.map(|it| (it.stack, it.holds_gil))
    }
}
