//! The report that people read.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use super::table::Page;
use super::words::{
    clip, count, counted, distinct, or_unknown, percent, process_name, seconds, short_command,
    short_frame, signal_name,
};
use crate::analysis::{Hotspot, Hotspots, Micros, Process, Profile, Thread, waits};
use crate::model::{EndReason, Exit, FrameKind};

/// Writes the report, with at most about `top` rows in a table.
pub fn write(profile: &Profile, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let hosts: BTreeSet<&str> = profile
        .headers()
        .map(|header| header.host.as_str())
        .collect();
    let mut report = Report {
        profile,
        top,
        many_hosts: hosts.len() > 1,
        page: Page::default(),
    };
    report.summary();
    report.processes();
    report.threads();
    report.hotspots();
    report.waits();
    report.calls();
    report.quality();
    report.page.write(out)
}

pub(super) struct Report<'a> {
    pub profile: &'a Profile,
    pub top: usize,
    many_hosts: bool,
    pub page: Page,
}

impl Report<'_> {
    pub fn name(&self, process: &Process) -> String {
        process_name(self.profile, process, self.many_hosts)
    }

    fn summary(&mut self) {
        let profile = self.profile;
        if let Some(first) = profile.processes.first() {
            self.page
                .line(format!("Job       {}", short_command(first)));
        }
        let duration = Micros::from(profile.duration());
        let mut recorded = format!("Recorded  {} s", seconds(duration));
        if let Some(start) = profile.start() {
            recorded += &format!(
                " from {} on {}, {} back end, {} Hz",
                humantime::format_rfc3339_seconds(start),
                distinct(profile.headers().map(|header| &header.host)),
                distinct(profile.headers().map(|header| &header.backend)),
                distinct(profile.headers().map(|header| header.rate)),
            );
        }
        if profile.sources.len() > 1 {
            recorded += &format!(", {}", counted(profile.sources.len(), "recording"));
        }
        self.page.line(recorded);
        let ended_by = |reason| profile.sources.iter().any(|s| s.end == Some(reason));
        if ended_by(EndReason::Duration) {
            self.page.line("          until --duration had passed");
        } else if ended_by(EndReason::Interrupted) {
            self.page.line("          until it was interrupted");
        }
        let cpu = profile.cpu();
        let mut used = format!(
            "CPU       {} s in {} and {}",
            seconds(cpu),
            counted(profile.processes.len(), "process"),
            counted(profile.threads().count(), "thread"),
        );
        if duration > Micros::ZERO {
            used += &format!(
                ", {:.2} cores on average",
                cpu.seconds() / duration.seconds()
            );
        }
        self.page.line(used);
        for warning in profile.warnings.iter().take(self.top) {
            self.page.line(format!("Warning   {warning}"));
        }
        self.more(profile.warnings.len(), "warning");
    }

    fn processes(&mut self) {
        let mut processes: Vec<&Process> = self.profile.processes.iter().collect();
        if processes.is_empty() {
            return;
        }
        processes.sort_by_cached_key(|process| Reverse(process.cpu()));
        let rest = processes.split_off(self.top.min(processes.len()));
        // A process that failed is of interest however little it did.
        let (mut failed, mut rest): (Vec<&Process>, Vec<&Process>) = rest
            .into_iter()
            .partition(|p| p.exit.is_some_and(|exit| exit != Exit::Code(0)));
        failed.sort_by_key(|process| !matches!(process.exit, Some(Exit::Signal(_))));
        let unlisted_failures = failed.split_off(self.top.min(failed.len()));
        rest.extend(&unlisted_failures);

        let row = |process: &Process| {
            let estimated = if process.cpu_is_charged() { "" } else { "~" };
            [
                self.name(process),
                or_unknown(process.ppid),
                format!("{estimated}{}", seconds(process.cpu())),
                count(process.threads.len() as u64),
                process.python.clone().unwrap_or("-".to_owned()),
                match process.exit {
                    Some(Exit::Code(code)) => format!("exit {code}"),
                    Some(Exit::Signal(signal)) => signal_name(signal),
                    None if process.ended => "ended".to_owned(),
                    None if self.profile.sources[process.source].complete => "ran on".to_owned(),
                    None => "?".to_owned(),
                },
                short_command(process),
            ]
        };
        let rows = processes.into_iter().chain(failed).map(row).collect();
        self.page
            .heading("Processes (CPU time as the kernel counts it)");
        let heads = [
            "pid", "parent", "CPU s", "threads", "Python", "end", "command",
        ];
        self.page.table(4, heads, rows);
        if !rest.is_empty() {
            let cpu = seconds(rest.iter().map(|process| process.cpu()).sum());
            let mut more = format!("and {} with {cpu} s of CPU", more(rest.len(), "process"));
            if !unlisted_failures.is_empty() {
                more += &format!(", of which {} failed", unlisted_failures.len());
            }
            self.page.item(more);
        }
    }

    fn threads(&mut self) {
        let mut threads: Vec<(&Process, &Thread)> = self.profile.threads().collect();
        if threads.is_empty() {
            return;
        }
        threads.sort_by_key(|(_, thread)| Reverse((thread.cpu(), thread.wall())));
        let rest = threads.split_off(self.top.min(threads.len()));
        let row = |(process, thread): (&Process, &Thread)| {
            [
                self.name(process),
                or_unknown(thread.tid),
                seconds(thread.wall()),
                seconds(thread.cpu()),
                seconds(thread.sampled.runnable),
                seconds(thread.sampled.blocked),
                process.gil(thread).map_or("-".to_owned(), seconds),
                clip(&thread.name, 32),
            ]
        };
        let rows = threads.into_iter().map(row).collect();
        self.page
            .heading("Threads (seconds; all but CPU are estimated from samples)");
        let heads = [
            "pid",
            "tid",
            "wall",
            "CPU",
            "wait for CPU",
            "blocked",
            "holds GIL",
            "name",
        ];
        self.page.table(7, heads, rows);
        if !rest.is_empty() {
            let cpu = seconds(rest.iter().map(|(_, thread)| thread.cpu()).sum());
            self.page.item(format!(
                "and {} with {cpu} s of CPU",
                more(rest.len(), "thread")
            ));
        }
    }

    fn hotspots(&mut self) {
        let mut hot = Hotspots::new(self.profile);
        hot.python_functions.sort_by_key(|spot| Reverse(spot.total));
        // Below a thousandth there is little but chance.
        let least = Micros(hot.cpu.0 / 1000);
        hot.python_lines.retain(|spot| spot.own > least);
        hot.python_functions.retain(|spot| spot.total > least);
        hot.native_functions.retain(|spot| spot.own > least);
        for (title, column, spots) in [
            (
                "Python lines by own CPU time, with the native code that they call (estimated)",
                "line",
                hot.python_lines,
            ),
            (
                "Python functions by total CPU time (estimated)",
                "function",
                hot.python_functions,
            ),
            (
                "Native functions by own CPU time (estimated)",
                "function",
                hot.native_functions,
            ),
        ] {
            if spots.is_empty() {
                continue;
            }
            let row = |spot: &Hotspot| {
                [
                    seconds(spot.own),
                    percent(spot.own.0, hot.cpu.0),
                    seconds(spot.total),
                    percent(spot.total.0, hot.cpu.0),
                    short_frame(&spot.frame),
                ]
            };
            self.page.heading(title);
            let rows = spots.iter().take(self.top).map(row).collect();
            self.page
                .table(4, ["own s", "own", "total s", "total", column], rows);
        }
    }

    fn waits(&mut self) {
        let all = waits(self.profile);
        if all.is_empty() {
            return;
        }
        // Idle pools of native threads would crowd out the lines that the user wrote.
        let (python, native): (Vec<_>, Vec<_>) = all.iter().partition(|wait| {
            wait.place
                .is_some_and(|frame| frame.kind == FrameKind::Python)
        });
        let natives = native
            .len()
            .min(self.top - python.len().min(self.top - self.top / 3));
        let shown = python
            .iter()
            .take(self.top - natives)
            .chain(&native[..natives]);
        let rows = shown.map(|wait| {
            [
                seconds(wait.blocked),
                count(wait.threads as u64),
                clip(wait.function.unwrap_or("?"), 40),
                wait.place.map_or("?".to_owned(), short_frame),
            ]
        });
        self.page.heading(
            "Where threads are blocked, Python lines first (estimated, summed over threads)",
        );
        self.page
            .table(2, ["seconds", "threads", "in", "from"], rows.collect());
        self.more(all.len(), "place");
    }

    fn quality(&mut self) {
        let quality = self.profile.quality();
        let share = |part| format!("{} ({})", count(part), percent(part, quality.samples));
        self.page.heading("Data quality");
        self.page.item(format!(
            "{} sampled, {} lost, {} rejected",
            counted(quality.samples as usize, "stack"),
            count(quality.losses.lost),
            count(quality.losses.rejected),
        ));
        if quality.samples == 0 {
            self.page
                .item("A short job needs a higher --rate to be seen.");
        } else {
            self.page.item(format!(
                "{} do not reach their root; {} were scanned, and may name a wrong caller",
                share(quality.truncated),
                share(quality.scanned),
            ));
        }
        if quality.unsampled_cpu > Micros::ZERO {
            self.page.item(format!(
                "{} s of CPU time ({}) is in no sample, and so in no line or function above",
                seconds(quality.unsampled_cpu),
                percent(quality.unsampled_cpu.0, self.profile.cpu().0),
            ));
        }
        if quality.losses.calls > 0 {
            let calls = count(quality.losses.calls);
            self.page
                .item(format!("{calls} probed calls could not be counted"));
        }
        if quality.losses.events > 0 {
            let events = count(quality.losses.events);
            self.page.item(format!(
                "{events} forks, execs, exits or library loads were missed"
            ));
        }
        let notes = self.profile.notes();
        for note in notes.iter().take(self.top) {
            self.page.item(format!("Note: {note}"));
        }
        self.more(notes.len(), "note");
    }

    /// Says how many of `all` rows were beyond the top.
    pub fn more(&mut self, all: usize, noun: &str) {
        if all > self.top {
            self.page
                .item(format!("and {}", more(all - self.top, noun)));
        }
    }
}

fn more(number: usize, noun: &str) -> String {
    counted(number, &format!("more {noun}"))
}
