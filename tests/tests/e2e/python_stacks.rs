//! Python stacks that are hard to get right.

use std::process::Command;

use xprof_tests::{Outcome, Python, Skip, Stack, Suite, Test};

use crate::clock::{assert_cpu, assert_seconds, number};

pub fn add(suite: &mut Suite) {
    suite.on_one_python("two_chains_never_mix", two_chains);
    suite.on_one_python("c_calls_back_into_python", callbacks);
    suite.on_one_python("generators_coroutines_threads", suspended);
    suite.on_one_python("900_frames_are_whole", deep);
    suite.on_one_python("far_deeper_is_marked", far_deeper);
    suite.on_one_python("reused_code_addresses", reused_code);
}

/// `python`, able to import `bridge.c`.
pub fn with_bridge(t: &Test, python: &Python) -> Result<Command, Skip> {
    let include = format!("-I{}", python.include().display());
    t.compile("bridge.so", &["bridge.c"], &["-shared", "-fPIC", &include])?;
    let mut command = python.command();
    command.env("PYTHONPATH", t.dir());
    Ok(command)
}

fn line_of(stack: &Stack, function: &str) -> Option<u32> {
    stack.place(function).map(|(_, line)| line)
}

fn two_chains(t: &Test, python: &Python) -> Outcome {
    const CHAINS: [&[&str]; 2] = [
        &["<module>", "main", "a1", "a2", "a3"],
        &["<module>", "main", "b1", "b2", "b3", "b4"],
    ];
    t.need_root()?;
    let mut job = python.command();
    let run = t.record(&["--rate", "1999"], job.arg(t.workload("chains.py")));
    let result = run.job.result();
    let line = |mark: &str| t.marked_line("chains.py", mark);

    let can_exist = |stack: &Stack| {
        let names = stack.names_in("/chains.py");
        let calls_from_its_line = |pair: &[&str]| match pair {
            ["<module>", _] => true,
            ["main", callee] => line_of(stack, "main") == Some(line(&format!("calls {callee}"))),
            _ => line_of(stack, pair[0]) == Some(line(pair[0])),
        };
        CHAINS.iter().any(|chain| chain.starts_with(&names))
            && names.windows(2).all(calls_from_its_line)
    };
    for weight in ["cpu", "wall"] {
        let stacks = run.folded(&["--weight", weight]);
        stacks.assert_all("is a stack that can exist", can_exist);
    }
    let cpu = run.folded(&[]);
    assert_seconds(&cpu.with("main"), number(&result["seconds"]), "main");
    for leaf in ["a3", "b4"] {
        cpu.assert_share(1.0, leaf, |stack| stack.has(leaf));
    }
    Ok(())
}

fn callbacks(t: &Test, python: &Python) -> Outcome {
    const CHAIN: [&str; 9] = [
        "<module>", "top", "c_outer", "c_inner", "middle", "helper", "c_outer", "c_inner", "bottom",
    ];
    t.need_root()?;
    let run = t.record(&[], with_bridge(t, python)?.arg(t.workload("callbacks.py")));
    let wall = run.folded(&["--weight", "wall"]);
    for leaf in ["spin", "c_compute_without_gil", "c_sleep_with_gil"] {
        let stacks = wall.filter(|stack| stack.has(leaf) && !stack.has("called_back"));
        assert!(stacks.seconds() > 0.3, "too little of {leaf} in\n{wall}");
        stacks.assert_all("has its frames in call order", |stack| {
            !stack.is_truncated() && stack.has_chain(&[&CHAIN[..], &[leaf]].concat())
        });
    }
    let through_ctypes = [
        "<module>",
        "through_ctypes",
        "ffi_call",
        "c_plain",
        "called_back",
    ];
    let stacks = wall.with("called_back");
    stacks.assert_all("has its frames in call order", |stack| {
        !stack.is_truncated() && stack.has_in_order(&through_ctypes)
    });
    Ok(())
}

fn suspended(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let mut job = python.command();
    let run = t.record(&["--rate", "499"], job.arg(t.workload("suspended.py")));
    let (result, cpu) = (run.job.result(), run.folded(&[]).with("spin"));
    let in_thread: &[&str] = match python.minor() {
        ..11 => &["<lambda>", "in_thread"],
        _ => &["<lambda>", "Worker.in_thread"],
    };
    let chains: [(&str, &[&str]); 5] = [
        (
            "producer",
            &["<module>", "consumer", "delegate", "producer"],
        ),
        ("left_leaf", &["<module>", "left", "left_leaf"]),
        ("right_leaf", &["<module>", "right", "right_leaf"]),
        ("streamer", &["<module>", "right", "right_leaf", "streamer"]),
        ("in_thread", in_thread),
    ];
    for (function, chain) in chains {
        let stacks = cpu.filter(|stack| stack.names_in("/suspended.py") == chain);
        assert_seconds(&stacks, number(&result["cpu"][function]), function);
    }
    cpu.assert_all("has no suspended frame, and lacks none", |stack| {
        let names = stack.names_in("/suspended.py");
        !stack.is_truncated() && chains.iter().any(|(_, chain)| names == *chain)
    });
    for function in ["consumer", "delegate", "producer", "left"] {
        let line = Some(t.marked_line("suspended.py", function));
        let stacks = cpu.with(function);
        stacks.assert_all("is where it resumed", |s| line_of(s, function) == line);
    }
    Ok(())
}

fn deep(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let run = t.record(&[], python.command().arg(t.workload("deep.py")).arg("900"));
    assert_cpu(&run.folded(&[]), &run.job.result());
    // Before 3.11 each Python call also nests C frames, which may outgrow the copy of the stack.
    let native_stack_fits = python.minor() >= 11;
    let chain = [&["<module>"][..], &["descend"; 900], &["bottom"]].concat();
    let wall = run.folded(&["--weight", "wall"]);
    for leaf in ["spin", "rest"] {
        wall.with(leaf).assert_all("has all 900 frames", |stack| {
            stack.names_in("/deep.py").starts_with(&chain)
                && !(native_stack_fits && stack.is_truncated())
        });
    }
    Ok(())
}

fn far_deeper(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let run = t.record(&[], python.command().arg(t.workload("deep.py")).arg("9000"));
    let cpu = run.folded(&[]);
    assert_cpu(&cpu, &run.job.result());
    let innermost = [&["descend"; 500][..], &["bottom", "spin"]].concat();
    cpu.with("spin")
        .assert_all("is marked, and keeps its leaf", |stack| {
            stack.is_truncated() && stack.has_chain(&innermost) && !stack.has("<module>")
        });
    let quality = run.report().quality;
    assert!(quality.truncated >= 50, "{quality:?}");
    Ok(())
}

fn reused_code(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let mut job = python.command();
    let run = t.record(&["--rate", "499"], job.arg(t.workload("reused_code.py")));
    let (result, cpu) = (run.job.result(), run.folded(&[]));
    let generations = result["cpu"].as_array().expect("a list of times");
    assert!(
        number(&result["addresses"]) < generations.len() as f64,
        "the workload reused no address"
    );
    for (generation, own) in generations.iter().enumerate() {
        let name = format!("generation_{generation:02}");
        let stacks = cpu.with(&name);
        assert_seconds(&stacks, number(own), &name);
        let caller = ["even", "odd"][generation % 2];
        stacks.assert_all("has its own caller", |s| s.has_chain(&[caller, &name]));
    }
    Ok(())
}
