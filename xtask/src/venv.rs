//! PyPI's packages, in a virtual environment of Debian's Python in the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::run;
use crate::{apt, cache};

/// From 4.1 on, one wheel of mpi4py works with Open MPI and with MPICH.
const PACKAGES: [&str; 4] = ["mpi4py>=4.1,<5", "mypy", "py-spy", "ruff"];

/// The environment's `bin` folder.
pub fn install() -> Result<PathBuf> {
    let venv = xprof_tests::cache::venv();
    cache::ensure(&venv, &PACKAGES.join(" "), || {
        apt::install(&["python3-venv"])?;
        let mut python = Command::new("/usr/bin/python3");
        run(python.args(["-m", "venv"]).arg(&venv))?;
        let mut pip = Command::new(venv.join("bin/pip"));
        run(pip.args(["install", "--quiet"]).args(PACKAGES))
    })?;
    Ok(venv.join("bin"))
}
