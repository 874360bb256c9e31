//! Sums probed calls by thread and stack, so that the recording does not grow with their rate.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::capture::{CallBatch, Place};
use crate::model::{self, Record, StackId, ThreadId, Time};
use crate::probes::TABLE;

#[derive(Default)]
pub struct Calls {
    /// The latest stack of each place.
    stacks: FxHashMap<Place, StackId>,
    /// By thread, row, stack, and whether each call had its stack taken.
    sums: BTreeMap<(ThreadId, usize, StackId, bool), Sum>,
}

#[derive(Default)]
struct Sum {
    count: u64,
    timed: u64,
    duration: Duration,
}

impl Calls {
    pub fn locate(&mut self, place: Place, stack: StackId) {
        self.stacks.insert(place, stack);
    }

    pub fn close(&mut self, place: Place) {
        self.stacks.remove(&place);
    }

    /// `unknown` gives the stack for a place that has none.
    pub fn add(&mut self, batch: CallBatch, unknown: impl FnOnce() -> StackId) {
        let stack = self.stacks.get(&batch.place).copied();
        let is_exact = batch.count <= u64::from(batch.has_own_stack);
        let key = (
            batch.thread,
            batch.row,
            stack.unwrap_or_else(unknown),
            is_exact,
        );
        let sum = self.sums.entry(key).or_default();
        sum.count += batch.count;
        sum.timed += batch.timed;
        sum.duration += batch.duration;
    }

    pub fn flush(&mut self, time: Time, records: &mut Vec<Record>) {
        for ((thread, row, stack, stack_exact), sum) in std::mem::take(&mut self.sums) {
            records.push(Record::Calls(model::Calls {
                time,
                thread,
                api: TABLE[row].api,
                function: TABLE[row].name.to_owned(),
                stack,
                stack_exact,
                count: sum.count,
                timed: sum.timed,
                duration: sum.duration,
            }));
        }
    }
}
