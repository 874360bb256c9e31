//! Everything that the tests need from the machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::User;
use xprof_tests::TEST_USER;
use xprof_tests::cache::{OLD_PYTHON, OPTIONAL_PYTHONS, PYTHONS};

use crate::command::{as_root, run};
use crate::{apt, cache, conda, venv};

const DEBIAN: &[&str] = &[
    "binutils",
    "g++",
    "gcc",
    "git",
    "golang-go",
    "libc6-dev",
    "libmpich-dev",
    "libopenmpi-dev",
    "mpich",
    "openmpi-bin",
    "python3-dev",
    "python3-venv",
    "sudo",
    "tmux",
    "util-linux",
];

const CONDA: &[(&str, &[&str])] = &[
    (
        "cuda",
        &[
            "cuda-version=13.2",
            "cuda-compat",
            "cuda-cupti",
            "cuda-cudart-dev",
            "cuda-driver-dev",
        ],
    ),
    ("mpich", &["python=3.12", "mpich", "mpi4py"]),
    ("openmpi", &["python=3.12", "openmpi=5", "mpi4py"]),
];

/// How long a Python that could not be installed is not asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// Installs what is missing. What conda-forge cannot give is left for the tests to skip.
pub fn install() -> Result<()> {
    apt::install(DEBIAN)?;
    venv::install()?;
    alias_mpich()?;
    add_test_user()?;
    if conda::client().is_none() {
        eprintln!("xtask: no micromamba, mamba or conda: tests that need conda-forge will skip");
        return Ok(());
    }
    let pythons = PYTHONS.into_iter().chain([OLD_PYTHON]).map(python);
    let others = (CONDA.iter()).map(|(name, packages)| conda::environment(name, packages));
    for error in pythons
        .chain(others)
        .chain([torch()])
        .filter_map(Result::err)
    {
        eprintln!("xtask: {error:#}; the tests that need it will skip");
    }
    OPTIONAL_PYTHONS.into_iter().try_for_each(optional_python)
}

pub fn torch() -> Result<PathBuf> {
    conda::environment("torch", &["python=3.12", "pytorch-cpu", "numpy"])
}

fn python(version: &str) -> Result<PathBuf> {
    let package = match version.strip_suffix('t') {
        Some(number) => format!("python={number}=*_cp{}t", number.replace('.', "")),
        None => format!("python={version}"),
    };
    // Without this the solver is free to take a free-threaded build.
    let gil = ["3.13", "3.14", "3.15"].contains(&version);
    let abi = gil.then(|| format!("python_abi=*=*_cp{}", version.replace('.', "")));
    let packages: Vec<&str> = [Some(&*package), abi.as_deref()]
        .into_iter()
        .flatten()
        .collect();
    conda::environment(&format!("py{version}"), &packages)
}

fn optional_python(version: &str) -> Result<()> {
    let refusal = cache::root()?.join(format!("no-python-{version}"));
    let refused = fs::metadata(&refusal).and_then(|file| file.modified());
    if !refused.is_ok_and(|when| when.elapsed().is_ok_and(|age| age < RETRY_AFTER)) {
        match python(version) {
            Ok(_) => return Ok(()),
            Err(error) => fs::write(&refusal, format!("{error:#}\n"))?,
        }
    }
    eprintln!("xtask: conda-forge gave no Python {version}, so the matrix is without it");
    Ok(())
}

fn alias_mpich() -> Result<()> {
    let folder = xprof_tests::cache::mpich_alias();
    cache::ensure(&folder, "a link to Debian's MPICH", || {
        fs::create_dir(&folder)?;
        let library = "/usr/lib/x86_64-linux-gnu/libmpich.so.12";
        Ok(symlink(library, folder.join("libmpi.so.12"))?)
    })
}

fn add_test_user() -> Result<()> {
    if User::from_name(TEST_USER)?.is_some() {
        return Ok(());
    }
    eprintln!(
        "xtask: adding the user {TEST_USER}, with no password and no login. While a test needs \
         it, a file in /etc/sudoers.d lets that user run the xprof under test."
    );
    let mut useradd = as_root(
        xprof_tests::program("useradd").unwrap_or("useradd".into()),
        &[],
    );
    useradd.args(["--system", "--user-group", "--no-create-home"]);
    useradd.args(["--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"]);
    run(useradd.arg(TEST_USER))
}
