//! Starting, finding and signalling the processes of `record` and `attach`.

use std::fs;
use std::path::Path;
use std::process::{self, Command};

use xprof_tests::{Finished, Test, descendants, wait_for};

pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]);
    shell
}

/// `xprof record` of `job`, into a new file.
pub fn wrapped(t: &Test, options: &[&str], job: &Command) -> Command {
    t.record_command(&t.recording(t.fresh_path("xprof")), options, job)
}

/// As the system call: a negative `pid` is a group.
#[track_caller]
pub fn kill(pid: i32, signal: i32) {
    // SAFETY: takes no pointers. nix has no real-time signals.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0, "signal {pid}");
}

/// A field of `/proc/PID/status`.
pub fn status_field(pid: u32, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let mut fields = status.lines().filter_map(|line| line.split_once(':'));
    let field = fields.find(|(key, _)| *key == name);
    field.map_or("", |(_, value)| value.trim()).to_owned()
}

pub fn name_of(pid: u32) -> String {
    status_field(pid, "Name")
}

/// The scheduler's letter, such as `T` for a stopped process.
pub fn state_of(pid: u32) -> char {
    status_field(pid, "State").chars().next().unwrap_or('X')
}

/// The capture process that this test has started.
pub fn capture() -> u32 {
    wait_for("the capture", || {
        descendants(process::id()).into_iter().find(|pid| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"xprof\0capture\0")
        })
    })
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).expect("list the folder").flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().display().to_string())
        .collect();
    names.sort();
    names
}

/// Checks that xprof said one thing, `xprof: CAUSE; FIX`, and that the job did not run.
#[track_caller]
pub fn assert_refused(done: &Finished, code: i32, cause: &str, fix: &str) {
    assert_eq!(done.status.code(), Some(code), "{done}");
    assert_eq!(done.stdout, "", "{done}");
    assert_eq!(done.stderr.lines().count(), 1, "{done}");
    let message = done.stderr.strip_prefix("xprof: ");
    let parts = message.and_then(|message| message.split_once("; "));
    let is_right = parts.is_some_and(|parts| parts.0.contains(cause) && parts.1.contains(fix));
    assert!(is_right, "expected `{cause}` and `{fix}`: {done}");
}
