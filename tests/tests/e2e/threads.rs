//! Wall, CPU and GIL time of threads that run, sleep and wait.

use std::process::Command;

use serde_json::Value;
use xprof_tests::{Folded, Outcome, Python, Suite, Test};

use crate::clock::{assert_cpu, assert_seconds, number};
use crate::python_stacks::with_bridge;

pub fn add(suite: &mut Suite) {
    suite.on_one_python("sleeping_waiting_spinning", three_threads);
    suite.on_one_python("two_spinners_share_the_gil", rivals);
    suite.on_one_python("gil_is_not_cpu", gil_is_not_cpu);
}

struct Scene {
    result: Value,
    wall: Folded,
    gil: Folded,
    has_gil: bool,
}

impl Scene {
    /// Records a scene of `thread_states.py`, and checks each thread's wall and CPU time.
    #[track_caller]
    fn record(t: &Test, python: &Python, mut job: Command, scene: &str) -> Scene {
        let run = t.record(&[], job.arg(t.workload("thread_states.py")).arg(scene));
        let (result, wall) = (run.job.result(), run.folded(&["--weight", "wall"]));
        assert_cpu(&run.folded(&["--weight", "cpu"]), &result);
        for (function, seconds) in result["wall"].as_object().expect("times by function") {
            let stacks = wall.with(function);
            assert_seconds(&stacks, number(seconds), &format!("wall of {function}"));
            stacks.assert_all("is a whole stack of its own thread", |stack| {
                !stack.is_truncated() && stack.names_in("/thread_states.py") == ["timed", function]
            });
        }
        Scene {
            result,
            wall,
            gil: run.folded(&["--weight", "gil"]),
            has_gil: !python.is_free_threaded(),
        }
    }

    fn own_wall(&self, function: &str) -> f64 {
        number(&self.result["wall"][function])
    }

    /// Checks how long these functions together held the GIL, if there is one.
    #[track_caller]
    fn assert_gil(&self, functions: &[&str], seconds: f64) {
        let stacks = (self.gil).filter(|stack| functions.iter().any(|f| stack.has(f)));
        let seconds = if self.has_gil { seconds } else { 0.0 };
        assert_seconds(&stacks, seconds, &format!("GIL time of {functions:?}"));
    }
}

fn three_threads(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let scene = Scene::record(t, python, python.command(), "three");
    scene.assert_gil(&["spinner"], scene.own_wall("spinner"));
    scene.assert_gil(&["sleeper"], 0.0);
    scene.assert_gil(&["waiter"], 0.0);

    let sleeping = scene.wall.with("sleeper");
    sleeping.assert_share(90.0, "ends in the C library's sleep", |stack| {
        (stack.names()).any(|name| name.contains("nanosleep") || name.contains("select"))
    });
    let joining = scene.wall.with("together");
    assert_seconds(&joining, scene.own_wall("spinner"), "the main thread");
    Ok(())
}

fn rivals(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let scene = Scene::record(t, python, python.command(), "rivals");
    let rivals = ["first_rival", "second_rival"];
    if !scene.has_gil {
        scene.assert_gil(&rivals, 0.0);
        return Ok(());
    }
    // Each holds the GIL while it runs, and never both at once. While the next holder waits for a
    // CPU neither does, so on a busy machine the sum is below the wall time.
    let mut together = 0.0;
    for rival in rivals {
        let (held, used) = (scene.gil.with(rival), number(&scene.result["cpu"][rival]));
        assert!(
            held.seconds() > 0.85 * used,
            "{rival} ran {used} s:\n{held}"
        );
        together += held.seconds();
    }
    let wall = scene.own_wall(rivals[0]).max(scene.own_wall(rivals[1]));
    assert!(
        together <= 1.1 * wall,
        "one GIL was held for {together:.3} s in {wall:.3} s"
    );
    Ok(())
}

fn gil_is_not_cpu(t: &Test, python: &Python) -> Outcome {
    t.need_root()?;
    let scene = Scene::record(t, python, with_bridge(t, python)?, "c");
    scene.assert_gil(&["sleeper_with_gil"], scene.own_wall("sleeper_with_gil"));
    scene.assert_gil(&["worker_without_gil"], 0.0);
    Ok(())
}
