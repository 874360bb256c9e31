//! Turns the kernel side's running totals of calls into batches, each counted once.

use std::time::Duration;

use profiler_common::maps::{CallTotals, MAX_CALL_KEYS};
use rustc_hash::FxHashMap;

use super::Capture;
use super::inputs::Input;
use crate::capture::{CallBatch, Event, Place, Purpose};
use crate::model::{ThreadId, Time};
use crate::probes::{Role, TABLE};

#[derive(Default)]
pub struct Calls {
    /// What has been passed on so far, by key.
    seen: FxHashMap<u64, CallTotals>,
    /// Whether a reading of the totals waits among the inputs. A second one would still hold the
    /// keys that the first is about to close.
    pub is_reading: bool,
}

impl Calls {
    /// A call's stack has come, with the totals at that moment.
    pub fn sampled(
        &mut self,
        thread: ThreadId,
        key: u64,
        totals: CallTotals,
        snapshot: impl FnOnce(Purpose) -> Event,
        events: &mut Vec<Event>,
    ) {
        // This call has not returned, so the time is that of earlier ones.
        let earlier = CallTotals { count: 0, ..totals };
        events.extend(self.advance(thread, key, earlier, false));
        events.push(snapshot(Purpose::Call(Place(key), totals.row as usize)));
        events.extend(self.advance(thread, key, totals, true));
    }

    /// Totals come from the ring and from the map, so they can be older than those already seen.
    fn advance(
        &mut self,
        thread: ThreadId,
        key: u64,
        totals: CallTotals,
        has_own_stack: bool,
    ) -> Option<Event> {
        let seen = self.seen.entry(key).or_default();
        let more = |seen: &mut u64, total: u64| {
            let more = total.saturating_sub(*seen);
            *seen += more;
            more
        };
        let batch = CallBatch {
            thread,
            place: Place(key),
            row: totals.row as usize,
            count: more(&mut seen.count, totals.count),
            has_own_stack,
            timed: more(&mut seen.timed, totals.timed),
            duration: Duration::from_nanos(more(&mut seen.nanoseconds, totals.nanoseconds)),
        };
        let is_empty = batch.count == 0 && batch.timed == 0 && batch.duration.is_zero();
        (!is_empty).then_some(Event::Calls(batch))
    }
}

impl Capture {
    /// Reads the totals, to be used after `delay`: a call is counted before its stack is sent.
    pub(super) fn read_call_totals(&mut self, delay: Duration) {
        if std::mem::replace(&mut self.calls.is_reading, true) {
            return;
        }
        let read = Time::now();
        let totals = match self.prober.has_linked() {
            true => self.kernel.call_totals(),
            false => Ok(Vec::new()),
        };
        let totals = totals.unwrap_or_else(|error| {
            self.losses.calls += 1;
            self.note(format!("The counts of calls cannot be read: {error}."));
            Vec::new()
        });
        (self.inputs).add(Time::now() + delay, Input::CallTotals(read, totals));
    }

    pub(super) fn use_call_totals(&mut self, read: Time, all: Vec<(u64, CallTotals)>) {
        self.calls.is_reading = false;
        if !all.is_empty() {
            (self.kernel).set_coarse_calls(all.len() > MAX_CALL_KEYS as usize / 2);
        }
        for (key, totals) in all {
            let function = TABLE.get(totals.row as usize);
            let is_done = match self.tree.thread(totals.thread).zip(function) {
                Some(((thread, process), function)) => {
                    if function.role == Role::Opens {
                        process.opened(function.api, &mut self.events);
                    } else {
                        let batch = self.calls.advance(thread.record.id, key, totals, false);
                        self.events.extend(batch);
                    }
                    function.role == Role::Opens || thread.ended.is_some_and(|end| end < read)
                }
                None => {
                    self.losses.calls += totals.count;
                    true
                }
            };
            if is_done {
                self.kernel.forget_calls(key);
                self.calls.seen.remove(&key);
                self.events.push(Event::PlaceClosed(Place(key)));
            }
        }
        self.tree.purge(read, &mut self.events);
    }
}
