//! Memory and files that are not there when they are read.

use xprof_tests::{Outcome, Python, Suite, Test};

use crate::clock::assert_cpu;
use crate::processes::shell;

pub fn add(suite: &mut Suite) {
    suite.on_one_python("absent_pages_are_read_later", absent_pages);
    suite.test("a_program_is_overwritten_between_its_runs", overwritten);
}

fn absent_pages(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let library = t.compile("absent.so", &["absent_pages.c"], &["-shared", "-fPIC"])?;
    let mut job = python.command();
    let run = t.record(&[], job.arg(t.workload("absent_pages.py")).arg(library));
    let cpu = run.folded(&[]);
    assert_cpu(&cpu, &run.job.result());
    let line = t.marked_line("absent_pages.py", "outer");
    (cpu.with("work_without")).assert_all("is whole", |stack| {
        !stack.is_truncated()
            && stack.names().filter(|&name| name == "descend").count() == 101
            && stack.place("outer").is_some_and(|(_, at)| at == line)
    });
    Ok(())
}

fn overwritten(t: &Test) -> Outcome {
    t.need_root()?;
    t.compile("a", &["built.c"], &["-DNAME=first"])?;
    t.compile("b", &["built.c"], &["-DNAME=second"])?;
    let mut job = shell("for i in 1 2 3 4 5; do cp a run; ./run a; cp b run; ./run b; done; :>run");
    let run = t.record(&[], job.current_dir(t.dir()));
    let report = run.report();
    assert!(report.complete);
    for (command, own, other) in [
        ("./run a", "first", "second"),
        ("./run b", "second", "first"),
    ] {
        let runs = report.processes.iter().filter(|it| it.command == command);
        let pids: Vec<String> = runs.map(|it| format!("--pid={}", it.pid)).collect();
        assert_eq!(pids.len(), 5);
        let cpu = run.folded(&Vec::from_iter(pids.iter().map(String::as_str)));
        cpu.assert_share(60.0, "has the name of its time", |stack| stack.has(own));
        cpu.assert_all("has no name of another time", |stack| !stack.has(other));
    }
    Ok(())
}
