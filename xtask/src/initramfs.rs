//! The root file system of the virtual machine: busybox, xprof, a native job and Debian's Python.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{checkout, output, run};

const PYTHON: &str = "/usr/bin/python3";

/// Lists the files that Python reads to run `split.py`.
const PYTHON_FILES: &str = "
import os, sys, split
for module in list(sys.modules.values()):
    for path in getattr(module, '__file__', None), getattr(module, '__cached__', None):
        if path and path.startswith(('/usr/lib/', '/etc/')) and os.path.exists(path):
            print(path)
";

/// Builds the image in `folder`, and gives its path.
pub fn build(folder: &Path, xprof: &Path) -> Result<PathBuf> {
    let root = Root(folder.join("root"));
    let workloads = checkout().join("tests/workloads");
    root.copy("/bin/busybox".as_ref(), "/bin/busybox")?;
    root.copy_program(xprof, "/bin/xprof")?;
    root.copy_program(PYTHON.as_ref(), PYTHON)?;
    let mut python = Command::new(PYTHON);
    python.current_dir(&workloads);
    for file in output(python.args(["-B", "-E", "-s", "-c", PYTHON_FILES]))?.lines() {
        root.copy(file.as_ref(), file)?;
    }
    for script in ["job.py", "split.py"] {
        root.copy(&workloads.join(script), &format!("/job/{script}"))?;
    }

    let gcc = |source: &str, flags: &[&str]| {
        let mut gcc = Command::new("gcc");
        gcc.current_dir(root.0.join("job")).arg("-O2");
        run(gcc.arg(workloads.join(source)).args(flags))
    };
    let library = [
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        "libcuda.so.1",
    ];
    gcc("vm_driver.c", &library)?;
    gcc("vm_job.c", &["libcuda.so.1", "-o", "native"])?;

    let init = root.0.join("init");
    fs::write(&init, include_str!("vm_init.sh"))?;
    fs::set_permissions(init, Permissions::from_mode(0o755))?;

    let mut pack = Command::new("sh");
    pack.args([
        "-c",
        "find . | busybox cpio -o -H newc -R 0:0 >../initramfs",
    ]);
    run(pack.current_dir(&root.0))?;
    Ok(folder.join("initramfs"))
}

struct Root(PathBuf);

impl Root {
    /// Keeps the file's time, by which Python judges its compiled modules.
    fn copy(&self, from: &Path, to: &str) -> Result<()> {
        let to = self.0.join(to.trim_start_matches('/'));
        fs::create_dir_all(to.parent().context("no file's path")?)?;
        let mut cp = Command::new("cp");
        run(cp.arg("--preserve=mode,timestamps").arg(from).arg(to))
    }

    /// Copies a program with the libraries that it needs.
    fn copy_program(&self, from: &Path, to: &str) -> Result<()> {
        let needed = output(Command::new("ldd").arg(from).env_remove("LD_LIBRARY_PATH"))?;
        for library in needed.split_whitespace().filter(|w| w.starts_with('/')) {
            self.copy(library.as_ref(), library)?;
        }
        self.copy(from, to)
    }
}
