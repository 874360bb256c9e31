//! xprof as its users see it: real jobs, recorded and read back through the command line.

use std::process::ExitCode;

use xprof_tests::Suite;

mod failures;
mod harness;
mod processes;
mod sudo;
mod terminal;
mod wrapper;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    suite.topic("harness", harness::add);
    suite.topic("wrapper", wrapper::add);
    suite.topic("terminal", terminal::add);
    suite.topic("failures", failures::add);
    suite.topic("sudo", sudo::add);
    suite.run()
}
