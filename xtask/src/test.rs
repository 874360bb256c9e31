//! `cargo xtask test`: the unit tests as the user, then the end-to-end tests as root.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use xprof_tests::{FULL, SKIP_LOG, cache};

use crate::command::{self, as_root, cargo, checkout};
use crate::setup;

/// What the end-to-end tests keep of our environment under sudo.
const KEPT: [&str; 9] = [
    "CARGO_HOME",
    "RUSTUP_HOME",
    "CI",
    "PATH",
    "PYENV_ROOT",
    "RUST_BACKTRACE",
    "TMPDIR",
    "XPROF_KEEP",
    cache::VARIABLE,
];

#[derive(clap::Args)]
pub struct Options {
    /// Run every test on every Python and every MPI
    #[arg(long)]
    full: bool,
    /// Leave out the unit tests
    #[arg(long)]
    e2e: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    setup::install()?;
    let mut tally = Tally::default();
    if !options.e2e {
        unit_tests(options, &mut tally)?;
    }
    end_to_end_tests(options, &mut tally)?;

    println!();
    for skipped in &tally.skipped {
        println!("skipped {skipped}");
    }
    for failed in &tally.failed {
        println!("failed {failed}");
    }
    let (passed, failed, skipped) = (tally.passed, tally.failed.len(), tally.skipped.len());
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    ensure!(failed == 0, "tests failed");
    ensure!(passed + skipped > 0, "no test has such a name");
    Ok(())
}

fn unit_tests(options: &Options, tally: &mut Tally) -> Result<()> {
    let skips = NamedTempFile::new()?;
    let mut test = cargo();
    test.args(["test", "--locked", "--no-fail-fast", "--lib", "--bins"]);
    test.args(["--workspace", "--exclude=profiler-ebpf"]);
    test.env(SKIP_LOG, skips.path()).args(&options.filter);
    tally.run("the unit tests", &mut test)?;
    // libtest has counted these as passed.
    for skip in fs::read_to_string(skips.path())?.lines() {
        tally.passed = tally.passed.saturating_sub(1);
        tally.skipped.push(skip.to_owned());
    }
    Ok(())
}

fn end_to_end_tests(options: &Options, tally: &mut Tally) -> Result<()> {
    let xprof = command::xprof()?;
    let built = command::build(&["test", "--no-run", "--package=xprof-tests", "--test=e2e"])?;
    let (_, e2e) = built.first().context("cargo built no end-to-end tests")?;

    let pyenv = env::home_dir().map(|home| ("PYENV_ROOT", home.join(".pyenv").into()));
    let kept = KEPT.into_iter().filter_map(|v| Some((v, env::var_os(v)?)));
    let mut variables: Vec<(&str, OsString)> = pyenv.into_iter().chain(kept).collect();
    variables.push(("XPROF_BIN", xprof.into()));
    variables.push((FULL, if options.full { "1" } else { "0" }.into()));
    let variables: Vec<(&str, &OsStr)> = variables.iter().map(|(n, v)| (*n, &**v)).collect();

    let mut test = as_root(e2e, &variables);
    test.current_dir(checkout()).args(&options.filter);
    tally.run("the end-to-end tests", &mut test)
}

/// The results of all test binaries, read from their output.
#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
    skipped: Vec<String>,
}

impl Tally {
    fn run(&mut self, what: &str, command: &mut Command) -> Result<()> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {what}"))?;
        let mut pipe = child.stdout.take().context("no pipe")?;
        let (mut output, mut buffer) = (Vec::new(), [0; 4096]);
        // Not by lines: a test's name is printed when it starts, and its result when it ends.
        while let length @ 1.. = pipe.read(&mut buffer)? {
            io::stdout().write_all(&buffer[..length])?;
            io::stdout().flush()?;
            output.extend_from_slice(&buffer[..length]);
        }
        let status = child.wait()?;
        let failed_before = self.failed.len();
        self.count(&String::from_utf8_lossy(&output));
        if !status.success() && self.failed.len() == failed_before {
            self.failed.push(format!("{what}: {status}"));
        }
        Ok(())
    }

    fn count(&mut self, output: &str) {
        let lines = output.lines().filter_map(|line| line.strip_prefix("test "));
        for (name, result) in lines.filter_map(|line| line.split_once(" ... ")) {
            let name = name.trim_end();
            if result == "ok" {
                self.passed += 1;
            } else if let Some(reason) = result.strip_prefix("ignored") {
                let bare = reason.strip_prefix(" (").and_then(|r| r.strip_suffix(')'));
                let reason = bare.unwrap_or(reason.trim_start_matches([',', ' ']));
                self.skipped.push(format!("{name}: {reason}"));
            } else if result == "FAILED" {
                self.failed.push(name.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Tally;

    #[test]
    fn a_skip_is_named_and_never_counted_as_passed() {
        let mut tally = Tally::default();
        tally.count(
            "running 3 tests\n\
             test a::one     ... ok\n\
             test a::two::py ... ignored (needs root)\n\
             test a::three   ... FAILED\n\
             test result: FAILED. 1 passed; 1 failed; 1 ignored\n",
        );
        assert_eq!(tally.passed, 1);
        assert_eq!(tally.skipped, ["a::two::py: needs root"]);
        assert_eq!(tally.failed, ["a::three"]);
    }
}
