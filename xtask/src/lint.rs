//! `cargo xtask lint`: the formatters and linters of Rust and Python.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{self, cargo, checkout};
use crate::{apt, ebpf, venv};

/// Runs every check, also after one has failed.
pub fn run() -> Result<()> {
    apt::install(&["git"])?;
    let tools = venv::install()?;
    let mut git = Command::new("git");
    git.args([
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]);
    let files = command::output(git.arg("*.py").current_dir(checkout()))?;
    let files = (files.split_terminator('\0')).filter(|file| checkout().join(file).exists());
    let all: Vec<&str> = files.collect();
    let typed: Vec<&str> = (all.iter().copied().filter(|f| !f.starts_with("tests/"))).collect();

    let python = |tool: &str, arguments: &[&str], files: &[&str]| {
        let mut tool = Command::new(tools.join(tool));
        command::run(tool.args(arguments).args(files).current_dir(checkout()))
    };
    let mut clippy = cargo();
    clippy.args(["clippy", "--locked", "--all-targets"]);
    clippy.args([
        "--workspace",
        "--exclude=profiler-ebpf",
        "--",
        "-D",
        "warnings",
    ]);
    let results = [
        command::run(cargo().args(["fmt", "--all", "--check"])),
        python("ruff", &["format", "--check"], &all),
        python("ruff", &["check"], &all),
        python("mypy", &["--strict"], &typed),
        command::run(&mut clippy),
        ebpf::clippy(),
    ];
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    for failure in &failures {
        eprintln!("xtask: {failure:#}");
    }
    ensure!(failures.is_empty(), "{} checks failed", failures.len());
    Ok(())
}
