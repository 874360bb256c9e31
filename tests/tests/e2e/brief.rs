//! Processes and waits that are over long before a sample comes.

use xprof_tests::{Outcome, Python, Suite, Test};

use crate::clock::{assert_seconds, number, pid_of};

pub fn add(suite: &mut Suite) {
    suite.test("children_keep_their_cpu_time", children);
    suite.test("naps_keep_their_python_line", naps);
    suite.test("threads_keep_their_blocked_time", threads);
}

fn children(t: &Test) -> Outcome {
    t.need_root()?;
    let mut job = Python::debian()?.command();
    let run = t.record(&[], job.arg(t.workload("brief.py")).arg("children"));
    let (report, result) = (run.report(), run.job.result());
    let children = result["figure"].as_object().expect("times by pid");
    let cpu = |pid: &String| report.process(pid.parse().expect("a pid")).cpu_s;
    let seen: f64 = children.keys().filter_map(cpu).sum();
    let own: f64 = children.values().map(number).sum();
    // A child may still be on its CPU when its parent is told its time, and so use a little more.
    assert!(
        (0.99 * own..1.5 * own).contains(&seen),
        "{seen} s in the report, {own} s by wait4"
    );
    let profile = run.folded(&[]);
    let all: f64 = report.processes.iter().filter_map(|it| it.cpu_s).sum();
    assert_seconds(&profile, all, "all CPU time");
    assert!(
        profile.with("[unsampled]").seconds() > 0.5 * own,
        "{profile}"
    );
    Ok(())
}

fn naps(t: &Test) -> Outcome {
    t.need_root()?;
    let mut job = Python::debian()?.command();
    let run = t.record(&[], job.arg(t.workload("brief.py")).arg("naps"));
    let wall = run.folded(&["--weight", "wall"]);
    let napping = wall.filter(|stack| stack.has("naps") || stack.is_truncated());
    // The kernel charges a task for its context switches, but its sampling clock misses them.
    let all = wall.filter(|it| it.has("naps") || it.is_truncated() || it.has("[unsampled]"));
    assert_seconds(&all, number(&run.job.result()["figure"]), "the naps");
    napping.assert_share(75.0, "has its Python frames", |it| it.has("naps"));
    Ok(())
}

fn threads(t: &Test) -> Outcome {
    t.need_root()?;
    let mut job = Python::debian()?.command();
    let run = t.record(&[], job.arg(t.workload("brief.py")).arg("threads"));
    let (report, result) = (run.report(), run.job.result());
    let threads = report.json["threads"].as_array().expect("a list");
    let sleepers = threads.iter().filter(|it| it["tid"] != pid_of(&result));
    let sum = |field: &str| sleepers.clone().map(|it| number(&it[field])).sum::<f64>();
    // They ask for 1.2 s. On a busy machine they also wait for the GIL, outside their own clock.
    let (blocked, waited) = (sum("blocked_s"), sum("blocked_s") + sum("runnable_s"));
    let slept = number(&result["figure"]);
    assert!(
        blocked > 1.1 && waited > 0.8 * slept,
        "{blocked} s and {waited} s of {slept} s"
    );
    assert!(
        blocked < report.duration_s,
        "{blocked} s of {} s",
        report.duration_s
    );
    Ok(())
}
