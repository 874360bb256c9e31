//! Comparing a profile with a workload's own clocks.

use serde_json::Value;
use xprof_tests::{Folded, Test};

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().expect("the workload gave this figure")
}

#[track_caller]
pub fn pid_of(result: &Value) -> u32 {
    number(&result["pid"]) as u32
}

/// Checks that `stacks` weigh `seconds`, within a tenth and three periods at the default rate.
#[track_caller]
pub fn assert_seconds(stacks: &Folded, seconds: f64, what: &str) {
    let seen = stacks.seconds();
    assert!(
        (seen - seconds).abs() <= 0.1 * seconds + 0.03,
        "{what}: {seen:.3} s in the profile, {seconds:.3} s by its own clock\n{stacks}"
    );
}

/// Checks each function of a result's `cpu` against the stacks that have it.
#[track_caller]
pub fn assert_cpu(cpu: &Folded, result: &Value) {
    for (function, seconds) in result["cpu"].as_object().expect("times by function") {
        assert_seconds(&cpu.with(function), number(seconds), function);
    }
}

/// Checks a profile of `split.py`: shares within 3 points of `result`, lines, and whole stacks.
///
/// Sampling is periodic, so it misjudges a stretch in one function by less than a sample. The
/// default run has two stretches of each function in 158 samples: at worst 1.3 points.
#[track_caller]
pub fn assert_split(t: &Test, cpu: &Folded, result: &Value) {
    let functions = ["sixty", "thirty", "ten"];
    let own = |function: &str| number(&result["cpu"][function]);
    let own_total: f64 = functions.map(own).iter().sum();
    let all = cpu.filter(|stack| functions.iter().any(|function| stack.has(function)));
    assert!(all.total() > 0, "no function of split.py in\n{cpu}");
    assert_seconds(&all, own_total, "the three functions");
    all.assert_all("reaches the root", |stack| {
        !stack.is_truncated() && stack.has_in_order(&["<module>", "main"])
    });

    let line = |mark: &str| t.marked_line("split.py", mark);
    let file = t.workload("split.py").display().to_string();
    for function in functions {
        let stacks = all.with(function);
        let share = 100.0 * stacks.seconds() / all.seconds();
        let own_share = 100.0 * own(function) / own_total;
        assert!(
            (share - own_share).abs() <= 3.0,
            "{function}: {share:.1}% in the profile, {own_share:.1}% by its own clock\n{all}"
        );

        let call = format!("main ({file}:{})", line(&format!("calls {function}")));
        let lines = line(function) - 4..=line(function) + 1;
        stacks.assert_all("is called from its line of main", |stack| {
            stack.frames.contains(&call) && stack.has_chain(&["main", function])
        });
        stacks.assert_all("is at one of its own lines", |stack| {
            (stack.place(function)).is_some_and(|(path, at)| path == file && lines.contains(&at))
        });
    }
    all.assert_share(60.0, "is at the line that does the work", |stack| {
        (functions.iter()).any(|function| stack.place(function) == Some((&file, line(function))))
    });
}
