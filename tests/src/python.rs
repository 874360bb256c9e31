//! The interpreters of the test matrix.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Finished, Skip, cache};

#[derive(Clone, Debug)]
pub struct Python {
    /// Such as `debian`, `conda-3.13t` or `pyenv-3.9.18`.
    pub name: String,
    pub executable: PathBuf,
}

impl Python {
    /// Every supported interpreter by name, or why it is missing. The first is Debian's.
    pub fn matrix() -> Vec<(String, Result<Python, Skip>)> {
        let mut all = vec![("debian".to_owned(), Python::debian())];
        all.extend(cache::PYTHONS.map(|v| (format!("conda-{v}"), Python::conda(v))));
        let optional = cache::OPTIONAL_PYTHONS.into_iter().flat_map(Python::conda);
        let present = optional.chain(Python::pyenv());
        all.extend(present.map(|python| (python.name.clone(), Ok(python))));
        all
    }

    pub fn debian() -> Result<Python, Skip> {
        let executable = PathBuf::from("/usr/bin/python3");
        if !executable.exists() {
            return Err(Skip::new("Debian's python3 is not installed"));
        }
        let name = "debian".to_owned();
        Ok(Python { name, executable })
    }

    /// conda-forge's build of a version such as `3.12` or `3.14t`.
    pub fn conda(version: &str) -> Result<Python, Skip> {
        Ok(Python {
            name: format!("conda-{version}"),
            executable: cache::conda(&format!("py{version}"))?.join("bin/python"),
        })
    }

    /// pyenv's CPythons from 3.8 to 3.15, oldest first.
    fn pyenv() -> Vec<Python> {
        let root = env::var_os("PYENV_ROOT")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".pyenv")));
        let folders = root.and_then(|root| fs::read_dir(root.join("versions")).ok());
        let mut found: Vec<(u32, Python)> = (folders.into_iter().flatten().flatten())
            .filter_map(|folder| {
                let version = folder.file_name().into_string().ok()?;
                let minor = version
                    .strip_prefix("3.")?
                    .split_once('.')?
                    .0
                    .parse()
                    .ok()?;
                let python = Python {
                    name: format!("pyenv-{version}"),
                    executable: folder.path().join("bin/python3"),
                };
                ((8..=15).contains(&minor) && python.executable.exists()).then_some((minor, python))
            })
            .collect();
        found.sort_by_key(|(minor, python)| (*minor, python.name.clone()));
        found.into_iter().map(|(_, python)| python).collect()
    }

    pub fn command(&self) -> Command {
        Command::new(&self.executable)
    }

    /// What `print(expression)` gives, with `platform`, `sys` and `sysconfig` imported.
    pub fn eval(&self, expression: &str) -> String {
        let code = format!("import platform, sys, sysconfig; print({expression})");
        let done = Finished::of(self.command().args(["-I", "-c", &code])).succeeded();
        done.stdout.trim_end().to_owned()
    }

    /// Such as `3.12.1`.
    pub fn version(&self) -> String {
        self.eval("platform.python_version()")
    }

    /// The 12 of 3.12.1.
    pub fn minor(&self) -> u32 {
        self.eval("sys.version_info[1]").parse().expect("a number")
    }

    pub fn is_free_threaded(&self) -> bool {
        self.eval("sysconfig.get_config_var('Py_GIL_DISABLED')") == "1"
    }

    /// The folder of `Python.h`.
    pub fn include(&self) -> PathBuf {
        self.eval("sysconfig.get_paths()['include']").into()
    }
}
