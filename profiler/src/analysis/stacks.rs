//! The stacks of a profile as they are shown, each with one weight.

use super::{Node, Process, Profile, Thread, Times, Tree};
use crate::model::{Frame, FrameKind};

/// What the width of a stack stands for. Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Cpu,
    Wall,
    Gil,
    Calls,
}

/// What to show that is left out by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// The files and lines of native frames, and inlined functions.
    pub lines: bool,
    /// The interpreter's plumbing.
    pub all_frames: bool,
}

/// The weight of one stack in one thread. It is never zero.
pub struct Row<'a> {
    pub process: &'a Process,
    /// `None` for [`Frame::UNSAMPLED`].
    pub thread: Option<&'a Thread>,
    pub stack: Node,
    pub weight: u64,
}

pub struct Stacks<'a> {
    pub profile: &'a Profile,
    pub weight: Weight,
    /// May hold stacks that no row has.
    pub tree: Tree<Frame>,
    pub rows: Vec<Row<'a>>,
}

impl<'a> Stacks<'a> {
    pub fn new(profile: &'a Profile, weight: Weight, detail: Detail) -> Self {
        let mut tree = Tree::default();
        let shown = shown(&profile.tree, &mut tree, detail);
        let unsampled = tree.intern(Frame::marker(Frame::UNSAMPLED));
        let unsampled = tree.child(None, unsampled);

        let mut rows = Vec::new();
        for process in &profile.processes {
            for thread in &process.threads {
                let mut weights: Vec<(Node, u64)> = weights(thread, weight)
                    .into_iter()
                    .map(|(stack, weight)| (shown[stack.index()], weight))
                    .collect();
                weights.sort_unstable();
                rows.extend(weights.chunk_by(|a, b| a.0 == b.0).map(|equal| Row {
                    process,
                    thread: Some(thread),
                    stack: equal[0].0,
                    weight: equal.iter().map(|row| row.1).fold(0, u64::saturating_add),
                }));
            }
            if matches!(weight, Weight::Cpu | Weight::Wall) {
                rows.push(Row {
                    process,
                    thread: None,
                    stack: unsampled,
                    weight: process.unsampled_cpu().0,
                });
            }
        }
        rows.retain(|row| row.weight > 0);
        Stacks {
            profile,
            weight,
            tree,
            rows,
        }
    }

    pub fn total(&self) -> u64 {
        self.rows
            .iter()
            .map(|row| row.weight)
            .fold(0, u64::saturating_add)
    }

    /// The stacks with each frame converted or left out, and the weight that ends in each node.
    pub fn merged<U: Eq + std::hash::Hash>(
        &self,
        convert: impl FnMut(&Frame) -> Option<U>,
    ) -> (Tree<U>, Vec<u64>) {
        let mut tree = Tree::default();
        let became = self.tree.project(&mut tree, convert);
        let mut own = vec![0u64; tree.nodes().len()];
        for row in &self.rows {
            if let Some(node) = became[row.stack.index()] {
                own[node.index()] = own[node.index()].saturating_add(row.weight);
            }
        }
        (tree, own)
    }
}

fn weights(thread: &Thread, weight: Weight) -> Vec<(Node, u64)> {
    let time: fn(&Times) -> u64 = match weight {
        Weight::Cpu => |times| times.running.0,
        Weight::Wall => |times| times.wall().0,
        Weight::Gil => |times| times.gil.0,
        Weight::Calls => {
            return thread
                .calls
                .iter()
                .map(|(key, sum)| (key.2, sum.count))
                .collect();
        }
    };
    thread
        .stacks
        .iter()
        .map(|(&stack, times)| (stack, time(times)))
        .collect()
}

/// For each recorded stack, the stack in `target` that shows it.
fn shown(recorded: &Tree<Frame>, target: &mut Tree<Frame>, detail: Detail) -> Vec<Node> {
    let simplify = |frame: &Frame| match frame.kind {
        FrameKind::Inlined if !detail.lines => None,
        FrameKind::Native if !detail.lines => Some(Frame {
            file: None,
            line: None,
            ..frame.clone()
        }),
        _ => Some(frame.clone()),
    };
    let hidden = |frame: &Frame| frame.plumbing && !detail.all_frames;
    let plain = recorded.project(target, |frame| simplify(frame).filter(|f| !hidden(f)));
    let full = recorded.project(target, simplify);
    let code = target.innermost(|frame| frame.kind != FrameKind::Marker);
    let truncated = target.intern(Frame::marker(Frame::TRUNCATED));
    let truncated = target.child(None, truncated);
    // Where there is nothing but plumbing, as while the interpreter starts, that is the story.
    let choose = |(plain, full): (Option<Node>, Option<Node>)| {
        let plain = plain.filter(|node| code[node.index()].is_some());
        plain.or(full).unwrap_or(truncated)
    };
    plain.into_iter().zip(full).map(choose).collect()
}
