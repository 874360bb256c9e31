//! `xprof report`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use super::failure::{Failure, say};
use super::input::Input;
use super::output::Output;
use crate::views::{json, text};

#[derive(clap::Args)]
pub struct Args {
    /// Write JSON, for scripts
    #[arg(long)]
    json: bool,

    /// Show this many rows of each table [default: 10, or 50 with --json]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let profile = args.input.load(&args.input.files()?)?;
    // The text opens with the warnings, so a terminal would show them twice.
    if args.json || !Output::Stdout.is_terminal() {
        for warning in &profile.warnings {
            say(format_args!("warning: {warning}"));
        }
    }
    let top = args.top.map(NonZeroUsize::get);
    Output::Stdout.write(|out| {
        if args.json {
            json::write(&profile, top.unwrap_or(50), out)
        } else {
            text::write(&profile, top.unwrap_or(10), out)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
