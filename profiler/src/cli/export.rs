//! `xprof export`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, or folders of them; several are combined
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    Err(Failure::new(
        format!("this build cannot read {}", args.recordings[0].display()),
        "use a later build",
    ))
}
