//! `xprof record`: run a command and record it.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

use super::capture_options::CaptureOptions;
use super::console::Console;
use super::failure::Failure;
use super::{CANNOT_START, advice, quote};
use crate::model::Exit;
use crate::supervisor::{self, Error, Handoff, Observer};
use crate::sys::signal;

/// The exit statuses of `env` for a command that cannot be run, and for one that is not there.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    capture: CaptureOptions,

    /// The command to run, and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let request = args.capture.request();
    let request = request.map_err(|failure| failure.with_status(CANNOT_START))?;
    let mut console = Console::for_record(args.capture.quiet);
    if request.invoker.is_some() {
        console.warn_at_start(format!(
            "sudo has reset PATH and dropped LD_LIBRARY_PATH and other variables, so the job may \
             differ from your own; to keep them, leave out sudo and run: {}",
            advice::with_sudo()
        ));
    }
    if let Some(warning) = handoff_warning(&args.command) {
        console.warn_at_start(warning);
    }
    let outcome = supervisor::record(&args.command, request, &mut console);
    console.pause();
    match outcome {
        Ok(Exit::Code(code)) => Ok(code.into()),
        Ok(Exit::Signal(number)) => Ok(end_by(number.into())),
        Err(Error::Interrupted(number)) => Ok(end_by(number)),
        Err(error) => Err(advice::failure(&error).with_status(status(&error))),
    }
}

/// Dies by `signal`, or where that cannot be, gives the status that a shell would show.
pub fn end_by(signal: i32) -> ExitCode {
    signal::die_by(signal);
    ExitCode::from(128 + signal as u8)
}

fn status(error: &Error) -> u8 {
    match error {
        Error::Exec { source, .. } if source.kind() == ErrorKind::NotFound => NOT_FOUND,
        Error::NoInterpreter(_) => NOT_FOUND,
        Error::Exec { .. } => CANNOT_RUN,
        _ => CANNOT_START,
    }
}

fn handoff_warning(command: &[OsString]) -> Option<String> {
    let program = quote::word(command.first()?);
    let fix = match supervisor::handoff(command)? {
        Handoff::Launcher => {
            format!("put xprof inside it: {program} [OPTIONS] xprof record -- CMD")
        }
        Handoff::Batch => "put 'xprof record --' before the command in the job's script".into(),
        Handoff::Container => "start the container, then run 'xprof attach --sudo PID' with the \
                               job's pid on the host"
            .into(),
    };
    Some(format!(
        "{program} hands its work to a daemon, where this recording cannot follow it; {fix}"
    ))
}
