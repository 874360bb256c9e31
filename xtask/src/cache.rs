//! The folder outside the checkout that holds what the tasks install.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, Gid, Uid, access};
use xprof_tests::cache::{self, STAMP, VARIABLE};

use crate::command::{as_root, run};

/// The cache, made if need be: ours to write and everyone's to read.
pub fn root() -> Result<PathBuf> {
    let root = cache::root();
    ensure!(root.is_absolute(), "{VARIABLE} must be an absolute path");
    if !root.exists() {
        eprintln!("xtask: making {} (move it with {VARIABLE})", root.display());
        if fs::create_dir_all(&root).is_err() {
            let (user, group) = (Uid::effective().to_string(), Gid::effective().to_string());
            let options = ["-d", "-m", "755", "-o", &user, "-g", &group];
            run(as_root("install", &[]).args(options).arg(&root))?;
        }
    }
    ensure!(
        access(&root, AccessFlags::W_OK).is_ok(),
        "{} is another user's: set {VARIABLE} to a folder that all users can read",
        root.display()
    );
    Ok(root)
}

/// Calls `install` to make `folder` anew, unless it was last made to the end from this `recipe`.
pub fn ensure(folder: &Path, recipe: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_current = || fs::read_to_string(folder.join(STAMP)).is_ok_and(|made| made == recipe);
    if is_current() {
        return Ok(());
    }
    let lock = File::open(root()?)?;
    lock.lock().context("cannot lock the cache")?;
    if is_current() {
        return Ok(());
    }
    eprintln!("xtask: installing into {}: {recipe}", folder.display());
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(error).with_context(|| format!("cannot clear {}", folder.display()));
        }
        _ => fs::create_dir_all(folder.parent().context("no folder of the cache")?)?,
    }
    install()?;
    Ok(fs::write(folder.join(STAMP), recipe)?)
}
