//! What `record` and `attach` say on standard error.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

use super::failure::say;
use super::status_line::StatusLine;
use super::{advice, quote};
use crate::model::EndReason;
use crate::pipeline::Status;
use crate::supervisor::{Ending, Observer};
use crate::views::counted;

/// A job that is over at once, or takes the whole screen, has done so by then.
const STATUS_DELAY: Duration = Duration::from_millis(700);
/// How long a full pipe or a paused terminal may hold the supervisor up, in milliseconds.
const PATIENCE: u16 = 2000;

pub struct Console {
    quiet: bool,
    attached: bool,
    warnings: Vec<String>,
    status_line: Option<StatusLine>,
    /// Standard error did not take the last message.
    stalled: bool,
}

impl Console {
    pub fn for_record(quiet: bool) -> Console {
        Console {
            quiet,
            attached: false,
            warnings: Vec::new(),
            status_line: (!quiet).then(StatusLine::new).flatten(),
            stalled: false,
        }
    }

    pub fn for_attach(quiet: bool) -> Console {
        Console {
            attached: true,
            ..Console::for_record(quiet)
        }
    }

    /// Keeps `warning` until the run has started, so that one that fails gives one message.
    pub fn warn_at_start(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    fn say(&mut self, message: impl Display) {
        self.stalled = !is_writable(if self.stalled { 0 } else { PATIENCE });
        if !self.stalled {
            say(message);
        }
    }

    fn summarize(&mut self, path: &Path, status: &Status, reason: EndReason) {
        let file = quote::path(path);
        let seconds = status.elapsed.as_secs_f64();
        self.say(format_args!(
            "recorded {seconds:.1} s with the ebpf back end: {}",
            totals(status)
        ));
        if !self.attached && status.live_processes > 0 {
            let live = counted(status.live_processes as usize, "process");
            self.say(match reason {
                EndReason::JobEnded => format!("the command has ended; {live} of it ran on"),
                _ => "the recording has ended; the job runs on".to_owned(),
            });
        }
        if !path.is_file() {
            return self.say(format_args!("wrote {file}"));
        }
        let picture = match path.extension() {
            Some(extension) if extension == "xprof" => path.with_extension("svg"),
            _ => path.with_added_extension("svg"),
        };
        let picture = quote::path(&picture);
        self.say(format_args!("wrote {file}; to see it, run:"));
        self.show_command(format_args!("xprof report {file}"));
        self.show_command(format_args!(
            "xprof export --format flamegraph -o {picture} {file}"
        ));
    }

    fn show_command(&self, command: impl Display) {
        if !self.stalled {
            let _ = stderr().write_all(format!("    {command}\n").as_bytes());
        }
    }
}

impl Observer for Console {
    fn started(&mut self) {
        for warning in std::mem::take(&mut self.warnings) {
            self.say(format_args!("warning: {warning}"));
        }
        if self.attached && !self.quiet {
            self.say("recording; press Ctrl-C to stop");
        }
    }

    fn progress(&mut self, status: &Status) {
        if let Some(line) = &mut self.status_line
            && status.elapsed >= STATUS_DELAY
            && is_writable(0)
        {
            let elapsed = Duration::from_secs(status.elapsed.as_secs());
            let elapsed = humantime::format_duration(elapsed);
            line.show(&format!("xprof: recording, {elapsed}: {}", totals(status)));
        }
    }

    fn pause(&mut self) {
        if let Some(line) = &mut self.status_line {
            line.hide();
        }
    }

    fn note(&mut self, note: &str) {
        self.say(note);
    }

    fn ended(&mut self, path: &Path, ending: &Ending) {
        self.pause();
        match ending {
            Ending::Whole { .. } if self.quiet => {}
            Ending::Whole { status, reason } => self.summarize(path, status, *reason),
            Ending::Cut(error) => self.say(format_args!(
                "{}. The job is not affected, and {} holds what was recorded so far",
                advice::failure(error),
                quote::path(path)
            )),
        }
    }
}

/// Whether a write to standard error would return, within `millis`.
fn is_writable(millis: u16) -> bool {
    let stderr = stderr();
    poll(
        &mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)],
        millis,
    ) != Ok(0)
}

fn totals(status: &Status) -> String {
    let mut parts = vec![
        counted(status.processes as usize, "process"),
        counted(status.samples as usize, "sample"),
    ];
    if status.lost > 0 {
        parts.push(format!("{} lost", status.lost));
    }
    if status.calls > 0 {
        parts.push(counted(status.calls as usize, "probed call"));
    }
    parts.push(indicatif::DecimalBytes(status.bytes).to_string());
    parts.join(", ")
}
