//! One run of a job, watched through `/proc`.
//!
//! The job is a descendant of its profiler, so the kernel's totals for children mix the two. A
//! process belongs to the profiler for as long as it runs the profiler's executable.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use xprof_tests::{Job, descendants};

/// What a process uses in its last moment, up to this long, is missed.
const POLL: Duration = Duration::from_millis(50);

/// Shares are of one core. "Warm" is the second half of the work that the job timed.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// By the job's own clock.
    pub seconds: f64,
    pub cpu_share: f64,
    pub warm_cpu_share: f64,
    /// The profiler's CPU time for each second of the job's, when warm.
    pub per_busy_thread: f64,
    /// The same for the run time of its eBPF programs, if it has any.
    pub ebpf_per_busy_thread: Option<f64>,
    /// The sum of the peaks of its processes.
    pub peak_megabytes: f64,
}

/// Seconds since the start.
#[derive(Clone, Copy, Default)]
struct Totals {
    wall: f64,
    profiler: f64,
    job: f64,
    ebpf: f64,
}

struct Usage {
    is_profiler: bool,
    cpu: f64,
    peak_kibibytes: f64,
}

/// The last that was seen of every process and eBPF program.
#[derive(Default)]
struct Watch {
    processes: HashMap<u32, Usage>,
    programs: HashMap<u64, f64>,
}

pub fn run(command: &mut Command, profiler: Option<&Path>) -> Result<Measurement> {
    let start = Instant::now();
    let mut job = Job::spawn(command.env("PYTHONDONTWRITEBYTECODE", "1"));
    let (mut watch, mut history, mut work_ended) = (Watch::default(), Vec::new(), None);
    while job.is_running() {
        thread::sleep(POLL);
        for pid in [job.pid()].into_iter().chain(descendants(job.pid())) {
            watch.look_at(pid, profiler);
        }
        let totals = watch.totals(start.elapsed());
        history.push(totals);
        if work_ended.is_none() && job.stdout().contains("\"seconds\"") {
            work_ended = Some(totals);
        }
    }
    let done = job.wait();
    let seconds = done.results().iter().find_map(|r| r["seconds"].as_f64());
    let seconds = seconds.with_context(|| format!("the job did not finish: {done}"))?;

    let last = *history.last().context("the job ended at once")?;
    let end = work_ended.unwrap_or(last);
    let before_half = history.iter().rfind(|t| t.wall <= end.wall - seconds / 2.0);
    let half = before_half.copied().unwrap_or_default();
    let per_busy_thread = |seconds: f64| seconds / (end.job - half.job);
    let own = watch.processes.values().filter(|usage| usage.is_profiler);
    Ok(Measurement {
        seconds,
        cpu_share: last.profiler / last.wall,
        warm_cpu_share: (end.profiler - half.profiler) / (end.wall - half.wall),
        per_busy_thread: per_busy_thread(end.profiler - half.profiler),
        ebpf_per_busy_thread: (last.ebpf > 0.0).then(|| per_busy_thread(end.ebpf - half.ebpf)),
        peak_megabytes: own.map(|usage| usage.peak_kibibytes).sum::<f64>() * 1024.0 / 1e6,
    })
}

impl Watch {
    /// Gives `None`, and changes nothing, if the process has just ended.
    fn look_at(&mut self, pid: u32, profiler: Option<&Path>) -> Option<()> {
        let folder = Path::new("/proc").join(pid.to_string());
        let is_profiler = profiler == Some(&fs::read_link(folder.join("exe")).ok()?);
        let clock = clock_getcpuclockid(Pid::from_raw(pid.try_into().ok()?)).ok()?;
        let usage = Usage {
            is_profiler,
            cpu: Duration::from(clock.now().ok()?).as_secs_f64(),
            peak_kibibytes: field(&fs::read_to_string(folder.join("status")).ok()?, "VmHWM:")?
                as f64,
        };
        self.processes.insert(pid, usage);
        if is_profiler {
            let files = fs::read_dir(folder.join("fdinfo")).ok()?.flatten();
            for info in files.filter_map(|file| fs::read_to_string(file.path()).ok()) {
                let program = field(&info, "prog_id:").zip(field(&info, "run_time_ns:"));
                self.programs
                    .extend(program.map(|(id, time)| (id, time as f64 / 1e9)));
            }
        }
        Some(())
    }

    fn totals(&self, wall: Duration) -> Totals {
        let cpu = |of_profiler: bool| -> f64 {
            let side = self
                .processes
                .values()
                .filter(|u| u.is_profiler == of_profiler);
            side.map(|usage| usage.cpu).sum()
        };
        Totals {
            wall: wall.as_secs_f64(),
            profiler: cpu(true),
            job: cpu(false),
            ebpf: self.programs.values().sum(),
        }
    }
}

/// The number after `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}
