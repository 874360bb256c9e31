//! What `cargo xtask test` installs, and where the tests find it.

use std::env;
use std::path::PathBuf;

use crate::Skip;

/// The variable that moves the cache. Every user must be able to read the folder.
pub const VARIABLE: &str = "XPROF_TEST_CACHE";

/// The file whose presence says that an environment was installed to the end.
pub const STAMP: &str = ".xprof-installed";

/// Versions of conda-forge's CPython that xprof supports. A `t` marks a free-threaded build.
pub const PYTHONS: [&str; 10] = [
    "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15",
];

/// Supported builds that not every mirror of conda-forge has. They are tested where they install.
pub const OPTIONAL_PYTHONS: [&str; 1] = ["3.15t"];

/// A version that xprof does not support.
pub const OLD_PYTHON: &str = "3.7";

pub fn root() -> PathBuf {
    env::var_os(VARIABLE).map_or_else(|| "/var/cache/xprof-tests".into(), PathBuf::from)
}

/// The virtual environment of Debian's Python that holds PyPI's packages.
pub fn venv() -> PathBuf {
    root().join("venv")
}

/// A folder in which Debian's MPICH has its usual name, `libmpi.so.12`, as mpi4py's wheel expects.
pub fn mpich_alias() -> PathBuf {
    root().join("mpich-alias")
}

pub fn conda_prefix(name: &str) -> PathBuf {
    root().join("conda").join(name)
}

/// The prefix of an installed conda environment.
pub fn conda(name: &str) -> Result<PathBuf, Skip> {
    let prefix = conda_prefix(name);
    if prefix.join(STAMP).exists() {
        return Ok(prefix);
    }
    Err(Skip::new(format!(
        "no conda environment `{name}`: `cargo xtask test` makes it with micromamba, mamba or conda"
    )))
}
