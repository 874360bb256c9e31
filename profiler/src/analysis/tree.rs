//! A set of stacks that share their common callers.
//!
//! A node always comes after its parent, so a loop over the nodes does the work of a recursion,
//! and a stack may be as deep as it likes.

use std::collections::HashMap;
use std::hash::Hash;
use std::iter;
use std::rc::Rc;

/// One distinct stack: its last frame, and through its parent all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(u32);

/// One distinct frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(u32);

impl Node {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Label {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One step of a depth-first walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Enter(Node),
    Leave(Node),
}

/// Stacks of frames of type `T`. Equal frames are one label, and equal stacks one node.
pub struct Tree<T> {
    values: Vec<Rc<T>>,
    labels: HashMap<Rc<T>, Label>,
    links: Vec<(Option<Node>, Label)>,
    nodes: HashMap<(Option<Node>, Label), Node>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Tree {
            values: Vec::new(),
            labels: HashMap::new(),
            links: Vec::new(),
            nodes: HashMap::new(),
        }
    }
}

impl<T: Eq + Hash> Tree<T> {
    pub fn intern(&mut self, value: T) -> Label {
        if let Some(&label) = self.labels.get(&value) {
            return label;
        }
        let (label, value) = (Label(self.values.len() as u32), Rc::new(value));
        self.values.push(Rc::clone(&value));
        self.labels.insert(value, label);
        label
    }

    /// The stack `parent` with `label` below it.
    pub fn child(&mut self, parent: Option<Node>, label: Label) -> Node {
        *self.nodes.entry((parent, label)).or_insert_with(|| {
            self.links.push((parent, label));
            Node(self.links.len() as u32 - 1)
        })
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = Node> + ExactSizeIterator + use<T> {
        (0..self.links.len() as u32).map(Node)
    }

    /// The distinct frames, in the order of their labels.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.values.iter().map(Rc::as_ref)
    }

    pub fn parent(&self, node: Node) -> Option<Node> {
        self.links[node.index()].0
    }

    pub fn label(&self, node: Node) -> Label {
        self.links[node.index()].1
    }

    pub fn value(&self, label: Label) -> &T {
        &self.values[label.index()]
    }

    /// The last frame of the stack.
    pub fn leaf(&self, node: Node) -> &T {
        self.value(self.label(node))
    }

    /// The stack and those of its callers, leaf first.
    pub fn ancestry(&self, node: Node) -> impl Iterator<Item = Node> {
        iter::successors(Some(node), |&node| self.parent(node))
    }

    /// For each node, the innermost one of its ancestry whose frame is `wanted`.
    pub fn innermost(&self, wanted: impl FnMut(&T) -> bool) -> Vec<Option<Node>> {
        let wanted: Vec<bool> = self.values().map(wanted).collect();
        let mut found: Vec<Option<Node>> = Vec::with_capacity(self.links.len());
        for node in self.nodes() {
            let above = self.parent(node).and_then(|parent| found[parent.index()]);
            let here = wanted[self.label(node).index()].then_some(node);
            found.push(here.or(above));
        }
        found
    }

    /// Adds every stack to `target`, with each frame converted or left out. Gives for each node
    /// what it became, which is `None` if no frame is left.
    pub fn project<U: Eq + Hash>(
        &self,
        target: &mut Tree<U>,
        mut convert: impl FnMut(&T) -> Option<U>,
    ) -> Vec<Option<Node>> {
        let labels: Vec<Option<Label>> = self
            .values()
            .map(|value| convert(value).map(|value| target.intern(value)))
            .collect();
        let mut became: Vec<Option<Node>> = Vec::with_capacity(self.links.len());
        for &(parent, label) in &self.links {
            let parent = parent.and_then(|parent| became[parent.index()]);
            let child = labels[label.index()].map(|label| target.child(parent, label));
            became.push(child.or(parent));
        }
        became
    }

    /// For each node, the sum of `own` over it and all that it calls.
    pub fn totals(&self, own: &[u64]) -> Vec<u64> {
        let mut totals = own.to_vec();
        for node in self.nodes().rev() {
            if let Some(parent) = self.parent(node) {
                totals[parent.index()] =
                    totals[parent.index()].saturating_add(totals[node.index()]);
            }
        }
        totals
    }

    /// Walks the tree depth first, visiting siblings in the order of `key`.
    pub fn walk<K: Ord>(&self, key: impl Fn(Node) -> K) -> impl Iterator<Item = Step> {
        let mut sorted: Vec<Node> = self.nodes().collect();
        sorted.sort_by_key(|&node| (self.parent(node), key(node)));
        let enter_children = move |parent: Option<Node>, pending: &mut Vec<Step>| {
            let start = sorted.partition_point(|&node| self.parent(node) < parent);
            let end = sorted.partition_point(|&node| self.parent(node) <= parent);
            pending.extend(sorted[start..end].iter().rev().copied().map(Step::Enter));
        };
        let mut pending = Vec::new();
        enter_children(None, &mut pending);
        iter::from_fn(move || {
            let step = pending.pop()?;
            if let Step::Enter(node) = step {
                pending.push(Step::Leave(node));
                enter_children(Some(node), &mut pending);
            }
            Some(step)
        })
    }
}
