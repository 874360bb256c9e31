//! Debian's packages.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use crate::command::{as_root, run};

/// Installs those of `packages` that are missing. Where there is no apt, it only names them.
pub fn install(packages: &[&str]) -> Result<()> {
    if xprof_tests::program("apt-get").is_err() {
        eprintln!("xtask: no apt-get here to install: {}", packages.join(" "));
        return Ok(());
    }
    let missing: Vec<&str> = (packages.iter().copied().filter(|p| !is_installed(p))).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing with apt-get: {}", missing.join(" "));
    update()?;
    let options = ["install", "--yes", "--no-install-recommends"];
    run(apt_get().args(options).args(missing))
}

/// Refreshes the lists of packages, once a run.
pub fn update() -> Result<()> {
    static FRESH: AtomicBool = AtomicBool::new(false);
    if FRESH.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    run(apt_get().arg("update"))
}

fn apt_get() -> Command {
    let mut command = as_root("apt-get", &[("DEBIAN_FRONTEND", "noninteractive".as_ref())]);
    command.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}

fn is_installed(package: &str) -> bool {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status}\n", package]);
    query.output().is_ok_and(|done| {
        (String::from_utf8_lossy(&done.stdout).lines()).any(|status| status == "installed")
    })
}
