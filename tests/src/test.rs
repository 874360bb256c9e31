//! What one test has: the binary, a folder of its own, and the workloads.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{env, thread};

use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Finished, Outcome, Skip, job, wait_until};

/// The root of the source tree.
pub fn checkout() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("the tests are in a workspace")
}

pub(crate) fn readable_folder() -> TempDir {
    let folder = TempDir::with_prefix("xprof-test-").expect("make a temporary folder");
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("open the folder to all");
    folder
}

/// Copies of the binary and the workloads that the test user can read, unlike the checkout.
pub(crate) struct Stage(OnceLock<TempDir>);

impl Stage {
    pub(crate) fn new() -> Stage {
        // What a job leaves behind becomes our child, so that it can be found and ended.
        nix::sys::prctl::set_child_subreaper(true).expect("become a subreaper");
        // A shell starts a background job with these ignored, which the workloads would inherit.
        for number in [
            libc::SIGINT,
            libc::SIGQUIT,
            libc::SIGHUP,
            libc::SIGTSTP,
            libc::SIGTTIN,
            libc::SIGTTOU,
        ] {
            // SAFETY: the default action needs no handler, and none is replaced.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        Stage(OnceLock::new())
    }

    fn path(&self) -> &Path {
        let fill = || {
            let binary = env::var_os("XPROF_BIN")
                .expect("XPROF_BIN names no binary: set it, or run `cargo xtask test`");
            let folder = readable_folder();
            let mut install = Command::new("install");
            Finished::of(install.arg(binary).arg(folder.path().join("xprof"))).succeeded();
            let mut copy = Command::new("cp");
            copy.args(["-R", "--no-preserve=mode"]);
            copy.arg(checkout().join("tests/workloads"));
            Finished::of(copy.arg(folder.path())).succeeded();
            folder
        };
        self.0.get_or_init(fill).path()
    }
}

/// One running test. When it ends, so does every process that it started.
pub struct Test {
    stage: Arc<Stage>,
    folder: TempDir,
    names: Cell<u32>,
}

impl Test {
    pub(crate) fn new(stage: Arc<Stage>) -> Test {
        Test {
            stage,
            folder: readable_folder(),
            names: Cell::new(0),
        }
    }

    pub fn need_root(&self) -> Outcome {
        if Uid::effective().is_root() {
            return Ok(());
        }
        Err(Skip::new("needs root: `cargo xtask test` uses sudo"))
    }

    /// The binary under test.
    pub fn binary(&self) -> PathBuf {
        self.stage.path().join("xprof")
    }

    /// `xprof`, to run in the test's folder.
    pub fn xprof(&self) -> Command {
        let mut command = Command::new(self.binary());
        command.current_dir(self.dir());
        command
    }

    /// The test's own folder, empty at first. Every user can read it.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// A path in the test's folder that has not been handed out before.
    pub fn fresh_path(&self, extension: &str) -> PathBuf {
        self.names.set(self.names.get() + 1);
        self.path(&format!("{}.{extension}", self.names.get()))
    }

    /// A file of `tests/workloads`.
    pub fn workload(&self, name: &str) -> PathBuf {
        let path = self.stage.path().join("workloads").join(name);
        assert!(path.exists(), "there is no workload {name}");
        path
    }

    /// The number of the one line of a workload that ends with the comment `mark: NAME`.
    pub fn marked_line(&self, workload: &str, name: &str) -> u32 {
        let text = fs::read_to_string(self.workload(workload)).expect("read the workload");
        let mark = format!("mark: {name}");
        let marked = (1..).zip(text.lines()).filter(|(_, l)| l.ends_with(&mark));
        match marked.collect::<Vec<_>>()[..] {
            [(number, _)] => number,
            _ => panic!("{workload} must have one line with `{mark}`"),
        }
    }

    /// Makes the processes of `job` wait in `job.gate()` of `workloads/job.py`.
    pub fn gate(&self, job: &mut Command) -> Gate {
        let folder = self.fresh_path("gate");
        fs::create_dir(&folder).expect("make the gate");
        // The job may be the test user's.
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).expect("share the gate");
        job.env("JOB_GATE", &folder);
        Gate(folder)
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        job::end_all_descendants();
        if thread::panicking() && env::var_os("XPROF_KEEP").is_some() {
            self.folder.disable_cleanup(true);
            eprintln!("the test's files are in {}", self.dir().display());
        }
    }
}

/// A point in a workload at which its processes wait for the test.
pub struct Gate(PathBuf);

impl Gate {
    /// Waits until `count` processes stand at the gate, and gives their pids.
    pub fn wait_for(&self, count: usize) -> Vec<u32> {
        let waiting = || -> Vec<u32> {
            let files = fs::read_dir(&self.0).expect("list the gate").flatten();
            (files.filter_map(|file| file.file_name().to_str()?.parse().ok())).collect()
        };
        wait_until("the job to reach its gate", || waiting().len() >= count);
        waiting()
    }

    pub fn open(&self) {
        fs::write(self.0.join("open"), "").expect("open the gate");
    }
}
