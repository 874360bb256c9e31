//! The 60/30/10 program on every kind of interpreter.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use xprof_tests::{Finished, Outcome, Python, Run, Skip, Suite, Test, cache, program};

use crate::clock::{assert_seconds, assert_split, number, pid_of};

pub fn add(suite: &mut Suite) {
    suite.on_each_python("split_60_30_10", split);
    suite.on_one_python("split_in_short_turns", split_in_short_turns);
    suite.on_one_python("stripped_and_renamed", stripped_and_renamed);
    suite.on_one_python("deleted_before_it_starts", deleted_before_it_starts);
    suite.on_one_python("replaced_under_the_job", replaced_under_the_job);
    suite.on_one_python("embedded_shared", embedded_shared);
    suite.on_one_python("library_replaced_under_the_job", library_replaced);
    suite.test("embedded_static", |t| embedded_static(t, &[]));
    suite.test("embedded_static_stripped", |t| {
        embedded_static(t, &["-rdynamic", "-s"])
    });
    suite.test("unsupported_version_gets_native_frames", unsupported);
}

#[track_caller]
fn check(t: &Test, run: &Run, python: &Python) {
    let result = run.job.result();
    assert_split(t, &run.folded(&[]), &result);
    let report = run.report();
    let process = report.process(pid_of(&result));
    assert_eq!(process.python, Some(python.version()));
    assert_eq!(process.exit_code, Some(0));
    assert!(report.complete);
    assert_eq!(report.quality.lost, 0);
}

fn split(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let run = t.record(&[], python.command().arg(t.workload("split.py")));
    check(t, &run, python);

    let report = run.report();
    let process = report.process(pid_of(&run.job.result()));
    assert_eq!((report.schema, &*report.backend), (1, "ebpf"));
    assert_eq!((process.exit_code, &process.signal), (Some(0), &None));
    assert!(process.command.ends_with("split.py"), "{process:?}");
    assert!(report.findings.is_empty(), "{:?}", report.findings);
    assert_seconds(&run.folded(&[]), process.cpu_s.expect("known"), "cpu_s");
    assert!(run.report_text().contains("sixty"));

    let all_frames = run.folded(&["--all-frames"]).with("sixty");
    all_frames.assert_all("shows the interpreter with --all-frames", |stack| {
        stack.has_in_order(&["Py_RunMain", "<module>", "main", "sixty"])
            || stack.has_in_order(&["Py_BytesMain", "<module>", "main", "sixty"])
    });
    run.folded(&[])
        .assert_all("hides the interpreter", |stack| {
            !stack.has("_PyEval_EvalFrameDefault")
        });
    Ok(())
}

/// Even if the 8,000 samples were independent, 3 points would be over five standard deviations.
fn split_in_short_turns(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let mut job = python.command();
    job.arg(t.workload("split.py")).args(["4", "800"]);
    check(t, &t.record(&["--rate", "1999"], &job), python);
    Ok(())
}

/// Runs `split.py` with a program that has `python`'s interpreter in it, but lies elsewhere.
fn split_with(t: &Test, program: &Path, python: &Python) -> Command {
    let mut job = Command::new(program);
    job.env("PYTHONHOME", python.eval("sys.base_prefix"));
    job.env("PYTHONPATH", t.workload(""));
    job.arg(t.workload("split.py"));
    job
}

fn copy_of(t: &Test, python: &Python) -> PathBuf {
    let copy = t.path("trainer");
    fs::copy(&python.executable, &copy).expect("copy the interpreter");
    copy
}

fn stripped_and_renamed(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let copy = copy_of(t, python);
    Finished::of(Command::new(program("strip")?).arg(&copy)).succeeded();
    check(t, &t.record(&[], &split_with(t, &copy, python)), python);
    Ok(())
}

fn deleted_before_it_starts(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let mut job = Command::new("sh");
    job.env("PYTHONHOME", python.eval("sys.base_prefix"));
    job.args(["-c", r#"exec 3<"$0"; rm "$0"; exec /proc/self/fd/3 "$1""#]);
    job.arg(copy_of(t, python)).arg(t.workload("split.py"));
    check(t, &t.record(&[], &job), python);
    Ok(())
}

/// Starts `job`, puts another ELF file in the place of `file` as an upgrade would, and attaches.
fn attach_after_replacing(t: &Test, mut job: Command, file: &Path) -> Run {
    let (job, gate) = t.start_at_gate(&mut job);
    let pid = job.pid();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).expect("read the maps");
    assert!(maps.contains(&*file.to_string_lossy()), "{maps}");
    fs::remove_file(file).expect("delete the file");
    fs::copy("/bin/sh", file).expect("put another in its place");
    t.attach_and_finish(job, &gate, pid)
}

fn replaced_under_the_job(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let copy = copy_of(t, python);
    let run = attach_after_replacing(t, split_with(t, &copy, python), &copy);
    check(t, &run, python);
    Ok(())
}

/// Builds `embed.c` against a copy of the shared libpython. Gives the program and that copy.
fn embed_shared(t: &Test, python: &Python) -> Result<(PathBuf, PathBuf), Skip> {
    let variable = |name: &str| python.eval(&format!("sysconfig.get_config_var('{name}')"));
    let name = format!("libpython{}.so.1.0", variable("LDVERSION"));
    let library = t.path(&name);
    fs::copy(Path::new(&variable("LIBDIR")).join(&name), &library)
        .map_err(|error| Skip::new(format!("{} has no {name}: {error}", python.name)))?;
    let flags = [
        &format!("-I{}", python.include().display()),
        &*library.to_string_lossy(),
        &format!("-Wl,-rpath,{}", t.dir().display()),
    ];
    Ok((t.compile("host", &["embed.c"], &flags)?, library))
}

#[track_caller]
fn assert_called_by_host(run: &Run) {
    let stacks = run.folded(&[]).with("sixty");
    stacks.assert_all("has the host's frames above Python's", |stack| {
        stack.has_in_order(&["main", "run_script", "<module>", "main", "sixty"])
    });
}

fn embedded_shared(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let (host, _) = embed_shared(t, python)?;
    let run = t.record(&[], &split_with(t, &host, python));
    check(t, &run, python);
    assert_called_by_host(&run);
    Ok(())
}

fn library_replaced(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let (host, library) = embed_shared(t, python)?;
    let run = attach_after_replacing(t, split_with(t, &host, python), &library);
    check(t, &run, python);
    assert_called_by_host(&run);
    Ok(())
}

/// Without `-rdynamic` Python's symbols are only in `.symtab`; with `-s`, only in `.dynsym`.
fn embedded_static(t: &Test, linking: &[&str]) -> Outcome {
    t.need_root()?;
    let python = Python::debian()?;
    let archive = python.eval("'{LIBPL}/{LIBRARY}'.format(**sysconfig.get_config_vars())");
    if !Path::new(&archive).exists() {
        return Err(Skip::new(format!("no {archive}: install python3-dev")));
    }
    let include = format!("-I{}", python.include().display());
    let flags = [&include, &archive, "-no-pie", "-lexpat", "-lz", "-lm"];
    let host = t.compile("host", &["embed.c"], &[&flags, linking].concat())?;
    let run = t.record(&[], &split_with(t, &host, &python));
    check(t, &run, &python);
    if !linking.contains(&"-s") {
        assert_called_by_host(&run);
    }
    Ok(())
}

fn unsupported(t: &Test) -> Outcome {
    t.need_root()?;
    let python = Python::conda(cache::OLD_PYTHON)?;
    let run = t.record(&[], python.command().arg(t.workload("split.py")));
    let notes = run.report().json["notes"].to_string();
    assert!(notes.contains(cache::OLD_PYTHON), "notes: {notes}");
    assert!(run.report_text().contains(cache::OLD_PYTHON));

    let cpu = run.folded(&[]);
    cpu.assert_all("has no Python frame", |s| s.names_in(".py").is_empty());
    cpu.assert_share(90.0, "shows the interpreter's own frames", |stack| {
        !stack.is_truncated() && stack.has("_PyEval_EvalFrameDefault")
    });
    let result = run.job.result();
    let own = ["sixty", "thirty", "ten"].map(|function| number(&result["cpu"][function]));
    assert!(cpu.seconds() > 0.9 * own.iter().sum::<f64>(), "{cpu}");
    Ok(())
}
