//! Calls into real MPIs, by two ranks.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use xprof_tests::{Finished, Mpi, Outcome, Report, Run, Skip, Suite, Test};

use crate::tally::{Tally, assert_exact, attach_gated, record_gated};

/// Four functions in each of two ranks.
const TALLIES: usize = 8;

pub fn add(suite: &mut Suite) {
    suite.on_each_mpi("are_exact_in_a_program", in_a_program);
    suite.on_each_mpi("are_exact_with_their_python_lines", with_python_lines);
    suite.on_one_mpi("are_exact_with_one_xprof_per_rank", per_rank);
    suite.on_one_mpi("are_exact_in_a_renamed_copy_whose_init_is_seen", renamed);
    suite.on_one_mpi("are_late_after_attach", after_attach);
    suite.on_one_mpi("count_once_under_a_preloaded_tool", under_a_tool);
    suite.on_one_mpi("may_be_left_by_an_exception", exception);
    suite.on_one_mpi("are_not_probed_unless_asked_for", not_asked_for);
    suite.test("from_inside_the_library_are_not_counted", from_inside);
    suite.test("are_counted_in_a_statically_linked_mpich", linked_in);
}

fn program(t: &Test, mpi: &Mpi) -> Result<PathBuf, Skip> {
    t.need_root()?;
    Ok(t.compile_with(mpi.compiler(), "mpi", &["calls/mpi.c"], &[]))
}

/// Records the launcher, and lets the ranks call `MPI_Init` once xprof has met them.
#[track_caller]
fn record_ranks(t: &Test, options: &[&str], job: &mut Command) -> Run {
    let is_known = |report: &Report, pid| report.processes.iter().any(|it| it.pid == pid);
    record_gated(t, &[&["--exact"], options].concat(), job, 2, is_known)
}

/// Checks the callers of the C workload's calls.
#[track_caller]
fn assert_callers(run: &Run, tally: &Tally) {
    let function = tally.function.as_str();
    let chains: &[&[&str]] = match function {
        "MPI_Send" => &[&["take_turns", "give"], &["stream", "give"]],
        "MPI_Recv" => &[&["take_turns", "take"], &["stream", "take"]],
        "MPI_Barrier" => &[&["main", "meet"]],
        _ => &[&["main", "add_up"]],
    };
    let stacks = tally.stacks(run);
    stacks.assert_all("it has its callers", |stack| {
        (chains.iter()).any(|chain| stack.has_in_order(chain))
    });
    stacks.assert_all("no name begins with PMPI_", |stack| {
        stack.names().all(|name| !name.starts_with("PMPI_"))
    });
}

fn in_a_program(t: &Test, mpi: &Mpi) -> Outcome {
    let mut job = mpi.launch(2);
    let run = record_ranks(t, &["--probes", "mpi"], job.arg(program(t, mpi)?));
    for tally in assert_exact(&run, TALLIES) {
        assert_callers(&run, &tally);
    }
    assert!(run.report().calls.iter().all(|call| call.api == "mpi"));
    let waiting = run.folded(&["--weight", "wall"]).with("take");
    waiting.assert_share(90.0, "samples name it so too", |it| it.has("MPI_Recv"));
    Ok(())
}

fn with_python_lines(t: &Test, mpi: &Mpi) -> Outcome {
    const SCRIPT: &str = "mpi_calls.py";
    t.need_root()?;
    let mut job = mpi.launch(2);
    let run = record_ranks(t, &[], job.arg(&mpi.python).arg(t.workload(SCRIPT)));
    for tally in assert_exact(&run, TALLIES) {
        let line = t.marked_line(SCRIPT, &tally.function);
        let stacks = tally.stacks(&run);
        stacks.assert_all("the line, then mpi4py, then the function", |stack| {
            let mut below = stack.names().skip_while(|&name| name != "exchange");
            stack.place("exchange").is_some_and(|place| place.1 == line)
                && below.any(|name| name.contains("mpi4py") || name.starts_with("MPI."))
        });
    }
    Ok(())
}

fn per_rank(t: &Test, mpi: &Mpi) -> Outcome {
    let program = program(t, mpi)?;
    fs::create_dir(t.path("ranks")).expect("make a folder");
    let mut job = mpi.launch(2);
    job.current_dir(t.dir()).arg(t.binary());
    job.args(["record", "--exact", "-o", "ranks/%p.xprof", "--"]);
    let job = Finished::of(job.arg(program)).succeeded();
    let files = fs::read_dir(t.path("ranks")).expect("list the folder");
    let reports: Vec<Report> = (files.flatten())
        .map(|file| t.recording(file.path()).report())
        .collect();
    assert_eq!(reports.len(), 2);
    let tallies = Tally::all(&job, TALLIES);
    for report in &reports {
        let own = (tallies.iter()).filter(|it| report.calls.iter().any(|call| call.pid == it.pid));
        assert_eq!(own.map(|it| it.assert_exact(report)).count(), TALLIES / 2);
    }
    Ok(())
}

fn renamed(t: &Test, mpi: &Mpi) -> Outcome {
    t.need_root()?;
    let copy = t.path("network.bin");
    fs::copy(&mpi.library, &copy).expect("copy the library");
    let loader = t.compile("late_mpi", &["calls/late_mpi.c"], &[])?;
    let shared = ["-shared", "-fPIC"];
    let program = t.compile_with(mpi.compiler(), "mpi.so", &["calls/mpi.c"], &shared);
    let mut job = mpi.launch(2);
    job.env("LD_LIBRARY_PATH", mpi.library.parent().unwrap());
    let run = t.record(&["--exact"], job.args([loader, copy, program]));
    assert_exact(&run, TALLIES);
    Ok(())
}

fn after_attach(t: &Test, mpi: &Mpi) -> Outcome {
    let mut job = mpi.launch(2);
    job.arg(program(t, mpi)?).arg("running");
    let run = attach_gated(t, &mut job, 2, "MPI_Barrier");
    let report = run.report();
    for tally in Tally::all(&run.job, TALLIES) {
        tally.assert_late(&report, "MPI_Barrier");
        if tally.function != "MPI_Barrier" {
            assert_callers(&run, &tally);
        }
    }
    Ok(())
}

fn under_a_tool(t: &Test, mpi: &Mpi) -> Outcome {
    let program = program(t, mpi)?;
    let shared = ["-shared", "-fPIC"];
    let tool = t.compile_with(mpi.compiler(), "tool.so", &["calls/mpi_tool.c"], &shared);
    let mut job = mpi.launch(2);
    job.arg("env").arg(format!("LD_PRELOAD={}", tool.display()));
    let run = record_ranks(t, &[], job.arg(program));
    // The tool's tallies come last and replace the program's: it also passes on the barriers
    // that MPICH makes for itself, which then come from outside the library.
    let all = Tally::all(&run.job, TALLIES + 4);
    let last: BTreeMap<_, _> = all.iter().map(|it| ((it.pid, &it.function), it)).collect();
    let report = run.report();
    for tally in last.values() {
        tally.assert_exact(&report);
    }
    Ok(())
}

fn exception(t: &Test, mpi: &Mpi) -> Outcome {
    t.need_root()?;
    let flags = ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", "-lstdc++"];
    let program = t.compile_with(mpi.compiler(), "throw", &["calls/mpi_throw.cpp"], &flags);
    let recording = t.recording("throw.xprof");
    let record = t.record_command(&recording, &["--exact"], &Command::new(program));
    let mut job = mpi.launch(1);
    job.arg(record.get_program()).args(record.get_args());
    let own = Finished::of(&mut job).succeeded().result();
    assert_eq!(own["caught"], 10);

    let report = recording.report();
    let call = report.call(own["pid"].as_u64().unwrap() as u32, "MPI_Send");
    assert!(own["count"] == call.count && call.count_exact, "{call:?}");
    // A call that never returned is not timed, and least of all up to the next one's return.
    assert_eq!(call.time_exact, Some(false), "{call:?}");
    let (seen, all) = (call.time_s.unwrap(), own["seconds"].as_f64().unwrap());
    // The time may then be estimated from samples, so it can exceed the calls' own by a few.
    assert!(
        seen < all + own["paused"].as_f64().unwrap() / 4.0,
        "{call:?} {own}"
    );
    Ok(())
}

fn not_asked_for(t: &Test, mpi: &Mpi) -> Outcome {
    let mut job = mpi.launch(2);
    let run = record_ranks(t, &["--probes", "cuda"], job.arg(program(t, mpi)?));
    assert!(Tally::all(&run.job, TALLIES).iter().all(|it| it.count > 0));
    let calls = run.report().calls;
    assert!(calls.is_empty(), "{calls:#?}");
    Ok(())
}

fn from_inside(t: &Test) -> Outcome {
    t.need_root()?;
    let flags = ["-DLIBRARY", "-shared", "-fPIC"];
    let library = t.compile("libnested.so", &["calls/nested.c"], &flags)?;
    let program = t.compile("nested", &["calls/nested.c"], &[library.to_str().unwrap()])?;
    assert_exact(&t.record(&["--exact"], &Command::new(program)), 2);
    Ok(())
}

fn linked_in(t: &Test) -> Outcome {
    t.need_root()?;
    let mut matrix = Mpi::matrix().into_iter();
    let mpi = matrix.find(|it| it.0 == "debian-mpich").unwrap().1?;
    let flags = [
        "-Wl,--as-needed",
        "-l:libmpich.a",
        "-l:libhwloc.so.15",
        "-l:libucp.so.0",
        "-l:libucs.so.0",
        "-lm",
    ];
    let program = t.compile_with(mpi.compiler(), "mpi", &["calls/mpi.c"], &flags);
    let options = ["--library", program.to_str().unwrap()];
    let run = record_ranks(t, &options, mpi.launch(2).arg(&program));
    assert_exact(&run, TALLIES);
    Ok(())
}
