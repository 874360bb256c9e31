//! The choice of the instruction at which a call is counted.
//!
//! It must run once in each call, at a known depth of the stack, while the arguments are still as
//! the caller left them. Of such instructions the first that the kernel emulates is the cheapest.

use rustc_hash::FxHashSet;

use super::code::{Code, Flow};
use super::graph::Graph;

/// How many instructions from the start are considered.
const LONGEST_PROLOGUE: usize = 64;

#[derive(Clone, Copy)]
pub struct Entry {
    pub address: u64,
    pub pushed: u32,
}

/// Why a function is not probed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the loader chooses its code at run time")]
    Indirect,
    #[error("its symbol is not that of a function whose code and size are known")]
    NoCode,
    #[error("it jumps back to its own start, so calls would count more than once")]
    Loops,
    #[error("none of its first instructions can take a probe")]
    NoSite,
    #[error("it shares its code with {0}, so their calls cannot be told apart")]
    Shares(&'static str),
    #[error("it ends in {0}, as which such calls are counted")]
    EndsIn(&'static str),
    #[error("only some of its calls end in another of its variants, and would count twice")]
    SometimesHandsOver,
}

/// `None` if every call ends in one of the graph's handovers, and is counted there. If only some
/// do, the site is one that just the others reach. `starts` are those of all probed functions.
pub fn choose(
    code: &Code,
    graph: &Graph,
    starts: &FxHashSet<u64>,
) -> Result<Option<Entry>, Refusal> {
    if !graph.nodes.contains_key(&graph.start) {
        return Err(Refusal::NoCode);
    }
    let body = code.extents.around(graph.start).ok_or(Refusal::NoCode)?;
    let is_own = |from| body.contains(&from) || graph.nodes.contains_key(&from);
    if code.sources(graph.start).any(is_own) {
        return Err(Refusal::Loops);
    }
    let (handing_over, leaving) = (graph.handing_over(code), graph.leaving(code));
    if handing_over.contains(&graph.start) && !leaving.contains(&graph.start) {
        return Ok(None);
    }

    let mut here = Entry {
        address: graph.start,
        pushed: 0,
    };
    let mut stepped = None;
    for _ in 0..LONGEST_PROLOGUE {
        let Some(node) = graph.nodes.get(&here.address) else {
            break;
        };
        let instruction = &node.instruction;
        let undecided = handing_over.contains(&here.address);
        if !undecided && code.can_probe(instruction) {
            if instruction.is_emulated() {
                return Ok(Some(here));
            }
            stepped.get_or_insert(here);
        }

        let mut onward = node.next.iter().filter(|it| leaving.contains(it));
        let next = match (instruction.flow(), onward.next(), onward.next()) {
            (Flow::Next, ..) => instruction.end(),
            (Flow::Branch(_) | Flow::Jump(_), Some(&only), None) if undecided => only,
            _ => break,
        };
        // Without unwind data, the caller's registers could not be found again.
        let hides_caller =
            instruction.changes_callee_saved() && code.extents.described(next).is_none();
        let is_shared = starts.contains(&next) || code.sources(next).count() > 1;
        if hides_caller || is_shared || instruction.changes_arguments(here.pushed) {
            break;
        }
        let Some(pushed) =
            (instruction.stack_growth()).and_then(|it| here.pushed.checked_add_signed(it))
        else {
            break;
        };
        here = Entry {
            address: next,
            pushed,
        };
    }
    match stepped {
        Some(entry) => Ok(Some(entry)),
        None if graph.handovers.is_empty() => Err(Refusal::NoSite),
        None => Err(Refusal::SometimesHandsOver),
    }
}
