//! Compares the probed calls of a recording with those that the workload counted itself.

use std::process::Command;

use serde::Deserialize;
use xprof_tests::{Finished, Folded, Gate, Job, Recording, Report, Run, Test, wait_until};

/// What one process says of its calls of one function.
#[derive(Debug, Deserialize)]
pub struct Tally {
    pub pid: u32,
    pub function: String,
    pub count: u64,
    pub seconds: f64,
}

impl Tally {
    /// The tallies that `job` printed, of which there must be `expected`.
    #[track_caller]
    pub fn all(job: &Finished, expected: usize) -> Vec<Tally> {
        let results = job.results();
        assert_eq!(results.len(), expected, "{job}");
        let parse = |result| Tally::deserialize(result).expect("a tally");
        results.iter().map(parse).collect()
    }

    /// Every call was counted and timed, and the report says so.
    #[track_caller]
    pub fn assert_exact(&self, report: &Report) {
        let call = report.call(self.pid, &self.function);
        self.assert_all_seen(report);
        assert!(call.count_exact, "{call:?}");
        assert_eq!(call.time_exact, Some(true), "{call:?}");
    }

    /// The probes came late, and the report says so. They missed no call but some of `early`.
    #[track_caller]
    pub fn assert_late(&self, report: &Report, early: &str) {
        let call = report.call(self.pid, &self.function);
        assert!(!call.count_exact, "{call:?}");
        if self.function == early {
            assert!((1..=self.count).contains(&call.count), "{call:?} {self:?}");
        } else {
            self.assert_all_seen(report);
        }
    }

    #[track_caller]
    fn assert_all_seen(&self, report: &Report) {
        let call = report.call(self.pid, &self.function);
        assert_eq!(call.count, self.count, "{call:?} {self:?}");
        // The workload's clock runs during the probes too. Only its receives wait long enough
        // for that not to matter.
        let least = if self.function == "MPI_Recv" {
            0.9
        } else {
            0.0
        };
        let share = call.time_s.map(|seconds| seconds / self.seconds);
        let fits = share.is_some_and(|share| share > least && share <= 1.0);
        assert!(fits, "{call:?} {self:?}");
    }

    /// The stacks of these calls.
    #[track_caller]
    pub fn stacks(&self, recording: &Recording) -> Folded {
        let all = recording.folded(&["--weight", "calls", "--pid", &self.pid.to_string()]);
        all.assert_all("it reaches the root", |stack| !stack.is_truncated());
        let own = all.filter(|stack| stack.leaf() == self.function);
        assert_eq!(own.total(), self.count, "{self:?}\n{all}");
        own
    }
}

/// Checks that the run has exactly the calls of the workload's `expected` tallies, and no others.
#[track_caller]
pub fn assert_exact(run: &Run, expected: usize) -> Vec<Tally> {
    let (tallies, report) = (Tally::all(&run.job, expected), run.report());
    for tally in &tallies {
        tally.assert_exact(&report);
    }
    assert_eq!(report.calls.len(), expected, "{:#?}", report.calls);
    tallies
}

/// Whether the report shows that the probes of `pid` are set, by a call of `function`.
pub fn has_called(report: &Report, pid: u32, function: &str) -> bool {
    (report.calls.iter()).any(|call| call.pid == pid && call.function == function)
}

/// Opens the gate once `waiting` processes stand there and are `ready` in the growing recording.
#[track_caller]
fn open_when(
    gate: &Gate,
    waiting: usize,
    xprof: &mut Job,
    recording: &Recording,
    ready: impl Fn(&Report, u32) -> bool,
) {
    wait_until("the recording to show the waiting processes", || {
        assert!(xprof.is_running(), "xprof has ended");
        let pids = gate.wait_for(0);
        let all_ready = |report: Report| pids.iter().all(|&pid| ready(&report, pid));
        pids.len() == waiting && recording.try_report().is_some_and(all_ready)
    });
    gate.open();
}

/// Records `job`, and holds `waiting` of its processes at their gate until they are `ready`.
#[track_caller]
pub fn record_gated(
    t: &Test,
    options: &[&str],
    job: &mut Command,
    waiting: usize,
    ready: impl Fn(&Report, u32) -> bool,
) -> Run {
    let gate = t.gate(job);
    let recording = t.recording(t.fresh_path("xprof"));
    let mut xprof = Job::spawn(&mut t.record_command(&recording, options, job));
    open_when(&gate, waiting, &mut xprof, &recording, ready);
    let job = xprof.wait().succeeded();
    Run { recording, job }
}

/// Attaches to `job` once `waiting` of its processes stand at their gate, where they call `early`.
#[track_caller]
pub fn attach_gated(t: &Test, job: &mut Command, waiting: usize, early: &str) -> Run {
    let gate = t.gate(job);
    let job = Job::spawn(job.current_dir(t.dir()));
    gate.wait_for(waiting);
    let recording = t.recording(t.fresh_path("xprof"));
    let mut xprof = Job::spawn(&mut t.attach_command(&recording, &["--exact"], job.pid()));
    let ready = |report: &Report, pid| has_called(report, pid, early);
    open_when(&gate, waiting, &mut xprof, &recording, ready);
    let job = job.wait().succeeded();
    xprof.wait().succeeded();
    Run { recording, job }
}
