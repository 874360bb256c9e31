//! `xprof capture`: the second process of `record` and `attach`, which they start themselves.

use std::process::ExitCode;

use super::failure::Failure;
use crate::supervisor;

#[derive(clap::Args)]
pub struct Args {
    /// Start a capture for the supervisor that listens at this abstract socket, and exit
    #[arg(long, value_name = "NAME")]
    connect: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let outcome = match &args.connect {
        Some(name) => supervisor::connect_and_detach(name),
        None => supervisor::serve(),
    };
    outcome.map(|()| ExitCode::SUCCESS).map_err(|error| {
        Failure::new(
            format_args!("the capture cannot serve its supervisor: {error}"),
            "let 'xprof record' or 'xprof attach' start it",
        )
    })
}
