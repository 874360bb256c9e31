//! `cargo xtask`: the tasks of a developer. Each installs what it needs.

mod apt;
mod bench;
mod cache;
mod command;
mod conda;
mod ebpf;
mod initramfs;
mod lint;
mod setup;
mod test;
mod venv;
mod vm;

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
    /// Check formatting, and run clippy, ruff and mypy
    Lint,
    /// Run xprof on an old Debian kernel under QEMU
    Vm(vm::Options),
    /// Measure what xprof, py-spy and Austin cost
    Bench(bench::Options),
}

fn main() -> ExitCode {
    // The test user must be able to read what is installed.
    umask(Mode::from_bits_truncate(0o022));
    let result = match Task::parse() {
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Lint => lint::run(),
        Task::Vm(options) => vm::run(&options),
        Task::Bench(options) => bench::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
