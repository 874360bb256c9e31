//! What can be known of a command before it runs.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};

use super::Error;

/// Where `execvp` looks when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Fails as `execvp` will if it finds nothing to run, before a password is asked for.
pub fn check(program: &Path) -> Result<(), Error> {
    search(program, env::var_os("PATH")).map_err(|source| Error::Exec {
        program: program.to_owned(),
        source,
    })
}

fn search(program: &Path, path: Option<OsString>) -> io::Result<()> {
    let runnable = |file: &Path| {
        if !fs::metadata(file)?.is_file() {
            return Err(Errno::EACCES.into());
        }
        io::Result::Ok(eaccess(file, AccessFlags::X_OK)?)
    };
    let name = program.as_os_str().as_bytes();
    if name.is_empty() || name.contains(&b'/') {
        return runnable(program);
    }
    let mut failure = Errno::ENOENT;
    for folder in env::split_paths(&path.unwrap_or(DEFAULT_PATH.into())) {
        let file = folder.join(program);
        if runnable(&file).is_ok() {
            return Ok(());
        } else if file.exists() {
            failure = Errno::EACCES;
        }
    }
    Err(failure.into())
}

/// The error for an exec that failed although [`check`] had passed.
pub fn exec_error(program: &Path, source: io::Error) -> Error {
    let program = program.to_owned();
    if source.kind() == io::ErrorKind::NotFound && check(&program).is_ok() {
        Error::NoInterpreter(program)
    } else {
        Error::Exec { program, source }
    }
}

/// The absolute paths of libraries that the user named.
pub fn libraries(named: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let resolve = |path: &Path| {
        let path = fs::canonicalize(path)?;
        let mut magic = Vec::new();
        if path.is_file() {
            File::open(&path)?.take(4).read_to_end(&mut magic)?;
        }
        if magic != b"\x7fELF" {
            return Err(io::Error::other("it is not a shared library"));
        }
        Ok(path)
    };
    let resolved = named.iter().map(|path| {
        resolve(path).map_err(|source| Error::Library {
            path: path.clone(),
            source,
        })
    });
    resolved.collect()
}

/// A way in which a command has its work done by processes that do not descend from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handoff {
    /// It starts tasks through a scheduler, or on another host.
    Launcher,
    /// It queues a script.
    Batch,
    Container,
}

/// How `command` hands its work to a daemon, if it is known to.
pub fn handoff(command: &[OsString]) -> Option<Handoff> {
    let (program, arguments) = command.split_first()?;
    let has = |verbs: &[&str]| verbs.iter().any(|verb| arguments.iter().any(|a| a == verb));
    match Path::new(program).file_name()?.to_str()? {
        "srun" | "jsrun" | "aprun" | "lrun" | "blaunch" | "pbsdsh" | "ssh" => {
            Some(Handoff::Launcher)
        }
        "flux" if has(&["run", "submit"]) => Some(Handoff::Launcher),
        "systemd-run" if !has(&["--scope"]) => Some(Handoff::Launcher),
        "sbatch" | "qsub" | "bsub" | "condor_submit" => Some(Handoff::Batch),
        "flux" if has(&["batch"]) => Some(Handoff::Batch),
        "docker" | "docker-compose" | "podman" | "nerdctl" | "kubectl"
            if has(&["run", "exec", "start", "up"]) =>
        {
            Some(Handoff::Container)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_search_passes_over_what_cannot_run_but_remembers_it() {
        let root = tempfile::tempdir().unwrap();
        let [plain, runnable] = [("a", 0o644), ("b", 0o755)].map(|(name, mode)| {
            let folder = root.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("job"), "").unwrap();
            fs::set_permissions(folder.join("job"), fs::Permissions::from_mode(mode)).unwrap();
            folder
        });
        let find = |program: &str, folders: &[&PathBuf]| {
            search(Path::new(program), env::join_paths(folders).ok()).map_err(|e| e.kind())
        };
        assert_eq!(find("job", &[&plain, &runnable]), Ok(()));
        assert_eq!(find("job", &[&plain]), Err(io::ErrorKind::PermissionDenied));
        assert_eq!(find("other", &[&plain]), Err(io::ErrorKind::NotFound));
        assert_eq!(find("", &[&runnable]), Err(io::ErrorKind::NotFound));
        assert_eq!(find("/", &[]), Err(io::ErrorKind::PermissionDenied));
    }

    #[test]
    fn only_commands_that_start_work_elsewhere_are_handoffs() {
        let of = |line: &str| handoff(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        assert_eq!(of("/usr/bin/srun -n4 app"), Some(Handoff::Launcher));
        assert_eq!(of("sbatch job.sh"), Some(Handoff::Batch));
        assert_eq!(of("docker --debug run image"), Some(Handoff::Container));
        assert_eq!(of("docker images"), None);
        assert_eq!(of("systemd-run --scope app"), None);
        assert_eq!(of("python srun"), None);
    }
}
