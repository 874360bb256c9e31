//! The report that scripts read. `docs/reports.md` lists the fields; add, but never rename.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::escape::is_unprintable;
use super::words::{frame_text, signal_name};
use crate::analysis::{
    CallTotal, Doubt, Hotspot, Hotspots, Micros, Process, Profile, Thread, call_totals, waits,
};
use crate::model::{Exit, FrameKind, Gap};

const SCHEMA: u32 = 1;

/// Writes the report, with the `top` functions, lines, waits and callers, and all of the rest.
pub fn write(profile: &Profile, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let text = serde_json::to_string_pretty(&report(profile, top))?;
    // JSON allows these inside a string, but a terminal would act on them.
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if c != '\n' && is_unprintable(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe.push('\n');
    out.write_all(safe.as_bytes())
}

fn report(profile: &Profile, top: usize) -> Value {
    let backends: BTreeSet<&str> = profile.headers().map(|h| h.backend.as_str()).collect();
    let backend = (!backends.is_empty()).then(|| Vec::from_iter(backends).join(","));
    let quality = profile.quality();
    let hot = Hotspots::new(profile);
    let functions = [&hot.python_functions, &hot.native_functions];
    json!({
        "schema": SCHEMA,
        "backend": backend,
        "complete": profile.is_complete(),
        "start": profile.start().map(|start| humantime::format_rfc3339_millis(start).to_string()),
        "duration_s": Micros::from(profile.duration()).seconds(),
        "quality": {
            "samples": quality.samples,
            "lost": quality.losses.lost,
            "rejected": quality.losses.rejected,
            "truncated": quality.truncated,
            "scanned": quality.scanned,
            "unsampled_cpu_s": quality.unsampled_cpu.seconds(),
            "lost_calls": quality.losses.calls,
            "lost_events": quality.losses.events,
        },
        "processes": Value::from_iter(profile.processes.iter().map(|p| process(profile, p))),
        "threads": Value::from_iter(profile.threads().map(|(p, t)| thread(profile, p, t))),
        "functions": Value::from_iter(functions.iter().flat_map(|spots| hottest(spots, top))),
        "lines": Value::from_iter(hottest(&hot.python_lines, top)),
        "waits": Value::from_iter(waits(profile).iter().take(top).map(|wait| json!({
            "function": wait.function,
            "from": wait.place.map(frame_text),
            "blocked_s": wait.blocked.seconds(),
            "threads": wait.threads,
        }))),
        "calls": Value::from_iter(call_totals(profile).iter().map(|c| calls(profile, c, top))),
        "probes": {
            "left_out": Value::from_iter(profile.apis_left_out().iter().map(|api| api.name())),
            "libraries": Value::from_iter(profile.processes.iter().flat_map(|p| libraries(profile, p))),
        },
        "kernels": [],
        "findings": [],
        "notes": profile.notes(),
        "warnings": Value::from_iter(profile.warnings.iter().map(ToString::to_string)),
    })
}

fn process(profile: &Profile, process: &Process) -> Value {
    let (exit_code, signal) = match process.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (None, Some(signal_name(signal))),
        None => (None, None),
    };
    json!({
        "host": profile.host(process),
        "pid": process.pid.map(|pid| pid.0),
        "ppid": process.ppid.map(|pid| pid.0),
        "command": process.command.join(" "),
        "rank": null,
        "python": process.python,
        "cpu_s": process.cpu().seconds(),
        "cpu_exact": process.cpu_is_charged() && profile.sources[process.source].complete,
        "exit_code": exit_code,
        "signal": signal,
    })
}

fn thread(profile: &Profile, process: &Process, thread: &Thread) -> Value {
    json!({
        "host": profile.host(process),
        "pid": process.pid.map(|pid| pid.0),
        "tid": thread.tid.map(|tid| tid.0),
        "name": thread.name,
        "wall_s": thread.wall().seconds(),
        "cpu_s": thread.cpu().seconds(),
        "runnable_s": thread.sampled.runnable.seconds(),
        "blocked_s": thread.sampled.blocked.seconds(),
        "gil_s": process.gil(thread).map(Micros::seconds),
    })
}

/// Those that are among the `top` by own time or by total time.
fn hottest(spots: &[Hotspot], top: usize) -> impl Iterator<Item = Value> {
    let mut by_total: Vec<usize> = (0..spots.len()).collect();
    by_total.sort_by_key(|&index| Reverse(spots[index].total));
    let by_own = (0..spots.len()).take(top);
    let chosen: BTreeSet<usize> = by_own.chain(by_total.into_iter().take(top)).collect();
    chosen.into_iter().map(|index| {
        let Hotspot { frame, own, total } = &spots[index];
        json!({
            "kind": if frame.kind == FrameKind::Python { "python" } else { "native" },
            "name": frame.name,
            "file": frame.file,
            "line": frame.line,
            "library": frame.library,
            "self_cpu_s": own.seconds(),
            "total_cpu_s": total.seconds(),
        })
    })
}

fn calls(profile: &Profile, total: &CallTotal, top: usize) -> Value {
    json!({
        "host": profile.host(total.process),
        "pid": total.process.pid.map(|pid| pid.0),
        "api": total.api.name(),
        "function": total.function,
        "count": total.count,
        "count_exact": total.count_exact(),
        "inexact_reason": total.doubt.map(|doubt| doubt.to_string()),
        "bytes": null,
        "time_s": total.time.map(|time| time.as_secs_f64()),
        "time_exact": total.time_exact(),
        "timed": total.timed,
        "callers": Value::from_iter(total.callers.iter().take(top).map(|caller| json!({
            "from": caller.frame.map(frame_text),
            "count": caller.count,
        }))),
        "callers_exact": total.callers_exact && total.count_exact(),
    })
}

fn libraries(profile: &Profile, process: &Process) -> impl Iterator<Item = Value> {
    process.coverage.iter().map(move |((api, library), gap)| {
        let (kind, delay) = match gap {
            None => (None, None),
            Some(Gap::Attach) => (Some("attach"), None),
            Some(Gap::Fork(delay)) => (Some("fork"), Some(delay)),
            Some(Gap::Load(delay)) => (Some("load"), Some(delay)),
            Some(Gap::NotProbed(_)) => (Some("not_probed"), None),
        };
        json!({
            "host": profile.host(process),
            "pid": process.pid.map(|pid| pid.0),
            "api": api.name(),
            "library": library,
            "gap": kind,
            "gap_s": delay.map(|delay| delay.as_secs_f64()),
            "reason": gap.as_ref().map(|gap| Doubt::Gap { library, gap }.to_string()),
        })
    })
}
