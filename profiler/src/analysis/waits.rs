//! Where threads are blocked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Micros, Node, Profile};
use crate::model::{Frame, FrameKind};

/// Time that threads spent blocked in one function, called from one place.
#[derive(Debug, PartialEq)]
pub struct Wait<'a> {
    /// The function that blocks: `pthread_cond_wait`, and not the C library's inner workings.
    pub function: Option<&'a str>,
    /// The innermost Python line, or without one the caller of `function`.
    pub place: Option<&'a Frame>,
    /// Summed over the threads.
    pub blocked: Micros,
    pub threads: usize,
}

/// All waits, the longest first.
pub fn waits(profile: &Profile) -> Vec<Wait<'_>> {
    let tree = &profile.tree;
    let python = tree.innermost(|frame| frame.kind == FrameKind::Python && !frame.plumbing);
    let real = tree.innermost(|frame| frame.kind != FrameKind::Inlined);
    let entries = libc_entries(profile, &real);

    let mut sums: BTreeMap<_, (Option<&Frame>, Micros, BTreeSet<usize>)> = BTreeMap::new();
    for (index, (_, thread)) in profile.threads().enumerate() {
        for (stack, times) in thread
            .stacks
            .iter()
            .filter(|(_, t)| t.blocked > Micros::ZERO)
        {
            let last = real[stack.index()].map(|node| entries[node.index()]);
            let function = last.filter(|&node| tree.leaf(node).kind == FrameKind::Native);
            let caller = function.map_or(last, |node| real[tree.parent(node)?.index()]);
            let place = python[stack.index()].or(caller).map(|node| tree.leaf(node));
            let function = function.map(|node| tree.leaf(node).name.as_str());
            let key = place.map(|frame| match frame.kind {
                FrameKind::Python => (&frame.name, frame.file.as_ref(), frame.line),
                _ => (&frame.name, frame.library.as_ref(), None),
            });
            let (frame, blocked, threads) = sums.entry((function, key)).or_default();
            *frame = place;
            *blocked += times.blocked;
            threads.insert(index);
        }
    }
    let mut waits: Vec<Wait> = sums
        .into_iter()
        .map(|((function, _), (place, blocked, threads))| Wait {
            function,
            place,
            blocked,
            threads: threads.len(),
        })
        .collect();
    waits.sort_by_key(|wait| Reverse(wait.blocked));
    waits
}

/// For each stack that ends in the C library, the frame at which it entered it; else its last.
fn libc_entries(profile: &Profile, real: &[Option<Node>]) -> Vec<Node> {
    let tree = &profile.tree;
    let in_libc: Vec<bool> = tree.values().map(is_libc).collect();
    let in_libc = |node: Node| in_libc[tree.label(node).index()];
    let mut entries: Vec<Node> = Vec::with_capacity(real.len());
    for node in tree.nodes() {
        let caller = tree.parent(node).and_then(|parent| real[parent.index()]);
        let inside = caller.filter(|&caller| in_libc(caller) && in_libc(node));
        entries.push(inside.map_or(node, |caller| entries[caller.index()]));
    }
    entries
}

fn is_libc(frame: &Frame) -> bool {
    let path = frame.library.as_deref().unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or(path);
    ["libc.so", "libc-2.", "libpthread"]
        .iter()
        .any(|start| name.starts_with(start))
}
