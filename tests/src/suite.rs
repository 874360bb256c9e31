//! The list of tests, spread over the matrix of Pythons and MPIs, and its runner.

use std::process::ExitCode;
use std::sync::Arc;
use std::{env, panic};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::test::Stage;
use crate::{Mpi, Outcome, Python, Skip, Test};

/// The variable that, when `1`, selects the whole matrix.
pub const FULL: &str = "XPROF_FULL";

type Body = Box<dyn FnOnce(&Test) -> Outcome + Send>;

pub struct Suite {
    full: bool,
    topic: &'static str,
    tests: Vec<(String, Body)>,
}

impl Default for Suite {
    fn default() -> Suite {
        Suite {
            full: env::var(FULL).is_ok_and(|value| value == "1"),
            topic: "",
            tests: Vec::new(),
        }
    }
}

impl Suite {
    /// Lets `add` add tests, whose names begin with `name`.
    pub fn topic(&mut self, name: &'static str, add: fn(&mut Suite)) {
        self.topic = name;
        add(self);
    }

    /// Runs the tests, one at a time, with libtest's command line and output.
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads = Some(1);
        // The runner gives the message under the test's name.
        panic::set_hook(Box::new(|panic| {
            if let Some(place) = panic.location() {
                eprintln!("panicked at {place}");
            }
        }));
        let stage = Arc::new(Stage::new());
        let trials = self.tests.into_iter().map(|(name, body)| {
            let stage = Arc::clone(&stage);
            Trial::ignorable_test(name, move || match body(&Test::new(stage)) {
                Ok(()) => Ok(Completion::Completed),
                Err(skip) => match skip.failure() {
                    Some(failure) => Err(failure.into()),
                    None => Ok(Completion::ignored_with(skip)),
                },
            })
        });
        libtest_mimic::run(&arguments, trials.collect()).exit_code()
    }

    /// Whether the whole matrix was asked for.
    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn test(&mut self, name: &str, body: impl FnOnce(&Test) -> Outcome + Send + 'static) {
        let name = format!("{}::{name}", self.topic);
        self.tests.push((name, Box::new(body)));
    }

    /// A test on Debian's Python; with `--full`, on each.
    pub fn on_one_python(&mut self, name: &str, body: fn(&Test, &Python) -> Outcome) {
        self.spread(name, Python::matrix(), self.full, body);
    }

    /// A smoke test, always on each Python.
    pub fn on_each_python(&mut self, name: &str, body: fn(&Test, &Python) -> Outcome) {
        self.spread(name, Python::matrix(), true, body);
    }

    /// A test on Debian's Open MPI; with `--full`, on each MPI.
    pub fn on_one_mpi(&mut self, name: &str, body: fn(&Test, &Mpi) -> Outcome) {
        self.spread(name, Mpi::matrix(), self.full, body);
    }

    /// A smoke test, always on each MPI.
    pub fn on_each_mpi(&mut self, name: &str, body: fn(&Test, &Mpi) -> Outcome) {
        self.spread(name, Mpi::matrix(), true, body);
    }

    fn spread<T: Send + 'static>(
        &mut self,
        name: &str,
        matrix: Vec<(String, Result<T, Skip>)>,
        whole: bool,
        body: fn(&Test, &T) -> Outcome,
    ) {
        let cells = if whole { matrix.len() } else { 1 };
        for (cell, found) in matrix.into_iter().take(cells) {
            self.test(&format!("{name}::{cell}"), move |t| body(t, &found?));
        }
    }
}
