//! The instructions that one call of a function can run before it returns, leaving out callees:
//! its body, its cold parts and what it tail-calls within the file.

use std::collections::VecDeque;
use std::iter::successors;

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Flow, Target};
use super::cpu::{self, Instruction};

/// How many instructions are followed from one function.
const MOST_INSTRUCTIONS: usize = 50_000;
/// How far a path is followed backwards, in instructions.
const LONGEST_PATH: usize = 512;

/// Functions of the C and C++ runtimes that do not return.
const NO_RETURN: [&str; 14] = [
    "_Exit",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "__assert_fail",
    "__cxa_rethrow",
    "__cxa_throw",
    "__longjmp_chk",
    "__stack_chk_fail",
    "_exit",
    "abort",
    "exit",
    "longjmp",
    "pthread_exit",
    "siglongjmp",
];

pub struct Node<'a> {
    pub instruction: Instruction<'a>,
    /// Where control goes on. An address that has no node was not followed.
    pub next: Vec<u64>,
    /// Control can also return from here, or go somewhere unknown.
    leaves: bool,
    confirmed: bool,
    /// The instruction from which this one was first reached.
    parent: Option<u64>,
}

pub struct Graph<'a> {
    pub start: u64,
    pub nodes: FxHashMap<u64, Node<'a>>,
    /// The other functions that this one ends in, of those at which the walk was to stop.
    pub handovers: Vec<u64>,
}

impl<'a> Graph<'a> {
    /// Follows control flow from `start`, but not into the functions that begin at `stops`.
    pub fn walk(code: &mut Code<'a>, start: u64, stops: &FxHashSet<u64>) -> Graph<'a> {
        let mut graph = Graph {
            start,
            nodes: FxHashMap::default(),
            handovers: Vec::new(),
        };
        let mut seen = FxHashSet::from_iter([start]);
        let mut pending = VecDeque::from([(start, None)]);
        while let Some((address, parent)) = pending.pop_front() {
            if address != start && stops.contains(&address) {
                graph.handovers.push(address);
                continue;
            }
            if graph.nodes.len() == MOST_INSTRUCTIONS {
                continue;
            }
            // Between the known functions, only padding and linkage stubs are taken for code.
            let Some(instruction) = code.decode(address).filter(|it| {
                it.is_idle()
                    || matches!(it.flow(), Flow::Jump(Target::Slot(_)))
                    || (code.extents.around(address)).is_some_and(|extent| it.end() <= extent.end)
            }) else {
                continue;
            };
            code.note_reached(&instruction);
            let next = graph.successors(code, instruction, parent);
            let leaves = next.is_none();
            let next = next.unwrap_or_default();
            for &to in &next {
                code.note_edge(address, to);
                if seen.insert(to) {
                    pending.push_back((to, Some(address)));
                }
            }
            let node = Node {
                instruction,
                next,
                leaves,
                confirmed: code.confirms(address),
                parent,
            };
            graph.nodes.insert(address, node);
        }
        graph
    }

    /// `None` if control returns, or goes where it cannot be followed.
    fn successors(
        &self,
        code: &mut Code<'a>,
        instruction: Instruction<'a>,
        parent: Option<u64>,
    ) -> Option<Vec<u64>> {
        match instruction.flow() {
            Flow::Next => Some(vec![instruction.end()]),
            Flow::Branch(to) => Some(vec![instruction.end(), to]),
            Flow::Jump(Target::Direct(to)) => Some(vec![to]),
            Flow::Jump(slot @ Target::Slot(_)) => Some(vec![code.binding(slot)?.function()?]),
            Flow::Jump(Target::Computed) => {
                let mut path = vec![instruction];
                path.extend(self.path_back(parent));
                path.reverse();
                let mut cases = cpu::jump_table(&path, code.file)?;
                cases.sort_unstable();
                cases.dedup();
                cases.iter().all(|&it| code.confirms(it)).then_some(cases)
            }
            Flow::Call(callee) if !returns(code, &instruction, callee) => Some(Vec::new()),
            Flow::Call(_) => (code.confirms(instruction.end())).then(|| vec![instruction.end()]),
            Flow::Trap => Some(Vec::new()),
            Flow::Return | Flow::Unknown => None,
        }
    }

    /// The instruction at `from`, then those by which it was reached.
    fn path_back(&self, from: Option<u64>) -> impl Iterator<Item = Instruction<'a>> {
        let node = |address: Option<u64>| self.nodes.get(&address?);
        successors(node(from), move |it| node(it.parent))
            .map(|it| it.instruction)
            .take(LONGEST_PATH)
    }

    /// The returns that can be probed.
    pub fn exits(&self, code: &Code) -> impl Iterator<Item = u64> {
        (self.nodes.values())
            .filter(|node| node.instruction.flow() == Flow::Return)
            .filter(|node| node.confirmed && code.can_probe(&node.instruction))
            .map(|node| node.instruction.address())
            .filter(|&address| self.has_epilogue(code, address))
    }

    /// A function must align the stack for a call, and undo that before it returns. So a return
    /// that is reached only straight from a call may well be data, after one that never returns.
    fn has_epilogue(&self, code: &Code, exit: u64) -> bool {
        let path: Vec<_> = self.path_back(Some(exit)).collect();
        for pair in path.windows(2) {
            if code.sources(pair[0].address()).count() > 1 {
                return true;
            }
            if pair[1].moves_stack_pointer() {
                return !matches!(pair[1].flow(), Flow::Call(_));
            }
        }
        true
    }

    /// The addresses from which control can reach one of the `handovers`.
    pub fn handing_over(&self, code: &Code) -> FxHashSet<u64> {
        self.leading_to(code, self.handovers.clone())
    }

    /// The addresses from which the call can end in another way than in one of the `handovers`.
    pub fn leaving(&self, code: &Code) -> FxHashSet<u64> {
        let leaves = |address: &u64| match self.nodes.get(address) {
            Some(node) => node.leaves,
            None => !self.handovers.contains(address),
        };
        let all = self.nodes.values().flat_map(|node| &node.next).copied();
        self.leading_to(code, all.chain([self.start]).filter(leaves).collect())
    }

    fn leading_to(&self, code: &Code, mut pending: Vec<u64>) -> FxHashSet<u64> {
        let mut found = FxHashSet::default();
        while let Some(address) = pending.pop() {
            if found.insert(address) {
                pending.extend(
                    code.sources(address)
                        .filter(|it| self.nodes.contains_key(it)),
                );
            }
        }
        found
    }
}

/// False if `callee` is known not to return, or if only padding follows the call in its function.
fn returns(code: &Code, call: &Instruction, callee: Target) -> bool {
    let name = code.binding(callee).map_or(&[][..], |it| it.name);
    let end = code.extents.around(call.address()).map_or(0, |it| it.end);
    let mut rest = successors(Some(call.end()), |&address| {
        code.decode(address)
            .filter(Instruction::is_idle)
            .map(|it| it.end())
    });
    !NO_RETURN.iter().any(|it| it.as_bytes() == name) && rest.all(|address| address < end)
}
