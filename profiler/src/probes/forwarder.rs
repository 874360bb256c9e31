//! Tells a library that implements an API from one that only passes calls on to another.
//!
//! An interposer or ABI shim exports the same names as the library behind it, so probing both
//! would count each call twice. It reaches the real functions in one of two ways: it imports them,
//! as another variant or version, or it finds them with `dlsym` and calls through pointers. Real
//! libraries do the latter too, for their plug-ins, and are known by exports beyond the API.

use rustc_hash::FxHashSet;

use super::code::{Code, Flow, Target};
use super::graph::Graph;
use super::table::Function;
use crate::model::Api;

/// How many functions are searched for a call through a pointer.
const MOST_FUNCTIONS: usize = 64;

/// Any one of these shows a real implementation.
pub fn internals(api: Api) -> &'static [&'static str] {
    match api {
        Api::Cuda => &["cudbgGetAPI"],
        Api::Cupti => &["InitializeInjectionNvtx2"],
        // Open MPI's, and those of MPICH and its descendants.
        Api::Mpi => &["ompi_mpi_init", "MPIR_Err_create_code", "MPIR_dll_name"],
        Api::Nccl | Api::Hip => &[],
    }
}

/// Whether the functions at `starts` may pass their calls on to another file's `rows`.
pub fn forwards<'t>(
    code: &mut Code,
    starts: Vec<u64>,
    rows: impl Iterator<Item = &'t Function>,
) -> bool {
    let imports = code.imports();
    let is_imported = |name: &&str| imports.contains(name.as_bytes());
    let mut names = rows.flat_map(|row| row.symbols.iter().chain([&row.name]));
    names.any(is_imported)
        || (["dlsym", "dlvsym"].iter().any(is_imported) && calls_a_pointer(code, starts))
}

/// Whether one of `functions`, or of their callees, calls what the loader has not bound.
fn calls_a_pointer(code: &mut Code, mut functions: Vec<u64>) -> bool {
    for index in 0..MOST_FUNCTIONS {
        let Some(&start) = functions.get(index) else {
            break;
        };
        for node in Graph::walk(code, start, &FxHashSet::default())
            .nodes
            .values()
        {
            let target = match node.instruction.flow() {
                Flow::Call(target) => target,
                Flow::Jump(target) if node.next.is_empty() => target,
                _ => continue,
            };
            let callee = match (code.binding(target), target) {
                (Some(binding), _) => binding.function(),
                (None, Target::Direct(callee)) => Some(callee),
                (None, Target::Slot(_) | Target::Computed) => return true,
            };
            functions.extend(callee.filter(|it| !functions.contains(it)));
        }
    }
    false
}
