//! conda-forge's packages, each set in an environment of its own in the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::run;

/// micromamba, mamba or conda, if one is there.
pub fn client() -> Option<PathBuf> {
    let names = ["micromamba", "mamba", "conda"];
    (names.into_iter().find_map(|n| xprof_tests::program(n).ok())).or_else(|| {
        // Their shell hooks define a function, and name the program in these.
        (["MAMBA_EXE", "CONDA_EXE"].into_iter()).find_map(|v| Some(std::env::var_os(v)?.into()))
    })
}

/// The prefix of the environment `name`, made from `packages` if it is not there yet.
pub fn environment(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = xprof_tests::cache::conda_prefix(name);
    cache::ensure(&prefix, &packages.join(" "), || {
        let client = client().context("there is no micromamba, mamba or conda on PATH")?;
        let mut create = Command::new(client);
        create.args(["create", "--yes", "--quiet", "--override-channels"]);
        create.args(["--channel", "conda-forge", "--prefix"]);
        run(create.arg(&prefix).args(packages))
    })?;
    Ok(prefix)
}
