//! Finds a stack for waits that are over before they can be read.
//!
//! A thread that waits for microseconds at a time enters the kernel so often that its clock catches
//! it there, in the same system call and at the same depth of its stack.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::capture::Snapshot;
use crate::model::{Sample, ThreadId, Time};

/// An older sample may be of another phase of the program.
const RECENT: Duration = Duration::from_secs(1);

/// Recent samples in system calls, by thread, instruction pointer and stack pointer.
#[derive(Default)]
pub struct Waits(FxHashMap<(ThreadId, u64, u64), Sample>);

impl Waits {
    pub fn note(&mut self, snapshot: &Snapshot, sample: Sample) {
        let is_in_system_call = snapshot.context.registers.orig_rax as i64 >= 0;
        if is_in_system_call && !snapshot.has_moved {
            self.0.insert(place(snapshot), sample);
        }
    }

    pub fn find(&self, snapshot: &Snapshot) -> Option<Sample> {
        let sample = self.0.get(&place(snapshot)).copied();
        sample.filter(|it| snapshot.time.since(it.time) < RECENT)
    }

    pub fn trim(&mut self, now: Time) {
        self.0.retain(|_, it| now.since(it.time) < RECENT);
    }
}

fn place(snapshot: &Snapshot) -> (ThreadId, u64, u64) {
    let registers = &snapshot.context.registers;
    (snapshot.thread, registers.rip, registers.rsp)
}
