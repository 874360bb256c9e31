//! Child processes whose output is kept, and which never outlive their test.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{self, Child, ChildStdin, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::wait::{DEADLINE, poll, wait_for};

/// A running command. Dropping it kills the process and its descendants.
pub struct Job {
    child: Child,
    command: String,
    stdout: File,
    stderr: File,
}

impl Job {
    /// Starts `command` with a pipe for input, and output to files so that it never blocks.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Job {
        let file = || {
            let file = tempfile::Builder::new().append(true).tempfile();
            file.expect("make a file for the output").into_file()
        };
        let (stdout, stderr) = (file(), file());
        command.stdin(Stdio::piped());
        command.stdout(stdout.try_clone().expect("share the file"));
        command.stderr(stderr.try_clone().expect("share the file"));
        match command.spawn() {
            Ok(child) => Job {
                child,
                command: format!("{command:?}"),
                stdout,
                stderr,
            },
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Takes the pipe to the process's standard input. Dropping it closes the pipe.
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("the pipe is taken once")
    }

    /// What has been written so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll the child").is_none()
    }

    /// Signals this process alone.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has already ended", self.command);
        kill(pid(self.pid()), signal).expect("signal the child");
    }

    /// Waits for a whole line of standard output that starts with `prefix`, and gives its rest.
    #[track_caller]
    pub fn wait_for_line(&mut self, prefix: &str) -> String {
        wait_for(&format!("the line `{prefix}`"), || {
            let running = self.is_running();
            let output = self.stdout();
            let rest = (output.split_inclusive('\n'))
                .find_map(|line| line.strip_suffix('\n')?.strip_prefix(prefix));
            assert!(running || rest.is_some(), "ended without `{prefix}`");
            rest.map(str::to_owned)
        })
    }

    /// Closes standard input and waits for the process to end.
    #[track_caller]
    pub fn wait(self) -> Finished {
        self.wait_at_most(DEADLINE)
    }

    /// Like [`Job::wait`], for what may take longer than [`DEADLINE`].
    #[track_caller]
    pub fn wait_at_most(mut self, limit: Duration) -> Finished {
        drop(self.child.stdin.take());
        let Some(status) = poll(limit, || self.child.try_wait().expect("poll the child")) else {
            panic!("waited {limit:?} for {} to end", self.command);
        };
        Finished {
            pid: self.pid(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            command: self.command.clone(),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if thread::panicking() {
            let (stdout, stderr) = (self.stdout(), self.stderr());
            eprintln!("{}\nstdout:\n{stdout}\nstderr:\n{stderr}", self.command);
        }
        if self.is_running() {
            kill_all(&descendants(self.pid()));
            // Either fails only if the process has gone by itself.
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// A command that has ended. It displays as everything that is known of it.
#[derive(Clone, Debug)]
pub struct Finished {
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Finished {
    /// Runs `command` to its end, with no input.
    #[track_caller]
    pub fn of(command: &mut Command) -> Finished {
        Job::spawn(command).wait()
    }

    #[track_caller]
    pub fn succeeded(self) -> Finished {
        assert!(self.status.success(), "{self}");
        self
    }

    /// What the workload said of itself, as lines of `result JSON`.
    pub fn results(&self) -> Vec<Value> {
        let lines = self.stdout.lines();
        (lines.filter_map(|line| line.strip_prefix("result ")))
            .map(|json| serde_json::from_str(json).expect("a result is JSON"))
            .collect()
    }

    /// The workload's only result.
    #[track_caller]
    pub fn result(&self) -> Value {
        let mut results = self.results();
        assert_eq!(results.len(), 1, "{self}");
        results.remove(0)
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.command, self.status)?;
        write!(f, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr)
    }
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let state = (stat.iter().rposition(|&byte| byte == b')')).and_then(|end| stat.get(end + 2));
    state.is_some_and(|state| !b"ZX".contains(state))
}

/// The children of a process, then their children, and so on.
pub fn descendants(root: u32) -> Vec<u32> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task"));
    let lists: Vec<String> = (threads.into_iter().flatten().flatten())
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace());
    pids.filter_map(|pid| pid.parse().ok()).collect()
}

/// Kills and reaps all that is left of a test.
pub(crate) fn end_all_descendants() {
    let gone = poll(DEADLINE, || {
        let left = descendants(process::id());
        kill_all(&left);
        for &child in &left {
            // Fails for a grandchild, which is ours in a later round.
            let _ = waitpid(pid(child), Some(WaitPidFlag::WNOHANG));
        }
        left.is_empty().then_some(())
    });
    if gone.is_none() {
        eprintln!("cannot end the processes {:?}", descendants(process::id()));
    }
}

fn kill_all(pids: &[u32]) {
    for &process in pids {
        // It may have ended since it was listed.
        let _ = kill(pid(process), Signal::SIGKILL);
    }
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.try_into().expect("a pid fits 31 bits"))
}

/// Reads without moving the offset, which the child shares.
fn read(file: &File) -> String {
    let length = file.metadata().expect("size the output").len();
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0).expect("read the output");
    String::from_utf8_lossy(&bytes).into_owned()
}
