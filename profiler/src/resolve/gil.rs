//! Keeps a process's GIL time within its elapsed time.
//!
//! Waiting for a CPU is charged to a thread's latest running sample, which mostly holds the GIL.
//! But a thread is often preempted just as it hands the GIL over. Such waiting counts as GIL time
//! only where the process's other samples leave room for it.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{Activity, ProcessId, Record, Sample, ThreadId, Time};

/// How far a sample's time may be from the end of what it stands for.
const SLACK: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Gils {
    processes: FxHashMap<ThreadId, ProcessId>,
    /// Until when each process's GIL is accounted for.
    held_until: FxHashMap<ProcessId, Time>,
}

impl Gils {
    pub fn follow(&mut self, record: &Record) {
        match record {
            Record::Thread(it) => _ = self.processes.insert(it.id, it.process),
            Record::Progress(now) => {
                (self.held_until).retain(|_, it| now.since(*it).as_secs() < 60)
            }
            _ => {}
        }
    }

    pub fn close(&mut self, thread: ThreadId) {
        self.processes.remove(&thread);
    }

    /// `sample`, without the GIL if another thread must have had it.
    pub fn check(&mut self, mut sample: Sample) -> Sample {
        let Some(&process) = self
            .processes
            .get(&sample.thread)
            .filter(|_| sample.holds_gil)
        else {
            return sample;
        };
        let held_until = self.held_until.entry(process).or_default();
        let earliest = sample
            .time
            .0
            .saturating_sub((sample.duration + SLACK).as_nanos() as u64);
        let end = Time(earliest).max(*held_until) + sample.duration;
        if sample.activity == Activity::Runnable && end > sample.time + SLACK {
            sample.holds_gil = false;
        } else {
            *held_until = end;
        }
        sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{StackId, Thread, Tid};

    /// The milliseconds of GIL time that are left of ten seconds in which, every 10 ms, one thread
    /// runs for `running` and waits for a CPU for `waiting`.
    fn held(running: u64, waiting: u64) -> u128 {
        let mut gils = Gils::default();
        gils.follow(&Record::Thread(Thread {
            id: ThreadId(0),
            process: ProcessId(0),
            tid: Tid(1),
            start: Time(0),
            name: String::new(),
        }));
        let mut held = Duration::ZERO;
        for tick in 1..=1000 {
            for (activity, length) in [(Activity::Running, running), (Activity::Runnable, waiting)]
            {
                let sample = gils.check(Sample {
                    time: Time(0) + Duration::from_millis(10 * tick),
                    thread: ThreadId(0),
                    stack: StackId(0),
                    activity,
                    duration: Duration::from_millis(length),
                    holds_gil: true,
                    unwound: None,
                });
                held += sample.duration * u32::from(sample.holds_gil);
            }
        }
        held.as_millis()
    }

    #[test]
    fn waiting_holds_the_gil_only_where_there_is_room() {
        assert_eq!(held(3, 7), 10_000);
        assert!((10_000..10_100).contains(&held(10, 3)));
    }
}
