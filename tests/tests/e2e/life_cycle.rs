//! Following a job through fork, exec, exit and namespaces, and nothing but the job.

use std::fs;
use std::process::Command;

use xprof_tests::{Finished, Job, Outcome, Python, Recording, Run, Skip, Suite, Test};
use xprof_tests::{descendants, program};

use crate::clock::{assert_cpu, assert_split, number, pid_of};

pub fn add(suite: &mut Suite) {
    suite.on_one_python("children_that_live_60_ms", short_children);
    suite.on_one_python("exec", |t, python| exec(t, python, "exec"));
    suite.on_one_python("exec_from_a_thread", |t, p| exec(t, p, "thread-exec"));
    suite.test("main_thread_exits_first::record", main_exits_recorded);
    suite.test("main_thread_exits_first::attach", main_exits_attached);
    suite.test("own_namespaces::record", namespaces_recorded);
    suite.test("own_namespaces::attach", namespaces_attached);
    suite.test("xprof_in_a_pid_namespace", xprof_in_a_namespace);
    suite.test("strangers_are_not_counted", strangers);
}

fn short_children(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let run = t.record(&[], python.command().arg(t.workload("short_children.py")));
    let (report, result) = (run.report(), run.job.result());
    let children = result["children"].as_array().expect("a list of pids");
    assert_eq!(report.processes.len(), children.len() + 1);

    let mut named = 0;
    for (index, pid) in children.iter().enumerate() {
        let process = report.process(number(pid) as u32);
        assert_eq!(process.ppid, Some(pid_of(&result)));
        assert_eq!(process.exit_code, Some(index as i32));
        let (cpu, own) = (
            run.folded(&["--pid", &pid.to_string()]),
            format!("child_{index}"),
        );
        let foreign = cpu.filter(|s| s.names().any(|n| n.starts_with("child_") && n != own));
        assert_eq!(foreign.total(), 0, "{own} has another's name:\n{foreign}");
        named += usize::from(cpu.stacks.iter().any(|s| s.has_chain(&[&own, "spin"])));
    }
    assert!(
        100 * named >= 95 * children.len(),
        "only {named} of {} children have their names",
        children.len()
    );
    Ok(())
}

/// Python becomes a C program, which becomes Python again.
fn exec(t: &Test, python: &Python, mode: &str) -> Outcome {
    t.need_root()?;
    let script = t.workload("exec_chain.py");
    let mut job = python.command();
    job.arg(&script).arg("first");
    job.arg(t.compile("life_cycle", &["life_cycle.c"], &[])?)
        .arg(mode);
    job.arg(&python.executable).arg(&script).arg("last");
    let run = t.record(&[], &job);

    let (cpu, stages) = (run.folded(&[]), run.job.results());
    assert_eq!(stages.len(), 3);
    for stage in &stages {
        assert_cpu(&cpu, stage);
    }
    cpu.with("before_exec")
        .assert_all("is whole, with no Python left", |stack| {
            !stack.is_truncated() && stack.names_in(".py").is_empty()
        });
    let report = run.report();
    assert_eq!(report.processes.len(), 1, "{:#?}", report.processes);
    let process = report.process(pid_of(&stages[0]));
    assert!(!process.command.contains("life_cycle"), "{process:?}");
    assert_eq!(process.python, Some(python.version()));
    assert_eq!(process.exit_code, Some(0));
    Ok(())
}

fn main_exits(t: &Test) -> Result<Command, Skip> {
    t.need_root()?;
    let mut job = Command::new(t.compile("life_cycle", &["life_cycle.c"], &[])?);
    job.arg("main-exits");
    Ok(job)
}

#[track_caller]
fn check_survivor(recording: &Recording, job: &Finished) {
    assert_eq!(job.status.code(), Some(7), "{job}");
    let cpu = recording.folded(&[]);
    assert_cpu(&cpu, &job.result());
    let surviving = cpu.with("survivor");
    surviving.assert_share(98.0, "reaches the root", |stack| !stack.is_truncated());
    let report = recording.report();
    assert!(report.complete);
    assert_eq!(report.process(pid_of(&job.result())).exit_code, Some(7));
}

fn main_exits_recorded(t: &Test) -> Outcome {
    let (job, recording) = (main_exits(t)?, t.recording("job.xprof"));
    let job = Finished::of(&mut t.record_command(&recording, &[], &job));
    check_survivor(&recording, &job);
    Ok(())
}

fn main_exits_attached(t: &Test) -> Outcome {
    let run = t.attach_at_gate(&mut main_exits(t)?);
    check_survivor(&run, &run.job);
    Ok(())
}

/// `split.py` as pid 1, on an interpreter at whose path the outside has another program.
fn contained(t: &Test) -> Result<Command, Skip> {
    t.need_root()?;
    fs::create_dir(t.path("bin")).expect("make the mount point");
    fs::copy("/bin/sh", t.path("bin/python")).expect("copy the decoy");
    let script = r#"mount -t tmpfs tmpfs "$0" && cp "$1" "$0/python" && exec "$0/python" "$2""#;
    let mut job = Command::new(program("unshare")?);
    job.args(["--pid", "--fork", "--mount-proc", "sh", "-c", script]);
    job.arg(t.path("bin")).arg(Python::debian()?.executable);
    job.arg(t.workload("split.py"));
    Ok(job)
}

/// Gives the interpreter's pid in the report.
#[track_caller]
fn check_contained(t: &Test, run: &Run) -> u32 {
    let (report, result) = (run.report(), run.job.result());
    assert_eq!(pid_of(&result), 1);
    let python = report.processes.iter().find(|p| p.python.is_some());
    let pid = python.expect("a Python process").pid;
    assert_ne!(pid, 1, "the pid is the namespace's");
    assert_split(t, &run.folded(&["--pid", &pid.to_string()]), &result);
    pid
}

fn namespaces_recorded(t: &Test) -> Outcome {
    check_contained(t, &t.record(&[], &contained(t)?));
    Ok(())
}

fn namespaces_attached(t: &Test) -> Outcome {
    let (job, gate) = t.start_at_gate(&mut contained(t)?);
    let python = descendants(job.pid())[0];
    let run = t.attach_and_finish(job, &gate, python);
    assert_eq!(check_contained(t, &run), python);
    Ok(())
}

/// As in a container: the kernel's ids are not those that xprof and the job see.
fn xprof_in_a_namespace(t: &Test) -> Outcome {
    t.need_root()?;
    let (mut job, recording) = (Python::debian()?.command(), t.recording("job.xprof"));
    let record = t.record_command(&recording, &[], job.arg(t.workload("split.py")));
    let mut unshare = Command::new(program("unshare")?);
    unshare.args(["--pid", "--fork", "--mount-proc"]);
    unshare.arg(record.get_program()).args(record.get_args());
    let result = Finished::of(&mut unshare).succeeded().result();
    let own = recording.folded(&["--pid", &pid_of(&result).to_string()]);
    assert_split(t, &own, &result);
    Ok(())
}

fn strangers(t: &Test) -> Outcome {
    t.need_root()?;
    let python = Python::debian()?;
    // The same interpreter, with the same parent, forking all the while.
    let code = "import job, os\n\
                def stranger(): job.spin(0.05)\n\
                print('started', flush=True)\n\
                while True: os.wait() if os.fork() else os._exit(stranger() or 0)";
    let mut stranger = python.command();
    let mut stranger = Job::spawn(stranger.current_dir(t.workload("")).args(["-c", code]));
    stranger.wait_for_line("started");

    let mut job = python.command();
    let recorded = t.record(&[], job.arg(t.workload("split.py")));
    let attached = t.attach_at_gate(&mut job);
    assert!(stranger.is_running());

    for run in [recorded, attached] {
        let pids: Vec<u32> = run.report().processes.iter().map(|p| p.pid).collect();
        assert_eq!(pids, [pid_of(&run.job.result())]);
        let wall = run.folded(&["--weight", "wall"]);
        wall.assert_all("is the job's", |stack| !stack.has("stranger"));
        assert_split(t, &run.folded(&[]), &run.job.result());
    }
    Ok(())
}
