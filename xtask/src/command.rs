//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use serde_json::Value;
pub use xprof_tests::checkout;

/// The command line, without the environment.
fn words(command: &Command) -> String {
    let words: Vec<&OsStr> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .collect();
    format!("`{}`", words.join(OsStr::new(" ")).display())
}

/// Runs `command` on our terminal. It must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status();
    let status = status.with_context(|| format!("cannot start {}", words(command)))?;
    ensure!(status.success(), "{} failed: {status}", words(command));
    Ok(())
}

/// The standard output of `command`, which must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.stderr(Stdio::inherit()).output();
    let done = done.with_context(|| format!("cannot start {}", words(command)))?;
    ensure!(
        done.status.success(),
        "{} failed: {}",
        words(command),
        done.status
    );
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// The cargo that runs us, in the root of the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Build scripts watch some of the variables that `cargo run` sets for us, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command.current_dir(checkout());
    command
}

/// `program` as root, through sudo if need be, with these variables.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, &OsStr)]) -> Command {
    if Uid::effective().is_root() {
        let mut command = Command::new(program);
        command.envs(variables.iter().copied());
        return command;
    }
    let mut command = Command::new("sudo");
    command.arg("env");
    for (name, value) in variables {
        command.arg([OsStr::new(name), value].join(OsStr::new("=")));
    }
    command.arg(program);
    command
}

/// Runs `cargo ARGUMENTS`, and gives the name and path of each executable that it built.
pub fn build(arguments: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    let format = "--message-format=json-render-diagnostics";
    let messages = output(cargo().args(arguments).args(["--locked", format]))?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let name = message["target"]["name"].as_str()?.to_owned();
        Some((name, PathBuf::from(message["executable"].as_str()?)))
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// The binary to run: the one that `XPROF_BIN` names, or else a release build of the checkout.
pub fn xprof() -> Result<PathBuf> {
    if let Some(path) = env::var_os("XPROF_BIN").map(PathBuf::from) {
        let found = path.canonicalize();
        return found.with_context(|| format!("XPROF_BIN names {}", path.display()));
    }
    let built = build(&["build", "--release", "--package=xprof"])?;
    let (_, path) = built.into_iter().next().context("cargo built no xprof")?;
    Ok(path)
}
