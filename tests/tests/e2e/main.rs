//! xprof as its users see it: real jobs, recorded and read back through the command line.

use std::process::ExitCode;

use xprof_tests::Suite;

mod harness;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    suite.topic("harness", harness::add);
    suite.run()
}
