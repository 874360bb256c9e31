//! `xprof attach`: record processes that are running.

use std::process::ExitCode;

use super::capture_options::CaptureOptions;
use super::console::Console;
use super::failure::Failure;
use super::record::end_by;
use super::{USAGE, advice};
use crate::model::Pid;
use crate::supervisor::{self, Error};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    capture: CaptureOptions,

    /// The processes to record, with their descendants, present and future
    #[arg(value_name = "PID", required = true, value_parser = clap::value_parser!(u32).range(1..))]
    pids: Vec<u32>,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let request = args.capture.request();
    let request = request.map_err(|failure| failure.with_status(USAGE))?;
    let pids: Vec<Pid> = args.pids.iter().copied().map(Pid).collect();
    let mut console = Console::for_attach(args.capture.quiet);
    match supervisor::attach(&pids, request, &mut console) {
        Ok(true) => Ok(ExitCode::SUCCESS),
        Ok(false) => Ok(ExitCode::FAILURE),
        Err(Error::Interrupted(signal)) => Ok(end_by(signal)),
        Err(error) => Err(advice::failure(&error)),
    }
}
