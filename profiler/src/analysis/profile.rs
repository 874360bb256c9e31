//! One or more recordings, summed by thread and stack.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{Micros, Node, Times, Tree};
use crate::model::{Api, EndReason, Exit, Frame, Gap, Header, Losses, Pid, Tid};
use crate::recording::{Damage, ReadError};

#[derive(Default)]
pub struct Profile {
    pub sources: Vec<Source>,
    pub processes: Vec<Process>,
    /// The stacks of all recordings, as they were recorded.
    pub tree: Tree<Frame>,
    pub warnings: Vec<Warning>,
}

/// One recording.
#[derive(Debug, Default)]
pub struct Source {
    pub path: PathBuf,
    /// `None` if that part of the file is damaged.
    pub header: Option<Header>,
    pub duration: Duration,
    /// `None` if the recording was cut.
    pub end: Option<EndReason>,
    pub complete: bool,
    pub losses: Losses,
    pub notes: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Process {
    /// An index into [`Profile::sources`].
    pub source: usize,
    /// `None` if the process's definition was lost.
    pub pid: Option<Pid>,
    pub ppid: Option<Pid>,
    pub command: Vec<String>,
    pub python: Option<String>,
    /// Whether it ended within the recording. Even then `exit` may be unknown.
    pub ended: bool,
    pub exit: Option<Exit>,
    /// The libraries that have functions to probe, and why calls may have been missed.
    pub coverage: BTreeMap<(Api, String), Option<Gap>>,
    pub threads: Vec<Thread>,
}

#[derive(Debug, Default)]
pub struct Thread {
    /// `None` if the thread's definition was lost.
    pub tid: Option<Tid>,
    pub name: String,
    /// The CPU time that the kernel charged, if the recording has any word of it.
    pub charged: Option<Duration>,
    /// The sum of `stacks`.
    pub sampled: Times,
    pub stacks: BTreeMap<Node, Times>,
    pub calls: BTreeMap<(Api, String, Node), CallSum>,
    pub samples: u64,
    pub truncated: u64,
    pub scanned: u64,
}

/// Calls of one function by one thread from one stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallSum {
    pub count: u64,
    pub timed: u64,
    pub duration: Duration,
    /// Some of the calls were given the stack of another.
    pub stack_estimated: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Quality {
    pub samples: u64,
    pub truncated: u64,
    pub scanned: u64,
    /// Of the whole recordings: these cannot be told by process.
    pub losses: Losses,
    pub unsampled_cpu: Micros,
}

/// Something that is wrong with one of the files.
#[derive(Debug)]
pub struct Warning {
    pub path: PathBuf,
    pub(super) problem: Problem,
}

#[derive(Debug)]
pub(super) enum Problem {
    Damaged(Damage),
    Aborted,
    Unreadable(ReadError),
    CopyOf(PathBuf),
}

#[derive(Debug, PartialEq, Eq)]
pub struct UnknownPid {
    pub pid: Pid,
    pub present: BTreeSet<Pid>,
}

impl Thread {
    /// The kernel's figure, or failing that the samples'.
    pub fn cpu(&self) -> Micros {
        self.charged.map_or(self.sampled.running, Micros::from)
    }

    /// A thread too short-lived to be sampled still took as long as it ran.
    pub fn wall(&self) -> Micros {
        self.sampled.wall().max(self.cpu())
    }
}

impl Process {
    pub fn cpu(&self) -> Micros {
        self.threads.iter().map(Thread::cpu).sum()
    }

    /// Whether all of [`cpu`](Self::cpu) is the kernel's figure.
    pub fn cpu_is_charged(&self) -> bool {
        let charged = |thread: &Thread| thread.charged.is_some() || thread.cpu() == Micros::ZERO;
        self.threads.iter().all(charged)
    }

    /// CPU time that no sample covers, as that of tasks which live less than a period.
    pub fn unsampled_cpu(&self) -> Micros {
        self.cpu() - self.threads.iter().map(|t| t.sampled.running).sum()
    }

    /// `None` where there is no GIL to hold, or none that xprof could see.
    pub fn gil(&self, thread: &Thread) -> Option<Micros> {
        let gil = thread.sampled.gil;
        (self.python.is_some() || gil > Micros::ZERO).then_some(gil)
    }
}

impl Profile {
    /// Leaves only the processes with these pids, and the recordings that hold them.
    pub fn select(&mut self, pids: &[Pid]) -> Result<(), UnknownPid> {
        let present: BTreeSet<Pid> = self.processes.iter().filter_map(|p| p.pid).collect();
        if let Some(&pid) = pids.iter().find(|pid| !present.contains(pid)) {
            return Err(UnknownPid { pid, present });
        }
        self.processes
            .retain(|process| process.pid.is_some_and(|pid| pids.contains(&pid)));
        let used: BTreeSet<usize> = self.processes.iter().map(|p| p.source).collect();
        for process in &mut self.processes {
            process.source = used.range(..process.source).count();
        }
        let mut indices = 0..;
        self.sources
            .retain(|_| indices.next().is_some_and(|index| used.contains(&index)));
        Ok(())
    }

    pub fn threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        self.processes
            .iter()
            .flat_map(|process| process.threads.iter().map(move |thread| (process, thread)))
    }

    pub fn headers(&self) -> impl Iterator<Item = &Header> {
        self.sources
            .iter()
            .filter_map(|source| source.header.as_ref())
    }

    pub fn host(&self, process: &Process) -> Option<&str> {
        Some(&self.sources[process.source].header.as_ref()?.host)
    }

    /// Whether every file could be read, whole and to its proper end.
    pub fn is_complete(&self) -> bool {
        let unreadable = |warning: &Warning| matches!(warning.problem, Problem::Unreadable(_));
        self.sources.iter().all(|source| source.complete) && !self.warnings.iter().any(unreadable)
    }

    pub fn start(&self) -> Option<SystemTime> {
        self.headers().map(|header| header.start_wall).min()
    }

    /// For how long at least one of the recordings was being made.
    pub fn duration(&self) -> Duration {
        let mut spans: Vec<(SystemTime, SystemTime)> = self
            .sources
            .iter()
            .filter_map(|source| {
                let start = source.header.as_ref()?.start_wall;
                Some((start, start + source.duration))
            })
            .collect();
        spans.sort();
        let (mut total, mut reached) = (Duration::ZERO, SystemTime::UNIX_EPOCH);
        for (start, end) in spans {
            total += end.duration_since(start.max(reached)).unwrap_or_default();
            reached = reached.max(end);
        }
        // A recording that lost its header has a length, but no place in time.
        self.sources
            .iter()
            .map(|source| source.duration)
            .fold(total, Duration::max)
    }

    pub fn cpu(&self) -> Micros {
        self.processes.iter().map(Process::cpu).sum()
    }

    pub fn quality(&self) -> Quality {
        let mut quality = Quality::default();
        for (_, thread) in self.threads() {
            quality.samples += thread.samples;
            quality.truncated += thread.truncated;
            quality.scanned += thread.scanned;
        }
        for source in &self.sources {
            add_losses(&mut quality.losses, &source.losses);
        }
        quality.unsampled_cpu = self.processes.iter().map(Process::unsampled_cpu).sum();
        quality
    }

    /// The distinct notes of all recordings, in their order.
    pub fn notes(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let notes = self.sources.iter().flat_map(|source| &source.notes);
        notes
            .map(String::as_str)
            .filter(|note| seen.insert(*note))
            .collect()
    }

    /// The APIs that were not watched for, in at least one of the recordings.
    pub fn apis_left_out(&self) -> Vec<Api> {
        let left_out = |api: &Api| self.headers().any(|header| !header.probes.contains(api));
        Api::ALL.into_iter().filter(left_out).collect()
    }
}

pub(super) fn add_losses(sum: &mut Losses, more: &Losses) {
    sum.lost = sum.lost.saturating_add(more.lost);
    sum.rejected = sum.rejected.saturating_add(more.rejected);
    sum.calls = sum.calls.saturating_add(more.calls);
    sum.events = sum.events.saturating_add(more.events);
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.path.display())?;
        let damage = match &self.problem {
            Problem::Damaged(damage) => damage,
            Problem::Aborted => {
                return write!(f, "is incomplete: the capture stopped before the job did");
            }
            Problem::Unreadable(error) => return write!(f, "was left out: it {error}"),
            Problem::CopyOf(first) => {
                return write!(f, "was left out: it is a copy of {}", first.display());
            }
        };
        let mut parts = Vec::new();
        if damage.cut {
            parts.push("it has no end (it was cut short, or is still being written)".to_owned());
        }
        match damage.missing_chunks {
            0 => {}
            1 => parts.push("1 chunk is damaged or missing".to_owned()),
            chunks => parts.push(format!("{chunks} chunks are damaged or missing")),
        }
        if damage.skipped_bytes > 0 {
            parts.push(format!("{} bytes were skipped", damage.skipped_bytes));
        }
        if damage.lost_names {
            parts.push("names that are gone read [lost] or [unknown]".to_owned());
        }
        write!(f, "is incomplete: {}", parts.join(", "))
    }
}
