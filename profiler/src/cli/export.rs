//! `xprof export`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;

use super::failure::{Failure, say};
use super::input::Input;
use super::output::Output;
use crate::analysis::{Detail, Stacks, Weight, call_totals};
use crate::export::{flamegraph, folded, pprof};

#[derive(clap::Args)]
pub struct Args {
    /// What to write
    #[arg(short, long)]
    format: Format,

    /// What a stack weighs
    #[arg(short, long, default_value = "cpu")]
    weight: WeightName,

    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Give native frames their file and line, and show inlined functions
    #[arg(long)]
    lines: bool,

    /// Show the interpreter's own frames too
    #[arg(long)]
    all_frames: bool,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Text, with one line for each stack
    Folded,
    /// An SVG image to open in a browser
    Flamegraph,
    /// For `go tool pprof` and other readers of that format
    Pprof,
}

#[derive(Clone, Copy, ValueEnum)]
enum WeightName {
    /// Microseconds on a CPU
    Cpu,
    /// Microseconds of every thread, running or not
    Wall,
    /// Microseconds of holding the GIL
    Gil,
    /// The number of probed calls
    Calls,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let files = args.input.files()?;
    let inputs = files.iter().map(|file| file.path.as_path());
    let output = Output::open(args.output.as_deref(), inputs)?;
    if args.format == Format::Pprof && output.is_terminal() {
        return Err(Failure::new(
            "pprof is a binary format, and the output is a terminal",
            "add -o profile.pb.gz",
        ));
    }
    let profile = args.input.load(&files)?;
    let weight = match args.weight {
        WeightName::Cpu => Weight::Cpu,
        WeightName::Wall => Weight::Wall,
        WeightName::Gil => Weight::Gil,
        WeightName::Calls => Weight::Calls,
    };
    let detail = Detail {
        lines: args.lines,
        all_frames: args.all_frames,
    };
    let stacks = Stacks::new(&profile, weight, detail);
    let warnings = profile.warnings.iter().map(ToString::to_string);
    for warning in warnings.chain(caveat(&stacks)) {
        say(format_args!("warning: {warning}"));
    }
    output.write(|out| match args.format {
        Format::Folded => folded::write(&stacks, out),
        Format::Flamegraph => flamegraph::write(&stacks, out),
        Format::Pprof => pprof::write(&stacks, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// What the user should know of these weights, and the formats have no way to say.
fn caveat(stacks: &Stacks) -> Option<String> {
    if stacks.rows.is_empty() {
        let why = match stacks.weight {
            Weight::Cpu => "no CPU time was recorded; try --weight wall",
            Weight::Wall => "no sample was recorded; record for longer, or with a higher --rate",
            Weight::Gil => "no thread was seen holding the GIL; try --weight cpu",
            Weight::Calls => "no probed call was counted; `xprof report` says what was probed",
        };
        return Some(format!("the profile is empty, as {why}"));
    }
    if stacks.weight != Weight::Calls {
        return None;
    }
    let profile = stacks.profile;
    let totals = call_totals(profile);
    let doubt = totals.iter().find_map(|total| total.doubt).or_else(|| {
        profile.processes.iter().find_map(|process| {
            process
                .coverage
                .keys()
                .find_map(|(api, _)| profile.doubt(process, *api))
        })
    });
    match doubt {
        Some(doubt) => Some(format!("calls may be missing: {doubt}")),
        None if totals.iter().all(|total| total.callers_exact) => None,
        None => Some("the totals are exact, but their split by stack is estimated".to_owned()),
    }
}
