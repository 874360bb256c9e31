//! `cargo xtask bench`: what xprof, py-spy and Austin cost the same jobs.

mod measure;
mod table;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::unistd::Uid;
use tempfile::TempDir;
use xprof_tests::cache;

use crate::command::{self, as_root, checkout};
use crate::{apt, conda, setup, venv};
use measure::Measurement;

#[derive(clap::Args)]
pub struct Options {
    /// How often each tool runs each workload
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    #[arg(long, value_delimiter = ',', default_value = "python,torch")]
    workloads: Vec<Workload>,
    #[arg(long, value_delimiter = ',', default_value = "xprof,py-spy,austin")]
    tools: Vec<Tool>,
    /// Samples per second
    #[arg(long, default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The length of a run, very roughly in seconds
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=3600))]
    size: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// Pure Python in one thread
    Python,
    /// PyTorch training with two forked DataLoader workers
    Torch,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tool {
    Xprof,
    PySpy,
    Austin,
}

fn name_of(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();
    value.map_or_else(String::new, |value| value.get_name().to_owned())
}

impl Workload {
    /// Installs it, and gives its command line.
    fn install(self, size: u32) -> Result<Vec<PathBuf>> {
        let script = |name: &str| checkout().join("tests/workloads").join(name);
        Ok(match self {
            Workload::Python => {
                apt::install(&["python3"])?;
                let rounds = (size * 16).to_string().into();
                vec!["/usr/bin/python3".into(), script("pure_python.py"), rounds]
            }
            Workload::Torch => {
                let (python, epochs) = (setup::torch()?.join("bin/python"), size.to_string());
                vec![python, script("torch_train.py"), epochs.into(), "1".into()]
            }
        })
    }
}

impl Tool {
    fn install(self) -> Result<PathBuf> {
        let program = match self {
            Tool::Xprof => command::xprof()?,
            Tool::PySpy => venv::install()?.join("py-spy"),
            Tool::Austin => conda::environment("austin", &["austin"])?.join("bin/austin"),
        };
        Ok(program.canonicalize()?)
    }

    /// Its command line, up to the job's.
    fn command(self, program: &Path, rate: u32, output: &Path) -> Command {
        let mut command = Command::new(program);
        let (hertz, interval) = (rate.to_string(), (1_000_000 / rate).to_string());
        match self {
            Tool::Xprof => command.args(["record", "--quiet", "--rate", &hertz]),
            Tool::PySpy => command.args(["record", "--native", "--subprocesses", "--rate", &hertz]),
            Tool::Austin => command.args(["--children", "--interval", &interval]),
        };
        command.arg("-o").arg(output);
        if self != Tool::Austin {
            command.arg("--");
        }
        command
    }
}

pub fn run(options: &Options) -> Result<()> {
    let tools = (options.tools.iter()).map(|&tool| Ok((tool, tool.install()?)));
    let tools: Vec<(Tool, PathBuf)> = tools.collect::<Result<_>>()?;
    let jobs = (options.workloads.iter()).map(|&w| Ok((w, w.install(options.size)?)));
    let jobs: Vec<(Workload, Vec<PathBuf>)> = jobs.collect::<Result<_>>()?;

    if !Uid::effective().is_root() {
        // All is installed and built, so root has only to measure.
        let cache = cache::root();
        let xprof = tools.iter().find(|(tool, _)| *tool == Tool::Xprof);
        let mut variables = vec![(cache::VARIABLE, cache.as_os_str())];
        variables.extend(xprof.map(|(_, path)| ("XPROF_BIN", path.as_os_str())));
        return command::run(as_root(env::current_exe()?, &variables).args(env::args_os().skip(1)));
    }

    let _while_open = aya::sys::enable_stats(aya::sys::Stats::RunTime)
        .context("cannot make the kernel time eBPF programs")?;
    let mut rows = Vec::new();
    for (workload, job) in &jobs {
        let mut runs = compare(options, &name_of(workload), job, &tools)?;
        let baseline = runs.remove(0);
        rows.push(table::row(&name_of(workload), "none", &baseline, None));
        for ((tool, _), runs) in tools.iter().zip(runs) {
            rows.push(table::row(
                &name_of(workload),
                &name_of(tool),
                &runs,
                Some(&baseline),
            ));
        }
    }
    println!("{}", table::whole(&rows, options.repeats, options.rate)?);
    Ok(())
}

/// The runs with no tool, then those with each. They take turns, starting one later each round,
/// so that a drift of the machine's speed falls on all alike.
fn compare(
    options: &Options,
    workload: &str,
    job: &[PathBuf],
    tools: &[(Tool, PathBuf)],
) -> Result<Vec<Vec<Measurement>>> {
    let sides: Vec<_> = [None].into_iter().chain(tools.iter().map(Some)).collect();
    let mut runs = vec![Vec::new(); sides.len()];
    eprintln!("xtask: {workload}: warming the page cache");
    run_once(job, None, options.rate)?;
    for round in 0..usize::from(options.repeats) {
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            let name = sides[side].map_or("none".to_owned(), |(tool, _)| name_of(tool));
            let run = run_once(job, sides[side], options.rate).context(name.clone())?;
            eprintln!(
                "xtask: {workload}, round {}, {name}: {:.2} s",
                round + 1,
                run.seconds
            );
            runs[side].push(run);
        }
    }
    Ok(runs)
}

fn run_once(job: &[PathBuf], tool: Option<&(Tool, PathBuf)>, rate: u32) -> Result<Measurement> {
    let Some((tool, program)) = tool else {
        return measure::run(Command::new(&job[0]).args(&job[1..]), None);
    };
    let folder = TempDir::with_prefix("xprof-bench-")?;
    let output = folder.path().join("profile");
    let run = measure::run(
        tool.command(program, rate, &output).args(job),
        Some(program),
    )?;
    // A tool that gave up costs nothing.
    let size = output.metadata().map_or(0, |file| file.len());
    ensure!(size > 1000, "it wrote a profile of only {size} bytes");
    if *tool == Tool::Xprof {
        let report = command::output(Command::new(program).args(["report", "--json"]).arg(output))?;
        let report = xprof_tests::Report::parse(&report);
        ensure!(
            report.complete && report.quality.lost == 0,
            "{:#}",
            report.json
        );
    }
    Ok(run)
}
