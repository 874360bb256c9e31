//! The command line: one file per subcommand.

mod advice;
mod attach;
mod capture;
mod capture_options;
mod console;
mod export;
mod failure;
mod input;
mod output;
mod quote;
mod record;
mod report;
mod status_line;

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use log::LevelFilter;

use crate::views::printable;
use failure::Failure;

/// The exit status for wrong usage.
const USAGE: u8 = 2;
/// The exit status of `record` when xprof itself cannot start. Lower ones belong to the job.
const CANNOT_START: u8 = 125;

/// A profiler for Python, CUDA and MPI jobs that stays outside the process
#[derive(Parser)]
#[command(name = "xprof", version, max_term_width = 100)]
struct Cli {
    /// Show xprof's log, and that of its eBPF programs, on standard error
    #[arg(short, long, global = true, display_order = 100)]
    verbose: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, and profile it and all its descendants
    #[command(override_usage = "xprof record [OPTIONS] -- CMD [ARG]...")]
    Record(record::Args),
    /// Profile running processes and their descendants
    Attach(attach::Args),
    /// Show where the time of a recorded job went
    Report(report::Args),
    /// Convert recordings to a flame graph, or for another tool
    Export(export::Args),
    #[command(hide = true)]
    Capture(capture::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(usage_status(&error, &arguments));
        }
    };
    if cli.verbose {
        start_log();
    }
    let outcome: Result<ExitCode, Failure> = match cli.command {
        Command::Record(args) => record::run(&args),
        Command::Attach(args) => attach::run(&args),
        Command::Capture(args) => capture::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Export(args) => export::run(&args),
    };
    outcome.unwrap_or_else(|failure| failure.print())
}

fn usage_status(error: &clap::Error, arguments: &[OsString]) -> u8 {
    // No option before the subcommand takes a value.
    let mut words = arguments.iter().skip(1);
    let subcommand = words.find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if !error.use_stderr() {
        0
    } else if subcommand.is_some_and(|name| name == "record") {
        CANNOT_START
    } else {
        USAGE
    }
}

/// `RUST_LOG` is not read: in `record` the environment is meant for the job.
fn start_log() {
    env_logger::Builder::new()
        .filter_level(LevelFilter::Off)
        .filter_module("xprof", LevelFilter::Debug)
        .filter_module("profiler_ebpf", LevelFilter::Debug)
        .filter_module("aya_log", LevelFilter::Debug)
        .format(|out, record| {
            let (level, target) = (record.level(), record.target());
            let message = record.args().to_string();
            writeln!(out, "[{level} {target}] {}", printable(&message))
        })
        .init();
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn status(line: &str) -> u8 {
        let arguments: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let error = Cli::try_parse_from(&arguments).err().unwrap();
        usage_status(&error, &arguments)
    }

    #[test]
    fn the_options_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn wrong_usage_of_record_cannot_be_taken_for_the_jobs_status() {
        assert_eq!(status("xprof -v record --no-such-option"), 125);
        assert_eq!(status("xprof report --no-such-option record"), 2);
        assert_eq!(status("xprof"), 2);
        assert_eq!(status("xprof report --help"), 0);
    }
}
