//! Making recordings and reading them, through the commands that a user types.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Finished, Folded, Gate, Job, Report, Test, wait_until};

/// A recording's file, which need not exist yet.
#[derive(Clone, Debug)]
pub struct Recording {
    pub path: PathBuf,
    binary: PathBuf,
}

/// A recording of a job that has ended, with the job's output. It derefs to the recording.
pub struct Run {
    pub recording: Recording,
    pub job: Finished,
}

impl Deref for Run {
    type Target = Recording;

    fn deref(&self) -> &Recording {
        &self.recording
    }
}

/// Adds the program, arguments and variables of `inner` to `outer`.
pub(crate) fn append(outer: &mut Command, inner: &Command) {
    outer.arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
}

impl Test {
    pub fn recording(&self, path: impl AsRef<Path>) -> Recording {
        Recording {
            path: self.dir().join(path),
            binary: self.binary(),
        }
    }

    /// `xprof record -o FILE OPTIONS -- JOB`, with the variables that `job` sets.
    pub fn record_command(&self, into: &Recording, options: &[&str], job: &Command) -> Command {
        let mut command = self.xprof();
        command.args(["record", "-o"]).arg(&into.path);
        command.args(options).arg("--");
        append(&mut command, job);
        command
    }

    /// Records `job`, which must succeed.
    #[track_caller]
    pub fn record(&self, options: &[&str], job: &Command) -> Run {
        let recording = self.recording(self.fresh_path("xprof"));
        let job = Finished::of(&mut self.record_command(&recording, options, job)).succeeded();
        Run { recording, job }
    }

    /// `xprof attach -o FILE OPTIONS PID`.
    pub fn attach_command(&self, into: &Recording, options: &[&str], pid: u32) -> Command {
        let mut command = self.xprof();
        command.args(["attach", "-o"]).arg(&into.path);
        command.args(options).arg(pid.to_string());
        command
    }

    /// Attaches to `pid`, and returns once the recording shows that it is being followed.
    #[track_caller]
    pub fn attach(&self, options: &[&str], pid: u32) -> (Job, Recording) {
        let recording = self.recording(self.fresh_path("xprof"));
        let mut xprof = Job::spawn(&mut self.attach_command(&recording, options, pid));
        recording.wait_for_samples(&mut xprof);
        (xprof, recording)
    }

    /// Attaches to `pid` of a job that stands at `gate`, and lets the job run to any end.
    #[track_caller]
    pub fn attach_and_finish(&self, job: Job, gate: &Gate, pid: u32) -> Run {
        let (xprof, recording) = self.attach(&[], pid);
        gate.open();
        let job = job.wait();
        xprof.wait().succeeded();
        Run { recording, job }
    }

    /// Starts `job`, and returns once a process of it stands at the gate.
    #[track_caller]
    pub fn start_at_gate(&self, job: &mut Command) -> (Job, Gate) {
        let gate = self.gate(job);
        let job = Job::spawn(job);
        gate.wait_for(1);
        (job, gate)
    }

    /// Starts `job`, attaches to it at the gate, and lets it run to any end.
    #[track_caller]
    pub fn attach_at_gate(&self, job: &mut Command) -> Run {
        let (job, gate) = self.start_at_gate(job);
        let pid = job.pid();
        self.attach_and_finish(job, &gate, pid)
    }
}

impl Recording {
    fn xprof(&self, arguments: &[&str]) -> Finished {
        Finished::of(Command::new(&self.binary).args(arguments).arg(&self.path))
    }

    /// `xprof report --json`.
    #[track_caller]
    pub fn report(&self) -> Report {
        Report::parse(&self.xprof(&["report", "--json"]).succeeded().stdout)
    }

    /// `xprof report --json`, or `None` if it fails, as it does before the file has begun.
    pub fn try_report(&self) -> Option<Report> {
        let done = self.xprof(&["report", "--json"]);
        done.status.success().then(|| Report::parse(&done.stdout))
    }

    /// `xprof report`.
    #[track_caller]
    pub fn report_text(&self) -> String {
        self.xprof(&["report"]).succeeded().stdout
    }

    /// `xprof export OPTIONS`, to standard output.
    #[track_caller]
    pub fn export(&self, options: &[&str]) -> String {
        let arguments = [&["export"], options].concat();
        self.xprof(&arguments).succeeded().stdout
    }

    /// `xprof export --format folded OPTIONS`.
    #[track_caller]
    pub fn folded(&self, options: &[&str]) -> Folded {
        Folded::parse(&self.export(&[&["--format", "folded"], options].concat()))
    }

    /// Waits until the file that `writer` is writing holds a sample.
    #[track_caller]
    pub fn wait_for_samples(&self, writer: &mut Job) {
        wait_until("the first sample to be written", || {
            assert!(writer.is_running(), "xprof ended before its first sample");
            self.try_report().is_some_and(|r| r.quality.samples > 0)
        });
    }
}
