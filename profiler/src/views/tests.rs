//! The reports of made-up recordings.

use std::time::Duration;

use serde_json::{Value, json};

use super::escape::is_unprintable;
use crate::model::{Api, Exit, Gap, Record};
use crate::recording::fixture::{Recording, training};

fn text(job: &Recording) -> String {
    let mut out = Vec::new();
    super::text::write(&job.profile(), 10, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json_text(job: &Recording) -> String {
    let mut out = Vec::new();
    super::json::write(&job.profile(), 10, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[track_caller]
fn assert_line(report: &str, words: &str) {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        report.lines().any(|line| squeezed(line) == words),
        "no `{words}` in\n{report}"
    );
}

#[test]
fn the_text_has_each_kind_of_figure() {
    let report = text(&training());
    for line in [
        "Recorded 2.00 s from 2023-11-14T22:13:20Z on n1, ebpf back end, 99 Hz",
        "42 41 0.08 1 - SIGSEGV gzip -d",
        "41 41 2.00 1.00 0.20 0.80 0.40 main",
        "0.60 55.6% 0.60 55.6% forward (/job/train.py:12)",
        "0 0.0% 0.90 83.3% <module> (/job/train.py)",
        "0.60 55.6% 0.60 55.6% sgemm (libjob.so)",
        "0.80 1 poll <module> (/job/train.py:32)",
        "20 790.0 ms MPI_Recv in process 41",
        "20 from <module> (/job/train.py:32)",
        "7 stacks sampled, 3 lost, 2 rejected",
        "Note: libx.so has no symbols",
    ] {
        assert_line(&report, line);
    }
}

#[test]
fn what_was_not_probed_does_not_read_as_zero() {
    let mut job = Recording::new();
    job.process(1, 42, "a", true).process(2, 43, "b", true);
    job.cover(
        0,
        Api::Cuda,
        Some(Gap::NotProbed("its code is unknown".into())),
    );
    for (process, delay) in [(1, 900), (2, 300)] {
        job.cover(
            process,
            Api::Mpi,
            Some(Gap::Fork(Duration::from_micros(delay))),
        );
    }
    let report = text(
        job.thread(1, 1, 42, "a")
            .calls(1, 1200, 0, 0, "MPI_Send")
            .ended(),
    );
    for line in [
        ">=1,200 ? MPI_Send in process 42",
        "cuda calls of process 41 may be missing: libcuda.so was not probed: its code is unknown",
        "mpi calls of processes 42, 43 may be missing: libmpi.so was probed 900.0µs after the fork (at worst)",
        "Not probed, as no library with functions to probe was seen: cupti",
        "Not probed, as --probes left them out or xprof cannot yet: nccl, hip",
    ] {
        assert_line(&report, line);
    }
    assert!(!report.contains("no call was counted"));
}

#[test]
fn many_processes_are_summed_but_one_that_crashed_is_shown() {
    let mut job = Recording::new();
    for id in 1..=100 {
        job.process(id, 100 + id, "worker", true)
            .thread(id, id, 100 + id, "w");
        job.charge(id, 10 * u64::from(id));
    }
    let report = text(job.exit(1, Exit::Signal(9)).ended());
    assert_line(&report, "101 100 0.01 1 3.12.1 SIGKILL worker");
    assert_line(&report, "and 90 more processes with 40.94 s of CPU");
    assert!(report.lines().count() < 50);
}

#[test]
fn the_jobs_text_cannot_act_on_a_terminal() {
    let evil = "\x1b[2J\r\u{9b}\u{202e}x";
    let mut job = Recording::new();
    job.header.host = evil.into();
    job.process(0, 41, evil, true)
        .thread(0, 0, 41, evil)
        .push(Record::Note(evil.into()));
    job.run(0, 9, &format!("{evil}:1 {evil}"))
        .calls(0, 1, 1, 1, &format!("{evil}:1 {evil}"));
    job.cover(0, Api::Mpi, Some(Gap::NotProbed(evil.into())));
    for report in [text(&job), json_text(&job)] {
        assert!(
            !report.contains(|c| c != '\n' && is_unprintable(c)),
            "{report:?}"
        );
    }
    let report: Value = serde_json::from_str(&json_text(&job)).unwrap();
    assert_eq!(report["processes"][0]["command"], evil);
}

#[test]
fn the_json_has_the_documented_fields() {
    let report: Value = serde_json::from_str(&json_text(&training())).unwrap();
    for (pointer, expected) in [
        (
            "",
            json!({"schema": 1, "backend": "ebpf", "complete": true, "duration_s": 2.0,
            "kernels": [], "findings": [], "notes": ["libx.so has no symbols"], "warnings": []}),
        ),
        (
            "/quality",
            json!({"samples": 7, "lost": 3, "rejected": 2, "truncated": 1, "scanned": 1,
            "unsampled_cpu_s": 0.03}),
        ),
        (
            "/processes/0",
            json!({"host": "n1", "pid": 41, "ppid": 40, "command": "python train.py",
            "rank": null, "python": "3.12.1", "cpu_s": 1.0, "exit_code": 0, "signal": null}),
        ),
        (
            "/processes/1",
            json!({"python": null, "exit_code": null, "signal": "SIGSEGV"}),
        ),
        (
            "/threads/0",
            json!({"host": "n1", "pid": 41, "tid": 41, "name": "main", "wall_s": 2.0,
            "cpu_s": 1.0, "runnable_s": 0.2, "blocked_s": 0.8, "gil_s": 0.4}),
        ),
        ("/threads/2", json!({"gil_s": null})),
        (
            "/functions/0",
            json!({"kind": "python", "name": "forward", "self_cpu_s": 0.6}),
        ),
        (
            "/calls/0",
            json!({"host": "n1", "pid": 41, "api": "mpi", "function": "MPI_Recv",
            "count": 20, "count_exact": true, "inexact_reason": null, "bytes": null,
            "time_s": 0.79, "time_exact": true}),
        ),
        ("/probes", json!({"left_out": ["nccl", "hip"]})),
        (
            "/probes/libraries/1",
            json!({"pid": 42, "api": "cuda", "gap": "fork", "gap_s": 0.0003}),
        ),
    ] {
        for (field, value) in expected.as_object().unwrap() {
            let pointer = format!("{pointer}/{field}");
            assert_eq!(report.pointer(&pointer), Some(value), "{pointer}");
        }
    }
}
