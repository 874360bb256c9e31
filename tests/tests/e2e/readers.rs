//! Each output as a real reader sees it, also when the job's names hold odd bytes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::Value;
use xprof_tests::{Finished, Outcome, Python, Recording, Run, Skip, Suite, Test, program};

use crate::clock::number;

pub fn add(suite: &mut Suite) {
    suite.on_one_python("odd_names::folded_and_report", odd_folded_and_report);
    suite.test("odd_names::flamegraph", odd_flamegraph);
    suite.test("odd_names::pprof", odd_pprof);
    suite.test("pprof_has_the_folded_weights", pprof_weights);
}

/// Names of `odd_names.py` that no format has a reason to change.
const UNICODE: [&str; 3] = [
    "begin0caf\u{e9}end0",
    "begin1\u{8a13}\u{7df4}end1",
    "begin2\u{1f525}end2",
];
const MARKUP: &str = "<injected a='1'/>&amp";

fn record_odd_names(t: &Test, python: &Python) -> Result<Run, Skip> {
    t.need_root()?;
    let mut job = python.command();
    job.arg(t.workload("odd_names.py"));
    Ok(t.record(&[], job.arg(OsStr::from_bytes(b"\xff\x1b[31m\"\n<b>"))))
}

/// Checks that each function's name is in one piece in one of `texts`.
#[track_caller]
fn assert_names_whole(run: &Run, texts: &[&str]) {
    for index in 0..number(&run.job.result()["functions"]) as usize {
        let (begin, end) = (format!("begin{index}"), format!("end{index}"));
        let whole = (texts.iter()).any(|text| text.contains(&begin) && text.contains(&end));
        assert!(whole, "no whole {begin} in {texts:#?}");
    }
    for part in UNICODE.into_iter().chain([MARKUP]) {
        assert!(
            texts.iter().any(|t| t.contains(part)),
            "no {part} in {texts:#?}"
        );
    }
}

fn odd_folded_and_report(t: &Test, python: &Python) -> Outcome {
    let run = record_odd_names(t, python)?;
    let spinning = run.folded(&[]).with("spin");
    let names: Vec<&str> = spinning.stacks.iter().flat_map(|s| s.names()).collect();
    assert_names_whole(&run, &names);
    spinning.assert_all("has one frame between main and spin", |stack| {
        let odd = stack.names().find(|name| name.starts_with("begin"));
        odd.is_some_and(|odd| stack.has_chain(&["main", odd, "spin"]))
    });

    let command = &run.report().processes[0].command;
    assert!(command.contains("odd_names.py") && command.contains("<b>"));
    let folded = run.export(&["--format", "folded"]);
    for text in [&run.report_text(), &run.job.stderr, &folded] {
        let control = text.chars().find(|c| c.is_control() && *c != '\n');
        assert_eq!(control, None, "a terminal would obey this: {text:?}");
    }
    Ok(())
}

fn odd_flamegraph(t: &Test) -> Outcome {
    let python = Python::debian()?;
    let run = record_odd_names(t, &python)?;
    let svg = t.path("odd.svg");
    run.export(&["--format", "flamegraph", "-o", &svg.to_string_lossy()]);
    let mut parser = python.command();
    let parsed = Finished::of(parser.arg(t.workload("svg_text.py")).arg(svg));
    let parsed = parsed.succeeded().result();
    let list = |name: &str| -> Vec<&str> {
        let values = parsed[name].as_array().expect("a list");
        values.iter().filter_map(Value::as_str).collect()
    };
    assert_names_whole(&run, &list("titles"));
    let tags = list("tags");
    assert!(tags.contains(&"svg"), "{tags:?}");
    assert!(
        !tags.contains(&"injected") && !tags.contains(&"b"),
        "{tags:?}"
    );
    Ok(())
}

/// What `go tool pprof VIEW` prints of an export.
fn pprof(t: &Test, recording: &Recording, weight: &str, view: &[&str]) -> Result<String, Skip> {
    let mut go = Command::new(program("go")?);
    let file = t.fresh_path("pb.gz").display().to_string();
    recording.export(&["--format", "pprof", "--weight", weight, "-o", &file]);
    go.args(["tool", "pprof", "-symbolize=none"]).args(view);
    Ok(Finished::of(go.arg(file)).succeeded().stdout)
}

fn odd_pprof(t: &Test) -> Outcome {
    let run = record_odd_names(t, &Python::debian()?)?;
    let raw = pprof(t, &run, "cpu", &["-raw"])?;
    // The format has room for line breaks in a name, so a location may take several lines.
    let locations: Vec<&str> = raw.split(" M=").flat_map(|l| l.split(" s=")).collect();
    assert_names_whole(&run, &locations);
    Ok(())
}

fn pprof_weights(t: &Test) -> Outcome {
    t.need_root()?;
    let run = t.record(&[], Python::debian()?.command().arg(t.workload("split.py")));
    for weight in ["cpu", "wall", "gil"] {
        let folded = run.folded(&["--weight", weight]);
        let top = pprof(t, &run, weight, &["-top", "-unit=us", "-nodefraction=0"])?;
        for function in ["sixty", "thirty", "ten"] {
            let row = top
                .lines()
                .find(|row| row.ends_with(&format!(" {function}")));
            let cumulative = row.and_then(|row| row.split_whitespace().nth(3));
            let micros = cumulative.and_then(|c| c.strip_suffix("us")?.parse::<f64>().ok());
            let stacks = folded.with(function);
            // Each folded line is rounded to a microsecond.
            let (expected, rounding) = (stacks.total() as f64, stacks.stacks.len() as f64);
            assert!(
                micros.is_some_and(|micros| (micros - expected).abs() <= rounding),
                "{weight} of {function} is {expected} us when folded, but:\n{top}"
            );
        }
    }
    let lines = pprof(t, &run, "cpu", &["-top", "-lines"])?;
    let place = format!("split.py:{}", t.marked_line("split.py", "sixty"));
    assert!(lines.contains(&place), "no {place} in\n{lines}");
    Ok(())
}
