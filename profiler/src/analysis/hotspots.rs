//! The lines and functions that use the most CPU.

use std::cmp::Reverse;
use std::hash::Hash;

use super::{Detail, Micros, Profile, Stacks, Step, Tree, Weight};
use crate::model::{Frame, FrameKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Hotspot {
    pub frame: Frame,
    /// For Python, the time in which it was the innermost Python frame, so with the native code
    /// that it calls. For a native function, the time in which it was the last frame shown.
    pub own: Micros,
    /// The time in which it was on the stack. Recursion counts once.
    pub total: Micros,
}

/// Each list is in falling order of own time, then of total time.
pub struct Hotspots {
    pub python_lines: Vec<Hotspot>,
    pub python_functions: Vec<Hotspot>,
    pub native_functions: Vec<Hotspot>,
    /// The CPU time of all stacks, of which the hotspots are shares.
    pub cpu: Micros,
}

impl Hotspots {
    pub fn new(profile: &Profile) -> Hotspots {
        let stacks = Stacks::new(profile, Weight::Cpu, Detail::default());
        let python = |frame: &Frame| (frame.kind == FrameKind::Python).then(|| frame.clone());
        let function = |frame: &Frame| python(frame).map(|f| Frame { line: None, ..f });
        // The Python frames stay, so that their time is not given to a native caller.
        let mut native_functions = rank(stacks.merged(|frame| Some(frame.clone())));
        native_functions.retain(|spot| spot.frame.kind == FrameKind::Native);
        Hotspots {
            python_lines: rank(stacks.merged(python)),
            python_functions: rank(stacks.merged(function)),
            native_functions,
            cpu: Micros(stacks.total()),
        }
    }
}

fn rank((tree, own): (Tree<Frame>, Vec<u64>)) -> Vec<Hotspot> {
    let mut spots: Vec<Hotspot> = tree
        .values()
        .zip(times_by_label(&tree, &own))
        .filter(|(_, (_, total))| *total > Micros::ZERO)
        .map(|(frame, (own, total))| Hotspot {
            frame: frame.clone(),
            own,
            total,
        })
        .collect();
    spots.sort_by_key(|spot| Reverse((spot.own, spot.total)));
    spots
}

fn times_by_label<T: Eq + Hash>(tree: &Tree<T>, own: &[u64]) -> Vec<(Micros, Micros)> {
    let totals = tree.totals(own);
    let mut times = vec![(Micros::ZERO, Micros::ZERO); tree.values().len()];
    let mut on_stack = vec![0u32; times.len()];
    for step in tree.walk(|_| ()) {
        match step {
            Step::Enter(node) => {
                let label = tree.label(node).index();
                times[label].0 += Micros(own[node.index()]);
                if on_stack[label] == 0 {
                    times[label].1 += Micros(totals[node.index()]);
                }
                on_stack[label] += 1;
            }
            Step::Leave(node) => on_stack[tree.label(node).index()] -= 1,
        }
    }
    times
}
