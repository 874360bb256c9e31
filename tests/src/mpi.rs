//! The MPI implementations of the test matrix.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Skip, cache};

#[derive(Clone, Debug)]
pub struct Mpi {
    /// Such as `debian-openmpi` or `conda-mpich`.
    pub name: String,
    pub mpiexec: PathBuf,
    /// The library that implements the `PMPI_` functions.
    pub library: PathBuf,
    /// A Python whose mpi4py works with this MPI when it is started by [`Mpi::launch`].
    pub python: PathBuf,
    mpicc: PathBuf,
}

impl Mpi {
    /// Every MPI by name, or why it is missing. The first is Debian's Open MPI.
    pub fn matrix() -> Vec<(String, Result<Mpi, Skip>)> {
        [
            ("debian-openmpi", Mpi::debian("openmpi", "libmpi.so.40")),
            ("debian-mpich", Mpi::debian("mpich", "libmpich.so.12")),
            ("conda-openmpi", Mpi::conda("openmpi", "libmpi.so.40")),
            ("conda-mpich", Mpi::conda("mpich", "libmpi.so.12")),
        ]
        .into_iter()
        .map(|(name, mpi)| (name.to_owned(), mpi))
        .collect()
    }

    fn debian(flavour: &str, library: &str) -> Result<Mpi, Skip> {
        let mpi = Mpi {
            name: format!("debian-{flavour}"),
            mpiexec: format!("/usr/bin/mpiexec.{flavour}").into(),
            library: Path::new("/usr/lib/x86_64-linux-gnu").join(library),
            python: cache::venv().join("bin/python"),
            mpicc: format!("/usr/bin/mpicc.{flavour}").into(),
        };
        let stamp = cache::venv().join(cache::STAMP);
        let parts = [&mpi.mpiexec, &mpi.mpicc, &mpi.library, &stamp];
        match parts.iter().find(|part| !part.exists()) {
            None => Ok(mpi),
            Some(part) => Err(Skip::new(format!(
                "no {}: `cargo xtask test` installs it",
                part.display()
            ))),
        }
    }

    fn conda(flavour: &str, library: &str) -> Result<Mpi, Skip> {
        let prefix = cache::conda(flavour)?;
        Ok(Mpi {
            name: format!("conda-{flavour}"),
            mpiexec: prefix.join("bin/mpiexec"),
            library: prefix.join("lib").join(library),
            python: prefix.join("bin/python"),
            mpicc: prefix.join("bin/mpicc"),
        })
    }

    pub fn is_open_mpi(&self) -> bool {
        self.name.ends_with("openmpi")
    }

    /// `mpiexec -n RANKS` on this machine alone, with any number of cores. Add the program.
    pub fn launch(&self, ranks: u32) -> Command {
        let mut command = Command::new(&self.mpiexec);
        command.env("MPI4PY_LIBMPI", &self.library);
        if self.name == "debian-mpich" {
            command.env("LD_LIBRARY_PATH", cache::mpich_alias());
        }
        if self.is_open_mpi() {
            command.args(["--allow-run-as-root", "--oversubscribe"]);
            command.args(["--bind-to", "none"]);
            command.args(["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]);
        } else {
            command.env("UCX_TLS", "self,sm");
            command.args(["-launcher", "fork", "-hosts", "127.0.0.1"]);
        }
        command.args(["-n", &ranks.to_string()]);
        command
    }

    /// The compiler wrapper, set to use the system's compiler.
    pub fn compiler(&self) -> Command {
        let mut command = Command::new(&self.mpicc);
        command.env("OMPI_CC", "gcc").env("MPICH_CC", "gcc");
        // The wrapper of conda-forge's MPICH leaves it out.
        let folder = self.library.parent().expect("a library is in a folder");
        command.arg(format!("-Wl,-rpath,{}", folder.display()));
        command
    }
}
