//! The probed calls of each process, and how far their figures can be trusted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use super::{Micros, Node, Process, Profile};
use crate::model::{Api, Frame, FrameKind, Gap};

/// All calls of one function by one process.
#[derive(Debug)]
pub struct CallTotal<'a> {
    pub process: &'a Process,
    pub api: Api,
    pub function: &'a str,
    pub count: u64,
    /// Why `count` may be too low. It is exact if there is none.
    pub doubt: Option<Doubt<'a>>,
    /// How many calls were seen to return.
    pub timed: u64,
    /// `None` if no call was timed and no sample fell in one.
    pub time: Option<Duration>,
    /// Where the calls come from, the most frequent first.
    pub callers: Vec<Caller<'a>>,
    /// Whether each call had its own stack taken. If not, the split by caller is an estimate.
    pub callers_exact: bool,
}

#[derive(Debug)]
pub struct Caller<'a> {
    /// The innermost Python line, or without one the native caller.
    pub frame: Option<&'a Frame>,
    pub count: u64,
}

/// A reason why calls may have gone uncounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt<'a> {
    Gap { library: &'a str, gap: &'a Gap },
    CallsLost,
    EventsLost,
    Incomplete,
}

impl CallTotal<'_> {
    pub fn count_exact(&self) -> bool {
        self.doubt.is_none()
    }

    pub fn time_exact(&self) -> bool {
        self.count_exact() && self.timed == self.count && self.time.is_some()
    }
}

impl Profile {
    /// Why the process may have made more calls of `api` than were counted.
    pub fn doubt<'a>(&self, process: &'a Process, api: Api) -> Option<Doubt<'a>> {
        let gap = process.coverage.iter().find_map(|((of, library), gap)| {
            let gap = gap.as_ref().filter(|_| *of == api)?;
            Some(Doubt::Gap { library, gap })
        });
        let source = &self.sources[process.source];
        gap.or((source.losses.calls > 0).then_some(Doubt::CallsLost))
            .or((source.losses.events > 0).then_some(Doubt::EventsLost))
            .or((!source.complete).then_some(Doubt::Incomplete))
    }
}

/// The totals by process, then by API and function.
pub fn call_totals(profile: &Profile) -> Vec<CallTotal<'_>> {
    let tree = &profile.tree;
    let keys = profile
        .threads()
        .flat_map(|(_, thread)| thread.calls.keys());
    let names: HashSet<&str> = keys.map(|(_, name, _)| name.as_str()).collect();
    let probed = tree.innermost(|f| f.kind == FrameKind::Native && names.contains(f.name.as_str()));
    let python = tree.innermost(|frame| frame.kind == FrameKind::Python && !frame.plumbing);
    let real = tree.innermost(|frame| frame.kind != FrameKind::Inlined);
    let caller = |stack: Node| python[stack.index()].or_else(|| real[tree.parent(stack)?.index()]);

    let mut totals = Vec::new();
    for process in &profile.processes {
        let mut by_function = BTreeMap::<_, Vec<_>>::new();
        for ((api, function, stack), sum) in process.threads.iter().flat_map(|t| &t.calls) {
            let sums = by_function.entry((*api, function.as_str())).or_default();
            sums.push((caller(*stack).map(|node| tree.label(node)), sum));
        }
        let sampled = sampled_time(profile, process, &probed);
        for ((api, function), sums) in by_function {
            let (mut count, mut timed, mut measured) = (0u64, 0u64, Duration::ZERO);
            let mut callers = BTreeMap::new();
            for &(label, sum) in &sums {
                count = count.saturating_add(sum.count);
                timed = timed.saturating_add(sum.timed);
                measured = measured.saturating_add(sum.duration);
                let caller = callers.entry(label).or_insert(Caller {
                    frame: label.map(|label| tree.value(label)),
                    count: 0,
                });
                caller.count = caller.count.saturating_add(sum.count);
            }
            let mut callers: Vec<Caller> = callers.into_values().filter(|c| c.count > 0).collect();
            callers.sort_by_key(|caller| Reverse(caller.count));
            totals.push(CallTotal {
                process,
                api,
                function,
                count,
                doubt: profile.doubt(process, api),
                timed,
                time: match sampled.get(function).filter(|_| timed < count) {
                    Some(sampled) => Some(measured.max(Duration::from_micros(sampled.0))),
                    None => (timed > 0).then_some(measured),
                },
                callers,
                callers_exact: sums.iter().all(|(_, sum)| !sum.stack_estimated),
            });
        }
    }
    totals
}

/// For each probed function, the wall time of the process's samples that have it on the stack.
fn sampled_time<'a>(
    profile: &'a Profile,
    process: &Process,
    probed: &[Option<Node>],
) -> HashMap<&'a str, Micros> {
    let tree = &profile.tree;
    let mut sampled = HashMap::new();
    for (stack, times) in process.threads.iter().flat_map(|thread| &thread.stacks) {
        let outwards = |node: &Node| probed[tree.parent(*node)?.index()];
        let names: HashSet<&str> = std::iter::successors(probed[stack.index()], outwards)
            .map(|node| tree.leaf(node).name.as_str())
            .collect();
        for name in names {
            *sampled.entry(name).or_default() += times.wall();
        }
    }
    sampled
}

impl fmt::Display for Doubt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (library, gap) = match self {
            Doubt::Gap { library, gap } => (library.rsplit('/').next().unwrap_or(library), gap),
            Doubt::CallsLost => return f.write_str("some calls could not be counted"),
            Doubt::EventsLost => return f.write_str("forks or library loads were missed"),
            Doubt::Incomplete => return f.write_str("the recording is incomplete"),
        };
        match gap {
            Gap::Attach => write!(f, "{library} was loaded before xprof was attached"),
            Gap::Fork(delay) => write!(f, "{library} was probed {delay:.1?} after the fork"),
            Gap::Load(delay) => write!(f, "{library} was probed {delay:.1?} after it was loaded"),
            Gap::NotProbed(reason) => write!(f, "{library} was not probed: {reason}"),
        }
    }
}
