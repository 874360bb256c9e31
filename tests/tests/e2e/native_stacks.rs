//! Programs with no Python and no frame pointers.

use std::path::Path;
use std::process::Command;

use xprof_tests::{Finished, Folded, Outcome, Run, Skip, Stack, Suite, Test, program};

use crate::clock::{assert_cpu, assert_seconds, number};

pub fn add(suite: &mut Suite) {
    suite.test("symbols", |t| symbols(t, &[]));
    suite.test("symbols_at_a_fixed_address", |t| symbols(t, &["-no-pie"]));
    suite.test("symbols_linked_statically", |t| symbols(t, &["-static"]));
    suite.test("stripped_frames_are_offsets", stripped);
    suite.test("lines_from_the_file", |t| lines_from_the_file(t, "-g"));
    suite.test("lines_from_compressed_data", |t| {
        lines_from_the_file(t, "-gz")
    });
    suite.test("lines_from_a_debuglink", lines_from_a_debuglink);
    suite.test("signal_handler", signal_handler);
    suite.test("signal_handler_on_its_own_stack", handler_on_own_stack);
    suite.test("vdso", vdso);
    suite.test("realigned_frame", realigned);
    suite.test("too_deep_is_marked", too_deep);
    for caller in ["direct", "indirect"] {
        for decoy in ["direct", "indirect"] {
            let name = format!("no_unwind_data::{caller}_caller_{decoy}_decoy");
            suite.test(&name, move |t| no_unwind_data(t, caller, decoy));
        }
    }
}

/// The stack's frame of a C++ function, whose name may go on with its parameters.
fn frame_of<'a>(stack: &'a Stack, function: &str) -> Option<&'a str> {
    stack.names().find(|name| {
        (name.strip_prefix(function)).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    })
}

const SOLVE: &str = "solver::solve";
const SWEEP: &str = "solver::Grid<double>::sweep";

#[track_caller]
fn check_solver(run: &Run) {
    let (cpu, result) = (run.folded(&[]), run.job.result());
    let sweeping = cpu.filter(|stack| frame_of(stack, SWEEP).is_some());
    let assembling = cpu.filter(|stack| frame_of(stack, "solver::assemble").is_some());
    assert_seconds(&sweeping, number(&result["solve"]), SWEEP);
    assert_seconds(&assembling, number(&result["assemble"]), "assemble");
    sweeping.assert_all("is called by solve, from main", |stack| {
        let (solve, sweep) = (frame_of(stack, SOLVE), frame_of(stack, SWEEP));
        stack.frames[0] == "_start"
            && (solve.zip(sweep))
                .is_some_and(|(solve, sweep)| stack.has_chain(&["main", solve, sweep]))
    });
    assembling.assert_all("reaches the root of its thread", |stack| {
        !stack.is_truncated() && !stack.has("main")
    });
    let report = run.report();
    assert_eq!(report.processes.len(), 1);
    assert_eq!(report.processes[0].python, None);
}

fn symbols(t: &Test, flags: &[&str]) -> Outcome {
    t.need_root()?;
    let solver = t.compile("solver", &["solver.cpp"], flags)?;
    check_solver(&t.record(&[], &Command::new(solver)));
    Ok(())
}

fn stripped(t: &Test) -> Outcome {
    t.need_root()?;
    let solver = t.compile("solver", &["solver.cpp"], &[])?;
    let mut nm = Command::new(program("nm")?);
    let symbols = Finished::of(nm.args(["--demangle", "--print-size"]).arg(&solver)).succeeded();
    let sweep = symbols.stdout.lines().find(|line| line.contains(SWEEP));
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let fields: Vec<u64> = sweep.expect("a symbol").split(' ').map_while(hex).collect();
    let sweep = fields[0]..fields[0] + fields[1];
    Finished::of(Command::new(program("strip")?).arg(&solver)).succeeded();

    let run = t.record(&[], &Command::new(solver));
    let sweeping = run.folded(&[]).filter(|stack| {
        let mut offsets = stack
            .names()
            .filter_map(|n| hex(n.strip_prefix("solver+0x")?));
        !stack.is_truncated() && offsets.any(|offset| sweep.contains(&offset))
    });
    assert_seconds(&sweeping, number(&run.job.result()["solve"]), SWEEP);
    Ok(())
}

#[track_caller]
fn check_lines(t: &Test, solver: &Path) {
    let run = t.record(&[], &Command::new(solver));
    // The recording must hold all that is shown.
    std::fs::remove_file(solver).expect("delete the program");
    check_solver(&run);
    let plain = run.folded(&[]);
    plain.assert_all("has no lines unless asked", |s| s.names_in("").is_empty());

    let place = |file: &str, mark: &str| format!("/{file}:{})", t.marked_line(file, mark));
    let expected = [
        ("main", place("solver.cpp", "main")),
        ("solve", place("solver.cpp", "solve")),
        ("sweep", place("solver.cpp", "sweep")),
        ("relax", place("solver.cpp", "relax")),
        ("spin", place("job.h", "spin")),
    ];
    let sweeping = (run.folded(&["--lines"])).filter(|stack| frame_of(stack, SWEEP).is_some());
    sweeping.assert_share(90.0, "has lines and inlined callers", |stack| {
        let innermost = stack.frames.iter().rev().zip(expected.iter().rev());
        innermost.into_iter().all(|(frame, (function, place))| {
            let name = frame.split('(').next().unwrap_or(frame);
            name.trim_end().ends_with(function) && frame.ends_with(place)
        })
    });
}

fn lines_from_the_file(t: &Test, flag: &str) -> Outcome {
    t.need_root()?;
    check_lines(t, &t.compile("solver", &["solver.cpp"], &["-g", flag])?);
    Ok(())
}

fn lines_from_a_debuglink(t: &Test) -> Outcome {
    t.need_root()?;
    let solver = t.compile("solver", &["solver.cpp"], &["-g"])?;
    for arguments in [
        ["--only-keep-debug", "solver", "solver.debug"],
        ["--strip-all", "--add-gnu-debuglink=solver.debug", "solver"],
    ] {
        let mut objcopy = Command::new(program("objcopy")?);
        Finished::of(objcopy.current_dir(t.dir()).args(arguments)).succeeded();
    }
    check_lines(t, &solver);
    Ok(())
}

/// Records a mode of `odd_stacks.c`, and checks its CPU time.
fn odd_stack(t: &Test, mode: &str) -> Result<(Run, Folded), Skip> {
    t.need_root()?;
    let program = t.compile("odd_stacks", &["odd_stacks.c"], &[])?;
    let run = t.record(&["--rate", "499"], Command::new(program).arg(mode));
    let cpu = run.folded(&[]);
    assert_cpu(&cpu, &run.job.result());
    Ok((run, cpu))
}

const INTO_HANDLER: [&str; 5] = ["_start", "main", "await_signal", "interrupted", "handler"];

fn signal_handler(t: &Test) -> Outcome {
    let (_, cpu) = odd_stack(t, "handler")?;
    let handling = cpu.with("handler");
    handling.assert_all("goes on past the signal", |s| s.has_in_order(&INTO_HANDLER));
    Ok(())
}

fn handler_on_own_stack(t: &Test) -> Outcome {
    let (_, cpu) = odd_stack(t, "altstack")?;
    cpu.with("handler")
        .assert_all("is whole or marked", |stack| {
            stack.has_in_order(&INTO_HANDLER) || stack.is_truncated() && !stack.has("main")
        });
    Ok(())
}

fn vdso(t: &Test) -> Outcome {
    let (_, cpu) = odd_stack(t, "vdso")?;
    cpu.assert_share(95.0, "reaches the root", |stack| {
        stack.frames[0] == "_start" && stack.has_chain(&["main", "read_clock"])
    });
    cpu.assert_share(25.0, "is below the C library, in the vdso", |stack| {
        let below = stack.names().skip_while(|name| *name != "read_clock");
        below.count() >= 3 && (stack.leaf().contains("vdso") || stack.leaf().contains("clock_get"))
    });
    Ok(())
}

fn realigned(t: &Test) -> Outcome {
    let (run, cpu) = odd_stack(t, "realigned")?;
    cpu.with("leaf").assert_all("reaches the root", |stack| {
        stack.frames[0] == "_start" && stack.has_chain(&["main", "realigned", "leaf"])
    });
    // Only the few samples of start-up and exit may have needed a scan.
    let quality = run.report().quality;
    assert!(quality.scanned < quality.samples / 20, "{quality:?}");
    Ok(())
}

fn too_deep(t: &Test) -> Outcome {
    let (run, cpu) = odd_stack(t, "deep")?;
    let innermost = [&["descend"; 50][..], &["leaf"]].concat();
    cpu.with("leaf")
        .assert_all("is marked, and keeps its leaf", |stack| {
            stack.is_truncated() && stack.has_chain(&innermost) && !stack.has("main")
        });
    let quality = run.report().quality;
    assert!(quality.truncated >= 250, "{quality:?}");
    Ok(())
}

fn no_unwind_data(t: &Test, caller: &str, decoy: &str) -> Outcome {
    const RATE: f64 = 997.0;
    t.need_root()?;
    let program = t.compile("kernels", &["no_unwind.c", "no_unwind.S"], &[])?;
    let mut job = Command::new(program);
    let run = t.record(&["--rate", &RATE.to_string()], job.args([caller, decoy]));
    let result = run.job.result();
    assert_eq!(result["with_stale"], result["calls"], "the decoy failed");

    let cpu = run.folded(&[]);
    cpu.assert_share(90.0, "is in a kernel", |s| s.leaf().ends_with("_kernel"));
    let kernels = cpu.filter(|stack| stack.leaf().ends_with("_kernel"));
    let has_its_caller = |stack: &Stack| {
        let side = stack.leaf().trim_end_matches("_kernel");
        stack.has_chain(&["main", &format!("{caller}_{side}"), stack.leaf()])
    };
    kernels.assert_share(99.0, "names no wrong caller", |stack| {
        has_its_caller(stack) || stack.is_truncated() && stack.frames.len() == 2
    });
    // Two indirect calls cannot be told apart by their targets, so giving up is right there.
    if (caller, decoy) != ("indirect", "indirect") {
        kernels.assert_share(97.0, "names its caller", has_its_caller);
    }
    let (quality, found) = (run.report().quality, kernels.filter(has_its_caller));
    assert!(
        quality.scanned as f64 >= 0.9 * RATE * found.seconds(),
        "not marked as scanned: {quality:?}\n{found}"
    );
    Ok(())
}
