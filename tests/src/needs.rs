//! What a test needs from the machine, and what happens when that is missing.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt, thread};

use crate::cache;

/// The variable that names the file in which unit tests list their skips.
pub const SKIP_LOG: &str = "XPROF_SKIP_LOG";

/// Why a test cannot run here.
#[derive(Clone, Debug)]
pub struct Skip(String);

/// How a test that did not panic ended.
pub type Outcome = Result<(), Skip>;

impl Skip {
    pub fn new(reason: impl Into<String>) -> Skip {
        Skip(reason.into())
    }

    /// The failure that this skip is under `CI=true`.
    pub(crate) fn failure(&self) -> Option<String> {
        env::var("CI")
            .is_ok_and(|value| value == "true")
            .then(|| format!("CI=true allows no skip: {self}"))
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Runs the body of a `#[test]` that has needs.
///
/// libtest cannot skip a running test, so the skip is printed past its capture and logged, and
/// `cargo xtask test` counts the test as skipped.
pub fn unit_test(body: impl FnOnce() -> Outcome) {
    let Err(skip) = body() else { return };
    if let Some(failure) = skip.failure() {
        panic!("{failure}");
    }
    let line = format!("{}: {skip}\n", thread::current().name().unwrap_or("test"));
    write!(io::stderr(), "SKIPPED {line}").expect("write to standard error");
    if let Some(path) = env::var_os(SKIP_LOG) {
        let log = OpenOptions::new().append(true).open(path);
        log.and_then(|mut log| log.write_all(line.as_bytes()))
            .expect("append to the list of skips");
    }
}

/// Finds a program on `PATH` or among the administrator's.
pub fn program(name: &str) -> Result<PathBuf, Skip> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
        .ok_or_else(|| Skip::new(format!("`{name}` is not installed")))
}

/// A Python with PyTorch for the CPU.
pub struct Torch {
    pub python: PathBuf,
}

impl Torch {
    pub fn find() -> Result<Torch, Skip> {
        let python = cache::conda("torch")?.join("bin/python");
        Ok(Torch { python })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.python)
    }
}

/// NVIDIA's real libraries, which load without a GPU.
pub struct Nvidia {
    pub libcuda: PathBuf,
    pub libcupti: PathBuf,
    /// The folder of `cuda.h`.
    pub include: PathBuf,
}

impl Nvidia {
    pub fn find() -> Result<Nvidia, Skip> {
        let prefix = cache::conda("cuda")?;
        Ok(Nvidia {
            libcuda: prefix.join("cuda-compat/libcuda.so.1"),
            libcupti: prefix.join("lib/libcupti.so.13"),
            include: prefix.join("targets/x86_64-linux/include"),
        })
    }
}
