//! Neither the job nor its launcher can tell that `record` stands between them.

use std::fs;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use xprof_tests::{Finished, Job, Outcome, Python, Suite, Test, descendants, is_alive, wait_until};

use crate::processes::{kill, name_of, shell, state_of, wrapped};

pub fn add(suite: &mut Suite) {
    suite.test("the_job_inherits_the_same_state", same_state);
    suite.test("input_and_output_are_the_jobs_alone", input_and_output);
    suite.test("a_pipe_closes_when_the_job_closes_it", pipe_closes);
    suite.test("ends_with_the_jobs_code_or_signal", ends_as_the_job);
    suite.test("a_broken_stderr_changes_nothing", broken_stderr);
    suite.test("a_script_without_interpreter_runs_in_sh", plain_script);
    suite.test("each_signal_arrives_once", |t| signals_once(t, &[]));
    suite.test("each_signal_arrives_once_in_a_group_of_its_own", |t| {
        signals_once(t, &["--own-group"])
    });
    suite.test("a_signal_to_the_parent_reaches_the_launcher", to_parent);
    suite.test("stops_and_continues_with_the_job", stops_with_the_job);
    suite.test("the_job_outlasts_the_duration", outlasts_the_duration);
    suite.test("outputs_are_named_apart", outputs_are_named_apart);
    suite.test("warns_of_a_command_that_uses_a_daemon", warns_of_a_daemon);
    suite.test("leaves_no_process_behind", leaves_no_process);
}

fn same_state(t: &Test) -> Outcome {
    t.need_root()?;
    t.compile("state", &["state.c"], &[])?;
    let python = Python::debian()?;
    let state = |closed: &str, wrapper: &[&str]| {
        let mut launcher = python.command();
        launcher.arg(t.workload("odd_launcher.py")).arg(closed);
        launcher
            .args(wrapper)
            .args(["state", "out", "", "-o", "a b"]);
        launcher.current_dir(t.dir()).env("PATH", t.dir());
        Finished::of(&mut launcher).succeeded();
        let state = fs::read_to_string(t.path("out")).expect("read the state");
        fs::remove_file(t.path("out")).expect("remove the state");
        state
    };
    let xprof = t.binary().display().to_string();
    for closed in ["", "0", "012"] {
        let bare = state(closed, &[]);
        assert!(bare.contains("fd 900 "), "{bare}");
        assert_eq!(bare.contains("fd 0 "), closed.is_empty(), "{bare}");
        assert_eq!(state(closed, &[&xprof, "record", "--"]), bare);
    }
    Ok(())
}

fn input_and_output(t: &Test) -> Outcome {
    t.need_root()?;
    let mut job = Job::spawn(&mut wrapped(t, &["-q"], &shell("cat; echo own >&2")));
    job.stdin().write_all(b"one\ntwo").expect("feed the job");
    let done = job.wait().succeeded();
    assert_eq!((&*done.stdout, &*done.stderr), ("one\ntwo", "own\n"));

    let run = t.record(&["--verbose"], &shell("echo own"));
    let next = format!("xprof report {}\n", run.path.display());
    assert_eq!(run.job.stdout, "own\n");
    assert!(run.job.stderr.contains(&next), "{}", run.job);
    assert!(run.job.stderr.contains("ebpf back end"), "{}", run.job);
    assert!(!run.job.stderr.contains(['\x1b', '\r']), "{}", run.job);
    Ok(())
}

fn pipe_closes(t: &Test) -> Outcome {
    t.need_root()?;
    // The job closes both ends' copies and then waits for input, so `cat` must end before it does.
    let record = format!("{} record --", t.binary().display());
    let script = format!("{record} sh -c 'exec >&- 5>&-; read _' 5>&1 | {{ cat; echo closed; }}");
    let mut job = Job::spawn(shell(&script).current_dir(t.dir()));
    job.wait_for_line("closed");
    assert!(job.is_running());
    job.wait().succeeded();
    Ok(())
}

fn ends_as_the_job(t: &Test) -> Outcome {
    t.need_root()?;
    for code in [0, 1, 125, 139, 255] {
        let done = Finished::of(&mut wrapped(t, &[], &shell(&format!("exit {code}"))));
        assert_eq!(done.status.code(), Some(code), "{done}");
    }
    let signals = [libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGINT];
    for signal in signals.into_iter().chain([libc::SIGRTMIN() + 2]) {
        let recording = t.recording(t.fresh_path("xprof"));
        let job = shell(&format!("ulimit -c 0; kill -{signal} $$"));
        let record = t.record_command(&recording, &[], &job);
        let mut with_cores = shell("ulimit -c $(ulimit -Hc); exec \"$0\" \"$@\"");
        with_cores.arg(t.binary()).args(record.get_args());
        let done = Finished::of(with_cores.current_dir(t.dir()));
        assert_eq!(done.status.signal(), Some(signal), "{done}");
        assert!(!done.status.core_dumped(), "{done}");
        assert!(recording.report().complete);
    }
    Ok(())
}

fn broken_stderr(t: &Test) -> Outcome {
    t.need_root()?;
    let (reader, writer) = io::pipe().expect("make a pipe");
    drop(reader);
    // The log is written while the job runs, and the SIGPIPE that it raises is not the job's.
    let mut record = wrapped(t, &["--verbose", "-d", "0.1"], &shell("sleep 1; exit 3"));
    let status = record.stderr(writer).status().expect("run xprof");
    assert_eq!(status.code(), Some(3));
    Ok(())
}

fn plain_script(t: &Test) -> Outcome {
    t.need_root()?;
    let mut write = shell("echo 'echo ran $1' > script; chmod +x script");
    Finished::of(write.current_dir(t.dir())).succeeded();
    let run = t.record(&[], Command::new("./script").arg("well"));
    assert_eq!(run.job.stdout, "ran well\n");
    Ok(())
}

fn signals_once(t: &Test, options: &[&str]) -> Outcome {
    t.need_root()?;
    let mut listener = Python::debian()?.command();
    listener.arg(t.workload("signals.py")).args(options);
    let mut job = Job::spawn(wrapped(t, &[], &listener).process_group(0));
    job.wait_for_line("pid ");
    let supervisor = job.pid() as i32;

    // The supervisor takes signals in order, so a copy would come before this one.
    let fence = libc::SIGRTMAX() - 1;
    let mut expected = Vec::new();
    let signals = [
        libc::SIGINT,
        libc::SIGTERM,
        libc::SIGHUP,
        libc::SIGUSR1,
        libc::SIGCHLD,
        libc::SIGTSTP,
        libc::SIGCONT,
        libc::SIGRTMIN(),
    ];
    for signal in signals {
        for receiver in [supervisor, -supervisor, -supervisor, supervisor] {
            for (receiver, signal) in [(receiver, signal), (supervisor, fence)] {
                kill(receiver, signal);
                expected.push(format!("got {signal}"));
                wait_until("the signal to arrive", || {
                    job.stdout().lines().count() > expected.len()
                });
            }
        }
    }
    kill(supervisor, libc::SIGRTMAX());
    let done = job.wait().succeeded();
    assert_eq!(done.stdout.lines().skip(1).collect::<Vec<_>>(), expected);
    Ok(())
}

fn to_parent(t: &Test) -> Outcome {
    t.need_root()?;
    let job = "sh -c 'kill -USR1 $PPID; read _; echo unharmed'";
    let script = format!(
        "trap 'echo told' USR1; exec 3<&0; {} record -- {job} <&3 & wait; wait",
        t.binary().display()
    );
    let mut launcher = Job::spawn(shell(&script).current_dir(t.dir()));
    launcher.wait_for_line("told");
    assert_eq!(launcher.wait().stdout, "told\nunharmed\n");
    Ok(())
}

fn stops_with_the_job(t: &Test) -> Outcome {
    t.need_root()?;
    let waiter = shell("echo pid $$; read _; exit 4");
    let mut record = Job::spawn(wrapped(t, &[], &waiter).process_group(0));
    let job: u32 = record.wait_for_line("pid ").parse().expect("a pid");
    let both = [job, record.pid()];
    let [job, supervisor] = both.map(|pid| pid as i32);
    for (stopped, signal, continued) in [
        (-supervisor, libc::SIGTSTP, -supervisor),
        (supervisor, libc::SIGTSTP, supervisor),
        (job, libc::SIGSTOP, job),
        (job, libc::SIGTSTP, job),
        (job, libc::SIGSTOP, supervisor),
        (-supervisor, libc::SIGSTOP, -supervisor),
    ] {
        kill(stopped, signal);
        wait_until("both to stop", || both.map(state_of) == ['T'; 2]);
        kill(continued, libc::SIGCONT);
        wait_until("both to go on", || both.map(state_of) == ['S'; 2]);
    }
    kill(job, libc::SIGSTOP);
    wait_until("both to stop", || both.map(state_of) == ['T'; 2]);
    kill(job, libc::SIGKILL);
    assert_eq!(record.wait().status.signal(), Some(libc::SIGKILL));
    Ok(())
}

fn outlasts_the_duration(t: &Test) -> Outcome {
    t.need_root()?;
    let recording = t.recording("short.xprof");
    let mut spinner = Python::debian()?.command();
    spinner.arg(t.workload("spin_until_eof.py"));
    let mut job = Job::spawn(&mut t.record_command(&recording, &["-d", "0.5"], &spinner));
    wait_until("the summary", || job.stderr().contains("xprof report"));
    let report = recording.report();
    assert!(report.complete && report.duration_s >= 0.5, "{report:?}");
    assert!(job.is_running() && !job.stdout().contains("finished"));
    assert_eq!(job.wait().status.code(), Some(7));
    assert_eq!(recording.report().json, report.json);
    Ok(())
}

fn outputs_are_named_apart(t: &Test) -> Outcome {
    t.need_root()?;
    let ranks = |options: &[&str]| {
        let jobs = ["0", "1"].map(|rank| {
            let mut record = t.xprof();
            record.arg("record").args(options).args(["--", "true"]);
            Job::spawn(record.env("PMI_RANK", rank).env("SLURM_JOB_ID", "77"))
        });
        for job in jobs {
            job.wait().succeeded();
        }
    };
    ranks(&[]);
    ranks(&["-o", "%j-%r%%.xprof"]);
    let names = crate::processes::names_in(t.dir());
    assert_eq!(names.len(), 4, "{names:?}");
    assert_eq!(names[..2], ["77-0%.xprof", "77-1%.xprof"]);
    for name in &names[2..] {
        assert!(name.starts_with("xprof-") && name.ends_with(".xprof"));
        assert!(t.recording(name).report().complete);
    }
    Ok(())
}

fn warns_of_a_daemon(t: &Test) -> Outcome {
    t.need_root()?;
    std::os::unix::fs::symlink("/bin/sh", t.path("srun")).expect("make a stand-in");
    let run = t.record(&["-q"], Command::new("./srun").args(["-c", ":"]));
    let right_form = "srun [OPTIONS] xprof record --";
    assert!(run.job.stderr.contains(right_form), "{}", run.job);
    Ok(())
}

fn leaves_no_process(t: &Test) -> Outcome {
    t.need_root()?;
    let mut job = Job::spawn(&mut wrapped(t, &[], &shell("echo ready; read _; true")));
    job.wait_for_line("ready");
    let all = descendants(std::process::id());
    let mut names: Vec<String> = all.iter().copied().map(name_of).collect();
    names.sort();
    assert_eq!(names, ["sh", "signal-witness", "xprof", "xprof"]);
    job.wait().succeeded();
    wait_until("all to end", || !all.iter().copied().any(is_alive));
    Ok(())
}
