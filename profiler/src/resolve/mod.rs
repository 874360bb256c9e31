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

use rustc_hash::FxHashMap;

use self::calls::Calls;
use self::gil::Gils;
use self::stacks::Stacks;
use self::waits::Waits;
use crate::capture::{Event, Purpose, Snapshot};
use crate::model::{Activity, Frame, Record, Sample, StackId, ThreadId};
use crate::probes::TABLE;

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
                let known = self.like(thread, like, activity);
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

    /// The stack and the GIL of the thread's latest sample of the activity `like`, or of another
    /// that can stand in for it.
    fn like(
        &self,
        thread: ThreadId,
        like: Activity,
        activity: Activity,
    ) -> Option<(StackId, bool)> {
        let mut latest = [like, Activity::Blocked, Activity::Running].into_iter();
        let sample = latest.find_map(|it| self.latest.get(&(thread, it)))?;
        // Where a thread runs says nothing of where it blocks.
        (activity != Activity::Blocked || sample.activity == Activity::Blocked)
            .then_some((sample.stack, sample.holds_gil))
    }
}
