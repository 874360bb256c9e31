//! Calls into NVIDIA's real libcuda and libcupti. Without a GPU they return errors.

use std::fs;
use std::path::Path;
use std::process::Command;

use xprof_tests::{Job, Nvidia, Outcome, Python, Report, Run, Skip, Suite, Test};

use crate::tally::{Tally, assert_exact, attach_gated, has_called, record_gated};

const SCRIPT: &str = "cuda_calls.py";

pub fn add(suite: &mut Suite) {
    suite.test("are_exact_in_the_threads_of_a_program", in_threads);
    suite.on_each_python("are_exact_with_their_python_lines", with_python_lines);
    suite.on_one_python("are_exact_in_a_library_on_the_path", on_the_path);
    suite.on_one_python("of_cupti_are_exact", of_cupti);
    suite.on_one_python("are_late_after_dlopen_of_a_renamed_copy", after_dlopen);
    suite.test("are_late_in_a_forked_child_alone", after_fork);
    suite.on_one_python("have_python_lines_in_a_forked_child", after_python_fork);
    suite.on_one_python("are_late_after_attach", after_attach);
    suite.test("are_inexact_once_the_main_thread_has_ended", orphans);
    suite.test("of_a_stranger_are_not_counted", stranger);
    suite.test("are_not_probed_unless_asked_for", not_asked_for);
}

fn text(path: &Path) -> &str {
    path.to_str().expect("the path is text")
}

fn program(t: &Test) -> Result<Command, Skip> {
    linked(t, "calls/cuda.c")
}

/// A C workload that needs libcuda.
fn linked(t: &Test, source: &str) -> Result<Command, Skip> {
    t.need_root()?;
    let nvidia = Nvidia::find()?;
    let rpath = format!("-Wl,-rpath,{}", text(nvidia.libcuda.parent().unwrap()));
    let flags = ["-I", text(&nvidia.include), text(&nvidia.libcuda), &rpath];
    Ok(Command::new(t.compile("cuda", &[source], &flags)?))
}

fn script(t: &Test, python: &Python, libcuda: &Path) -> Result<Command, Skip> {
    t.need_root()?;
    let mut command = python.command();
    command.arg(t.workload(SCRIPT)).arg(libcuda);
    Ok(command)
}

fn is_probed(report: &Report, pid: u32) -> bool {
    has_called(report, pid, "cuInit")
}

/// Checks how many of the tally's calls come from the marked line of `function`, through ctypes.
#[track_caller]
fn assert_line(t: &Test, run: &Run, tally: &Tally, function: &str, mark: &str, count: u64) {
    let stacks = tally.stacks(run).with(function);
    assert_eq!(stacks.total(), count, "{stacks}");
    let line = t.marked_line(SCRIPT, mark);
    stacks.assert_all("the line, then libffi, then the function", |stack| {
        let place = stack.place(function);
        place.is_some_and(|place| place.0.ends_with(SCRIPT) && place.1 == line)
            && stack.has_in_order(&[function, "ffi_call", &tally.function])
    });
}

#[track_caller]
fn assert_launch_lines(t: &Test, run: &Run, launches: &Tally) {
    assert_line(t, run, launches, "forward", "forward", 30);
    assert_line(t, run, launches, "backward", "backward", 20);
}

/// Checks a run of the script whose probes were set while it stood at its gate.
#[track_caller]
fn assert_late_script(t: &Test, run: &Run) {
    let (tallies, report) = (Tally::all(&run.job, 2), run.report());
    for tally in &tallies {
        tally.assert_late(&report, "cuInit");
    }
    assert_launch_lines(t, run, &tallies[1]);
}

fn in_threads(t: &Test) -> Outcome {
    let run = t.record(&["--exact"], &program(t)?);
    let tallies = assert_exact(&run, 2);
    assert!(run.report().calls.iter().all(|call| call.api == "cuda"));
    let inits = tallies[0].stacks(&run);
    inits.assert_all("from main", |it| {
        it.has_chain(&["main", "initialize", "cuInit"])
    });
    let launches = tallies[1].stacks(&run);
    for (caller, thirds) in [("launch", 2), ("launch_on_own_stream", 1)] {
        let own = launches.filter(|it| it.has_chain(&["worker", caller, "cuLaunchKernel"]));
        assert_eq!(own.total(), tallies[1].count / 3 * thirds, "{launches}");
    }
    Ok(())
}

fn with_python_lines(t: &Test, python: &Python) -> Outcome {
    let libcuda = Nvidia::find()?.libcuda;
    let options = ["--exact", "--library", text(&libcuda)];
    let run = t.record(&options, &script(t, python, &libcuda)?);
    let tallies = assert_exact(&run, 2);
    assert_line(t, &run, &tallies[0], "initialize", "init", tallies[0].count);
    assert_launch_lines(t, &run, &tallies[1]);
    Ok(())
}

fn on_the_path(t: &Test, python: &Python) -> Outcome {
    let libcuda = Nvidia::find()?.libcuda;
    let mut job = script(t, python, Path::new("libcuda.so.1"))?;
    job.env("LD_LIBRARY_PATH", libcuda.parent().unwrap());
    assert_exact(&t.record(&["--exact"], &job), 2);
    Ok(())
}

fn of_cupti(t: &Test, python: &Python) -> Outcome {
    let nvidia = Nvidia::find()?;
    let mut job = script(t, python, &nvidia.libcuda)?;
    let library = text(&nvidia.libcupti);
    let options = ["--exact", "--probes", "cupti", "--library", library];
    let run = t.record(&options, job.arg(library));
    let flushes = &assert_exact(&run, 1)[0];
    assert_eq!(run.report().calls[0].api, "cupti");
    assert_line(t, &run, flushes, "flush", "flush", flushes.count);
    Ok(())
}

fn after_dlopen(t: &Test, python: &Python) -> Outcome {
    let copy = t.path("driver.bin");
    fs::copy(Nvidia::find()?.libcuda, &copy).expect("copy the library");
    let mut job = script(t, python, &copy)?;
    assert_late_script(t, &record_gated(t, &["--exact"], &mut job, 1, is_probed));
    Ok(())
}

fn after_fork(t: &Test) -> Outcome {
    let run = record_gated(t, &["--exact"], program(t)?.arg("fork"), 1, is_probed);
    let (tallies, report) = (Tally::all(&run.job, 4), run.report());
    let (child, parent) = tallies.split_at(2);
    for (child, parent) in child.iter().zip(parent) {
        child.assert_late(&report, "cuInit");
        parent.assert_exact(&report);
    }
    let launches = child[1].stacks(&run);
    launches.assert_all("from a worker", |stack| stack.has("worker"));
    Ok(())
}

fn orphans(t: &Test) -> Outcome {
    let report = t
        .record(&["--exact"], &linked(t, "calls/orphans.c")?)
        .report();
    let call = report.call(report.processes[0].pid, "cuInit");
    assert!(
        (1..=2).contains(&call.count) && !call.count_exact,
        "{:#}",
        report.json
    );
    Ok(())
}

fn after_python_fork(t: &Test, python: &Python) -> Outcome {
    let libcuda = Nvidia::find()?.libcuda;
    let mut job = script(t, python, &libcuda)?;
    let options = ["--exact", "--library", text(&libcuda)];
    assert_late_script(t, &record_gated(t, &options, job.arg("fork"), 1, is_probed));
    Ok(())
}

fn after_attach(t: &Test, python: &Python) -> Outcome {
    let mut job = script(t, python, &Nvidia::find()?.libcuda)?;
    assert_late_script(t, &attach_gated(t, &mut job, 1, "cuInit"));
    Ok(())
}

/// Whether the process has ever hit a probe that the kernel had to single-step.
fn has_trapped(pid: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).expect("read the mappings");
    maps.contains("[uprobes]")
}

fn stranger(t: &Test) -> Outcome {
    let mut job = program(t)?;
    let mut other = Command::new(job.get_program());
    let gate = t.gate(&mut other);
    let other = Job::spawn(&mut other);
    gate.wait_for(1);

    let ready = |report: &Report, pid| is_probed(report, pid) && has_trapped(pid);
    assert_exact(&record_gated(t, &["--exact"], &mut job, 1, ready), 2);
    assert!(!has_trapped(other.pid()));
    gate.open();
    other.wait().succeeded();
    Ok(())
}

fn not_asked_for(t: &Test) -> Outcome {
    let mut job = program(t)?;
    for probes in ["none", "mpi"] {
        let untouched = |_: &Report, pid| {
            assert!(!has_trapped(pid), "--probes {probes}");
            true
        };
        let run = record_gated(t, &["--exact", "--probes", probes], &mut job, 1, untouched);
        assert!(Tally::all(&run.job, 2).iter().all(|it| it.count > 0));
        let calls = run.report().calls;
        assert!(calls.is_empty(), "--probes {probes}: {calls:#?}");
    }
    Ok(())
}
