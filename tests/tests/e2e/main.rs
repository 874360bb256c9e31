//! xprof as its users see it: real jobs, recorded and read back through the command line.

use std::process::ExitCode;

use xprof_tests::Suite;

mod brief;
mod clock;
mod cuda_calls;
mod elusive;
mod failures;
mod harness;
mod install;
mod interpreters;
mod life_cycle;
mod mpi_calls;
mod native_stacks;
mod processes;
mod python_stacks;
mod readers;
mod real_jobs;
mod sudo;
mod tally;
mod terminal;
mod threads;
mod wrapper;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    suite.topic("brief", brief::add);
    suite.topic("elusive", elusive::add);
    suite.topic("harness", harness::add);
    suite.topic("wrapper", wrapper::add);
    suite.topic("terminal", terminal::add);
    suite.topic("failures", failures::add);
    suite.topic("sudo", sudo::add);
    suite.topic("interpreters", interpreters::add);
    suite.topic("real_jobs", real_jobs::add);
    suite.topic("python_stacks", python_stacks::add);
    suite.topic("native_stacks", native_stacks::add);
    suite.topic("threads", threads::add);
    suite.topic("life_cycle", life_cycle::add);
    suite.topic("readers", readers::add);
    suite.topic("install", install::add);
    suite.topic("cuda_calls", cuda_calls::add);
    suite.topic("mpi_calls", mpi_calls::add);
    suite.run()
}
