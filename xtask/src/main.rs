//! `cargo xtask`: the tasks of a developer. Each installs what it needs.

mod apt;
mod cache;
mod command;
mod conda;
mod ebpf;
mod setup;
mod test;
mod venv;

use std::process::ExitCode;

use clap::Parser;
use nix::sys::stat::{Mode, umask};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed eBPF object
    Ebpf(ebpf::Options),
    /// Install what the tests need, and run them
    Test(test::Options),
}

fn main() -> ExitCode {
    // The test user must be able to read what is installed.
    umask(Mode::from_bits_truncate(0o022));
    let result = match Task::parse() {
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Test(options) => test::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
