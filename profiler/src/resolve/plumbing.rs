//! Which native frames are the interpreter's own machinery, and hidden unless asked for.

use std::path::Path;

use crate::target::{Mapping, Module};

/// Interpreter functions that tell a user something that the Python line does not.
const TELLING: [&str; 3] = ["take_gil", "gc_collect_main", "_PyGC_Collect"];

/// How CPython's functions for calling and running code begin. Needed only where the interpreter
/// shares a file with a program's own code.
const PREFIXES: [&str; 22] = [
    "Py",
    "_Py",
    "pymain_",
    "pyrun_",
    "pythread_",
    "run_eval_",
    "run_mod",
    "builtin_",
    "cfunction_",
    "method_",
    "function_code_",
    "call_function",
    "do_call_core",
    "object_vacall",
    "slot_",
    "type_call",
    "vectorcall_",
    "gen_send_",
    "gen_iternext",
    "thread_run",
    "t_bootstrap",
    "import_",
];

/// Whether the function `name` in `module` is plumbing.
pub fn is_plumbing(module: &Module, name: &str) -> bool {
    let Some(Ok(build)) = module.python.as_ref().map(|it| &it.build) else {
        return false;
    };
    if build.embedded {
        name.contains("+0x") || PREFIXES.iter().any(|it| name.starts_with(it))
    } else {
        !TELLING.contains(&name)
    }
}

/// How many of a stack's outermost frames do nothing but start the interpreter.
pub fn start_up<'a>(outermost: impl Iterator<Item = Option<&'a Mapping>>) -> usize {
    for (count, module) in outermost.map_while(|it| it?.module.as_ref()).enumerate() {
        let build = module.python.as_ref().and_then(|it| it.build.as_ref().ok());
        // The very first frame is the entry point, which may be in the interpreter's file too.
        if count > 0 && build.is_some_and(|it| !it.embedded) {
            return count;
        }
        if !is_launcher(&module.path) {
            break;
        }
    }
    0
}

fn is_launcher(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    (["libc.so", "libc-", "libpthread", "python"].iter()).any(|it| name.starts_with(it.as_bytes()))
}
