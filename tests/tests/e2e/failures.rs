//! What goes wrong gets one message, and costs neither the job nor a file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Command};
use std::thread;

use nix::sys::signal::Signal;
use xprof_tests::{
    Finished, Job, Outcome, Python, Recording, Skip, Suite, Test, descendants, is_alive, program,
    wait_for, wait_until,
};

use crate::processes::{assert_refused, capture, kill, names_in, shell, state_of};

pub fn add(suite: &mut Suite) {
    suite.test("a_command_that_cannot_run", command_cannot_run);
    suite.test("options_that_cannot_be_met", bad_options);
    suite.test("a_pid_that_cannot_be_attached_to", bad_pids);
    suite.test("no_privileges", no_privileges);
    suite.test("an_unwritable_output", unwritable_output);
    suite.test("an_output_in_use", output_in_use);
    suite.test("a_disk_that_is_full", disk_is_full);
    suite.test("a_disk_that_fills", disk_fills);
    suite.test("a_pipe_or_a_device_as_output", pipe_or_device);
    suite.test("kill_9_of_the_capture", kill_capture);
    suite.test("kill_9_of_both_processes", |t| kill_supervisor(t, true));
    suite.test("kill_9_of_the_supervisor", |t| kill_supervisor(t, false));
    suite.test("sigterm_to_the_capture_ends_the_file", terminate_capture);
    suite.test("a_capture_that_hangs", capture_hangs);
    suite.test("a_held_job_dies_with_its_supervisor", held_job_never_runs);
    suite.test("attach_ends_cleanly", attach_ends_cleanly);
}

const OLD: &str = "an earlier recording";

/// Runs `xprof record -o old.xprof ARGUMENTS`, and checks that the folder stays as it was.
fn record_over_old(t: &Test, arguments: &[&str]) -> Finished {
    fs::write(t.path("old.xprof"), OLD).expect("write the old file");
    let before = names_in(t.dir());
    let done = Finished::of(
        t.xprof()
            .args(["record", "-o", "old.xprof"])
            .args(arguments),
    );
    assert_eq!(fs::read(t.path("old.xprof")).expect("read"), OLD.as_bytes());
    assert_eq!(names_in(t.dir()), before);
    done
}

fn command_cannot_run(t: &Test) -> Outcome {
    t.need_root()?;
    fs::write(t.path("data"), "").expect("write a file");
    let mut write = shell("echo '#!/no/such/python' > orphan; chmod +x orphan");
    Finished::of(write.current_dir(t.dir())).succeeded();
    for (program, code, cause, fix) in [
        ("no-such-command", 127, "no-such-command", "PATH"),
        ("./no\x1b[2Jsuch", 127, r"no\u{1b}[2Jsuch", "path"),
        ("orphan", 127, "No such file", "./orphan"),
        ("./orphan", 127, "interpreter", "#!"),
        ("./data", 126, "Permission denied", "chmod"),
        ("/", 126, "Permission denied", "folder"),
    ] {
        assert_refused(&record_over_old(t, &["--", program]), code, cause, fix);
        let before = names_in(t.dir());
        Finished::of(t.xprof().args(["record", "--", program]));
        assert_eq!(names_in(t.dir()), before);
    }
    Ok(())
}

fn bad_options(t: &Test) -> Outcome {
    let record = |options: &[&str]| record_over_old(t, &[options, &["--", "echo"]].concat());
    let done = record(&["--backend", "perf"]);
    assert_refused(&done, 125, "not in this version", "ebpf");
    let done = record(&["--library", "old.xprof"]);
    assert_refused(&done, 125, "not a shared library", "--library");
    for options in [["-r", "0"], ["-d", "soon"], ["--probes", "opencl"]] {
        let done = record(&options);
        assert_eq!((done.status.code(), &*done.stdout), (Some(125), ""));
        assert!(done.stderr.contains(options[1]), "{done}");
    }
    let mut record = t.xprof();
    record.env_clear().args(["record", "-o", "%r", "echo"]);
    assert_refused(&Finished::of(&mut record), 125, "SLURM_PROCID", "launcher");
    Ok(())
}

fn bad_pids(t: &Test) -> Outcome {
    let attach = |pid: u32| Finished::of(t.xprof().args(["attach", &pid.to_string()]));
    // The kernel's limit on pids is 2^22.
    assert_refused(&attach(1 << 23), 1, "no process 8388608", "ps");
    assert_refused(&attach(u32::MAX), 1, "no process", "ps");

    let zombie = Job::spawn(&mut Command::new("true"));
    wait_until("the child to end", || state_of(zombie.pid()) == 'Z');
    assert_refused(&attach(zombie.pid()), 1, "has ended", "xprof record");

    let binary = t.binary();
    let of_a_thread = move || {
        let tid = nix::unistd::gettid().to_string();
        Finished::of(Command::new(binary).args(["attach", &tid]))
    };
    let done = thread::spawn(of_a_thread).join().expect("run xprof");
    assert_refused(&done, 1, "is a thread", &process::id().to_string());

    let itself = format!("exec {} attach $$", t.binary().display());
    let done = Finished::of(shell(&itself).current_dir(t.dir()));
    assert_refused(&done, 1, "is this xprof", "pid of the job");
    assert_eq!(names_in(t.dir()), [""; 0]);
    Ok(())
}

fn no_privileges(t: &Test) -> Outcome {
    let user = t.user()?;
    let old = user.home.join("old.xprof");
    fs::write(&old, OLD).expect("write the old file");
    chown(&old, Some(user.uid), Some(user.gid)).expect("give it to the user");
    let job = Job::spawn(&mut user.run(&Command::new("cat")));
    let pid = job.pid().to_string();
    for (command, last, code) in [("record", "echo", 125), ("attach", &pid, 1)] {
        let mut xprof = t.xprof();
        xprof.args([command, "--backend", "ebpf", "-o", "old.xprof", last]);
        let fix = format!("{command} --sudo --backend ebpf -o old.xprof {last}");
        assert_refused(&Finished::of(&mut user.run(&xprof)), code, "", &fix);
        assert_eq!(fs::read(&old).expect("read"), OLD.as_bytes());
        assert_eq!(names_in(&user.home), ["old.xprof"]);
    }
    Ok(())
}

fn unwritable_output(t: &Test) -> Outcome {
    let user = t.user()?;
    let protected = user.home.join("protected");
    fs::write(&protected, OLD).expect("write the old file");
    chown(&protected, Some(user.uid), Some(user.gid)).expect("give it to the user");
    fs::set_permissions(&protected, Permissions::from_mode(0o444)).expect("protect it");
    for (output, cause, fix) in [
        ("protected", "Permission denied", "-o"),
        ("../roots", "Permission denied", "-o"),
        ("missing/out", "No such file", "create the folder"),
        (".", "Is a directory", "not a folder"),
    ] {
        let mut record = user.run(t.xprof().args(["record", "-o", output, "echo"]));
        assert_refused(&Finished::of(&mut record), 125, cause, fix);
    }
    assert_eq!(fs::read(&protected).expect("read"), OLD.as_bytes());
    Ok(())
}

fn output_in_use(t: &Test) -> Outcome {
    let (first, recording, _) = spinning(t)?;
    let second = Finished::of(&mut t.record_command(&recording, &[], &shell("echo")));
    assert_refused(&second, 125, "another xprof", "%p");
    first.wait();
    assert!(recording.report().complete);
    Ok(())
}

/// A file system of 64 KiB.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(t: &Test) -> Result<SmallDisk, Skip> {
        t.need_root()?;
        let folder = t.path("disk");
        fs::create_dir(&folder).expect("make the mount point");
        let mut mount = Command::new(program("mount")?);
        mount.args(["-t", "tmpfs", "-o", "size=64k", "tmpfs"]);
        Finished::of(mount.arg(&folder)).succeeded();
        Ok(SmallDisk(folder))
    }

    fn fill(&self) {
        fs::write(self.0.join("filler"), [0; 128 << 10]).expect_err("the disk is small");
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Finished::of(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

fn disk_is_full(t: &Test) -> Outcome {
    let disk = SmallDisk::mount(t)?;
    fs::write(disk.0.join("old"), OLD).expect("write the old file");
    disk.fill();
    for output in ["disk/old", "disk/new", "/dev/full"] {
        let done = Finished::of(t.xprof().args(["record", "-o", output, "echo"]));
        assert_refused(&done, 125, "No space left", "free some space");
    }
    assert_eq!(names_in(&disk.0), ["filler", "old"]);
    assert_eq!(fs::read(disk.0.join("old")).expect("read"), OLD.as_bytes());
    Ok(())
}

fn disk_fills(t: &Test) -> Outcome {
    let disk = SmallDisk::mount(t)?;
    let recording = t.recording("disk/out");
    let mut job = Job::spawn(&mut t.record_command(&recording, &["-r", "999"], &spinner(t)?));
    recording.wait_for_samples(&mut job);
    disk.fill();
    wait_until("the message", || job.stderr().contains("No space left"));
    assert_runs_on(job, "No space left");
    let report = recording.report();
    assert!(!report.complete && report.quality.samples > 0, "{report:?}");
    Ok(())
}

fn pipe_or_device(t: &Test) -> Outcome {
    t.need_root()?;
    Finished::of(t.xprof().args(["record", "-o", "/dev/null", "true"])).succeeded();
    assert!(!fs::metadata("/dev/null").expect("it exists").is_file());

    let script = format!(
        "mkfifo pipe; cat pipe > copy & {} record -o pipe true && wait && test -p pipe",
        t.binary().display()
    );
    Finished::of(shell(&script).current_dir(t.dir())).succeeded();
    assert!(t.recording("copy").report().complete);
    Ok(())
}

fn spinner(t: &Test) -> Result<Command, Skip> {
    t.need_root()?;
    let mut spinner = Python::debian()?.command();
    spinner.arg(t.workload("spin_until_eof.py"));
    Ok(spinner)
}

/// Records a job that is busy until its input closes. Gives `record`, the file and the job's pid.
fn spinning(t: &Test) -> Result<(Job, Recording, u32), Skip> {
    let recording = t.recording("out.xprof");
    let mut job = Job::spawn(&mut t.record_command(&recording, &[], &spinner(t)?));
    let pid = job.wait_for_line("pid ").parse().expect("a pid");
    recording.wait_for_samples(&mut job);
    Ok((job, recording, pid))
}

/// The spinner's age by its own clock.
fn age(job: &Job) -> f64 {
    let output = job.stdout();
    let ages = output.lines().filter_map(|line| line.strip_prefix("age "));
    ages.filter_map(|age| age.parse().ok()).fold(0.0, f64::max)
}

fn wait_until_older(job: &Job, seconds: f64) -> f64 {
    let then = age(job) + seconds;
    wait_for("the job to go on", || Some(age(job)).filter(|&a| a >= then))
}

fn assert_runs_on(job: Job, message: &str) {
    wait_until_older(&job, 0.3);
    let done = job.wait();
    assert_eq!(done.status.code(), Some(7), "{done}");
    assert_eq!(done.stderr.lines().count(), 1, "{done}");
    assert!(done.stderr.contains(message), "{done}");
}

fn assert_cut_near(recording: &Recording, age: f64) {
    let report = recording.report();
    assert!(!report.complete, "{report:?}");
    assert!(report.duration_s >= age - 2.0, "at {age} s: {report:?}");
}

fn kill_capture(t: &Test) -> Outcome {
    let (job, recording, _) = spinning(t)?;
    let age = wait_until_older(&job, 3.0);
    kill(capture() as i32, libc::SIGKILL);
    assert_runs_on(job, "capture process has died");
    assert_cut_near(&recording, age);
    Ok(())
}

fn kill_supervisor(t: &Test, with_capture: bool) -> Outcome {
    let (mut record, recording, job) = spinning(t)?;
    let capture = capture();
    let age = wait_until_older(&record, 3.0);
    if with_capture {
        kill(capture as i32, libc::SIGKILL);
    }
    record.signal(Signal::SIGKILL);
    wait_until("all but the job to end", || {
        let mut left = descendants(process::id());
        left.retain(|&pid| is_alive(pid));
        left == [job]
    });
    wait_until_older(&record, 0.3);
    assert_cut_near(&recording, age);
    drop(record.stdin());
    wait_until("the job to finish", || record.stdout().contains("finished"));
    Ok(())
}

fn terminate_capture(t: &Test) -> Outcome {
    let (job, recording, _) = spinning(t)?;
    // A scheduler's request for a checkpoint goes to every process of a job.
    kill(capture() as i32, libc::SIGUSR1);
    kill(capture() as i32, libc::SIGTERM);
    wait_until("the summary", || job.stderr().contains("xprof report"));
    assert!(recording.report().complete);
    assert_eq!(job.wait().status.code(), Some(7));
    Ok(())
}

fn capture_hangs(t: &Test) -> Outcome {
    let (job, recording, _) = spinning(t)?;
    let capture = capture();
    kill(capture as i32, libc::SIGSTOP);
    assert_runs_on(job, "does not answer");
    assert!(!recording.report().complete);
    wait_until("the capture to end", || !is_alive(capture));
    Ok(())
}

/// A sudo that never answers keeps the job held.
fn held_job_never_runs(t: &Test) -> Outcome {
    let user = t.user()?;
    let mut write = shell("printf '#!/bin/sh\necho asking >&2; exec sleep 600' > sudo");
    Finished::of(write.current_dir(t.dir())).succeeded();
    File::open(t.path("sudo"))
        .and_then(|sudo| sudo.set_permissions(Permissions::from_mode(0o755)))
        .expect("make it a program");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut record = t.xprof();
        record.args(["record", "--sudo", "--", "touch", "ran"]);
        record.env("PATH", format!("{}:/usr/bin:/bin", t.dir().display()));
        let mut record = Job::spawn(user.run(&record).process_group(0));
        wait_until("sudo to start", || record.stderr().contains("asking"));
        let held = descendants(record.pid())[0];
        record.signal(signal);
        assert_eq!(record.wait().status.signal(), Some(signal as i32));
        wait_until("the held job to end", || !is_alive(held));
        assert!(!user.home.join("ran").exists());
        assert!(signal == Signal::SIGKILL || names_in(&user.home).is_empty());
    }
    Ok(())
}

fn attach_ends_cleanly(t: &Test) -> Outcome {
    let mut job = Job::spawn(&mut spinner(t)?);
    job.wait_for_line("pid ");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let (mut attach, recording) = t.attach(&[], job.pid());
        attach.signal(signal);
        assert_eq!(attach.wait().succeeded().stdout, "");
        assert!(recording.report().complete);
    }
    let recording = t.recording("timed.xprof");
    let mut timed = t.attach_command(&recording, &["-q", "-d", "300ms"], job.pid());
    assert_eq!(Finished::of(&mut timed).succeeded().stderr, "");
    assert!(recording.report().complete);

    let (attach, recording) = t.attach(&[], job.pid());
    kill(capture() as i32, libc::SIGKILL);
    assert_eq!(attach.wait().status.code(), Some(1));
    assert!(!recording.report().complete);

    let (attach, recording) = t.attach(&[], job.pid());
    let done = job.wait();
    assert_eq!(done.status.code(), Some(7));
    attach.wait().succeeded();
    assert_eq!(recording.report().process(done.pid).exit_code, Some(7));
    Ok(())
}
