//! Takes hold of the job's first threads, while they may be making more.

use std::collections::BTreeSet;

use profiler_common::mix;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Capture;
use super::kernel::failure;
use crate::capture::{Error, Job};
use crate::model::{Pid, Time};

/// Each round closes the gap that the one before left, so it is rare to need more than two.
const ROUNDS: u64 = 6;

impl Capture {
    pub(super) fn attach(&mut self, job: &Job) -> Result<(), Error> {
        let start = Time::now();
        let seed = |pid: &Pid| (*pid, mix(mix(0, start.0), pid.0.into()));
        match job {
            Job::Held { pid } => self.kernel.seed(&[seed(pid)])?,
            // What a followed thread forks is followed. The rounds are for what others fork.
            Job::Running(roots) => {
                let mut seeded = BTreeSet::new();
                for _ in 0..ROUNDS {
                    let new = &descendants(roots) - &seeded;
                    self.kernel.seed(&Vec::from_iter(new.iter().map(seed)))?;
                    if new.is_empty() {
                        break;
                    }
                    seeded.extend(new);
                }
            }
        }
        self.handle_inputs();
        if self.tree.processes_seen == 0 {
            return Err(Error::Other(
                "the process ended before xprof could attach; give the pid of a running one"
                    .to_owned(),
            ));
        }
        self.start_clocks(matches!(job, Job::Held { .. }))
    }

    /// A thread that was made during one round may or may not have inherited a clock. It gets one
    /// in the next round all the same, with a period that the kernel side can tell apart.
    fn start_clocks(&mut self, from_exec: bool) -> Result<(), Error> {
        let mut done = FxHashSet::default();
        for round in 0..ROUNDS {
            self.handle_inputs();
            let before = done.len();
            for (&serial, thread) in &self.tree.threads {
                if thread.ended.is_some() || !done.insert(serial) {
                    continue;
                }
                let period = self.period.as_nanos() as u64 + round;
                match self.kernel.clock(thread.record.tid, period, from_exec) {
                    Ok(clock) => self.clocks.push(clock),
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => return Err(failure("sample the job's threads", &error)),
                }
            }
            if done.len() == before {
                break;
            }
        }
        Ok(())
    }
}

/// The roots and all below them, but for this process.
fn descendants(roots: &[Pid]) -> BTreeSet<Pid> {
    let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
    let all = procfs::process::all_processes().into_iter().flatten();
    for stat in all.filter_map(|process| process.ok()?.stat().ok()) {
        (children.entry(Pid(stat.ppid as u32)).or_default()).push(Pid(stat.pid as u32));
    }
    let (mut found, mut next) = (BTreeSet::new(), roots.to_vec());
    while let Some(pid) = next.pop() {
        if pid.0 != std::process::id() && found.insert(pid) {
            next.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    found
}
