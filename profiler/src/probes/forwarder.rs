//! Tells a library that implements an API from one that only passes calls on to another.
//!
//! An interposer or ABI shim exports the same names as the library behind it, so probing both
//! would count each call twice. Those names being its own, it has to find the real functions with
//! `dlsym` and call them through pointers. Real libraries do both as well, for their plug-ins, and
//! are known by exports that are no part of the API.

use rustc_hash::FxHashSet;

use super::code::{Code, Flow, Target};
use super::graph::Graph;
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

/// Whether the functions at `starts` may call what the file has looked up by name.
pub fn forwards(code: &mut Code, starts: impl Iterator<Item = u64>) -> bool {
    if !code.imports("dlsym") && !code.imports("dlvsym") {
        return false;
    }
    let mut functions: Vec<u64> = starts.collect();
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
                (Some(binding), _) => binding.function,
                (None, Target::Direct(callee)) => Some(callee),
                (None, Target::Slot(_) | Target::Computed) => return true,
            };
            functions.extend(callee.filter(|it| !functions.contains(it)));
        }
    }
    false
}
