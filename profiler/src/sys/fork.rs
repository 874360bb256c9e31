//! New processes: the job, held before its exec; small helpers; and other programs.

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Child, Command, ExitStatus};
use std::{env, ptr};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, setsid};
use procfs::process::{Process, Stat};

use super::signal::{self, SignalSet};
use super::{descriptor, inherited};

fn own_stat() -> io::Result<Stat> {
    Process::myself()
        .and_then(|process| process.stat())
        .map_err(io::Error::other)
}

/// Runs `body` in a child, which exits with the code that it gives and drops nothing else.
fn fork(body: impl FnOnce() -> c_int) -> io::Result<Pid> {
    // SAFETY: xprof forks only in the supervisor, which starts no thread. A thread of a preloaded
    // library can hold no lock that the child takes but the C library's, which `fork` resets.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let code = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(NOT_RUN);
            // SAFETY: ends the process, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(code) }
        }
    }
}

/// The exit code of a child that never became the job.
const NOT_RUN: c_int = 125;

/// A child that waits to exec. If this is dropped, or the parent dies, it exits instead.
pub struct HeldChild {
    pid: Pid,
    gate: UnixStream,
}

impl HeldChild {
    /// The child will run `command` as `execvp` does, with the state that this process inherited.
    pub fn fork(command: &[OsString], variables: &[(&str, OsString)]) -> io::Result<HeldChild> {
        let words = command.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let program = words.first().ok_or(io::ErrorKind::InvalidInput)?;
        let pointers = words.iter().map(|word| word.as_ptr());
        let argv: Vec<*const c_char> = pointers.chain([ptr::null()]).collect();
        let (gate, mut far_end) = UnixStream::pair()?;
        let pid = fork(|| {
            // SAFETY: the child never drops or uses its copy of `gate`.
            unsafe { libc::close(gate.as_raw_fd()) };
            for (name, value) in variables {
                // SAFETY: a forked child has one thread.
                unsafe { env::set_var(name, value) };
            }
            if far_end.read_exact(&mut [0]).is_ok() {
                inherited::restore();
                // SAFETY: `argv` ends with null, and its strings live in `words`.
                unsafe { libc::execvp(program.as_ptr(), argv.as_ptr()) };
                let _ = far_end.write_all(&Errno::last_raw().to_ne_bytes());
            }
            NOT_RUN
        })?;
        Ok(HeldChild { pid, gate })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the child exec, and waits until it has. An error is that of the exec.
    pub fn release(mut self) -> io::Result<()> {
        let mut errno = [0; size_of::<c_int>()];
        // A child that was killed meanwhile says nothing, and its exit status tells the rest.
        let _ = self.gate.write_all(&[1]);
        match self.gate.read_exact(&mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(errno))),
            Err(_) => Ok(()),
        }
    }
}

/// Runs `body` in a process of this group that is not a child, has every signal blocked, goes by
/// `name`, and holds no descriptor but its end of the socket returned and those in `kept`.
pub fn helper(
    name: &CStr,
    kept: &[RawFd],
    body: impl FnOnce(UnixStream),
) -> io::Result<UnixStream> {
    let (near_end, far_end) = UnixStream::pair()?;
    let mut closed = descriptor::listed()?;
    closed.retain(|fd| *fd != far_end.as_raw_fd() && !kept.contains(fd));
    let stat = own_stat()?;
    let middle = fork(|| {
        signal::block(signal::catchable().collect());
        for fd in closed {
            // SAFETY: the values that own these are never dropped or used in the child.
            unsafe { libc::close(fd) };
        }
        rename(name, &stat);
        let helper = fork(|| {
            body(far_end);
            0
        });
        helper.map_or(NOT_RUN, |_| 0)
    })?;
    // If the second fork failed, the socket says so by being closed.
    let _ = waitpid(middle, None);
    Ok(near_end)
}

/// Replaces the process's name and command line, so that `pkill` does not take it for its parent.
fn rename(name: &CStr, stat: &Stat) {
    let _ = prctl::set_name(name);
    if let (Some(start @ 1..), Some(end)) = (stat.arg_start, stat.arg_end) {
        let length = end.saturating_sub(start) as usize;
        let copied = name.count_bytes().min(length.saturating_sub(1));
        let arguments = ptr::with_exposed_provenance_mut::<c_char>(start as usize);
        // SAFETY: the kernel put the arguments at these addresses, on the writable stack, and
        // nothing in a helper reads them.
        unsafe {
            arguments.write_bytes(0, length);
            arguments.copy_from_nonoverlapping(name.as_ptr(), copied);
        }
    }
}

/// Where a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// In this process group, where it can use the terminal.
    Foreground,
    OwnSession,
}

/// Starts `command` with no signal blocked and none of the inherited descriptors above 2.
pub fn spawn(mut command: Command, place: Place) -> io::Result<Child> {
    let inherited = descriptor::inherited()?;
    let prepare = move || {
        for &fd in &inherited {
            // SAFETY: nothing in this process owns or uses an inherited descriptor.
            unsafe { libc::close(fd) };
        }
        if place == Place::OwnSession {
            setsid()?;
        }
        signal::set_mask(SignalSet::default());
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls that are safe between fork and exec.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// A child that has ended or stopped, if one has. `pid` is as for `waitpid`, which in nix fails
/// for a death by a real-time signal.
pub fn changed_child(pid: Pid) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to an integer.
    let child =
        unsafe { libc::waitpid(pid.as_raw(), &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}
