//! Starts the capture process, directly or through sudo.
//!
//! The capture is `xprof capture` in a session of its own, with a socket to the supervisor as its
//! standard input. sudo passes no socket on, and keeps hold of the terminal while its command runs.
//! So its command is `xprof capture --connect NAME`, which connects to the supervisor, starts the
//! capture with that socket, and exits.

use std::env;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;

use super::Error;
use super::channel::readable;
use crate::sys::fork::{Place, spawn};
use crate::sys::signal::{self, Inbox, Received};

/// A capture that waits for its order to start.
pub struct Launched {
    pub socket: UnixStream,
    /// Absent if the capture is not a child of this process.
    pub child: Option<Child>,
}

pub fn directly() -> Result<Launched, Error> {
    let launch = || {
        let (socket, far_end) = UnixStream::pair()?;
        let child = Some(spawn_capture(far_end)?);
        io::Result::Ok(Launched { socket, child })
    };
    launch().map_err(Error::system("start the capture process"))
}

fn spawn_capture(socket: UnixStream) -> io::Result<Child> {
    // This link still leads to the program after its file was replaced.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("xprof")
        .arg("capture")
        // These are meant for the job.
        .env_remove("LD_PRELOAD")
        .env_remove("LD_AUDIT")
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    spawn(command, Place::OwnSession)
}

/// Waits as long as sudo takes, which may ask for a password, or until `on_signal` fails.
pub fn through_sudo(
    signals: &Inbox,
    mut on_signal: impl FnMut(Received) -> Result<(), Error>,
) -> Result<Launched, Error> {
    let (listener, name) = listen().map_err(Error::system("listen for the capture process"))?;
    let program = env::current_exe().map_err(Error::system("find xprof's own file"))?;
    let mut command = Command::new("sudo");
    command
        .arg("--")
        .arg(program)
        .args(["capture", "--connect", &name])
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    let mut sudo = spawn(command, Place::Foreground).map_err(Error::NoSudo)?;

    let mut socket = None;
    loop {
        let ended = sudo.try_wait().map_err(Error::system("wait for sudo"))?;
        // Anyone may connect to an abstract socket.
        while let Ok((peer, _)) = listener.accept() {
            if getsockopt(&peer, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == 0) {
                socket.get_or_insert(peer);
            }
        }
        while let Some(received) = signals.take() {
            on_signal(received).inspect_err(|_| dismiss(&mut sudo))?;
        }
        match (ended, socket) {
            (Some(status), Some(socket)) if status.success() => {
                return Ok(Launched {
                    socket,
                    child: None,
                });
            }
            (Some(status), _) => return Err(Error::SudoFailed(status)),
            (None, waiting) => socket = waiting,
        }
        readable(&[signals.as_fd(), listener.as_fd()], Duration::from_secs(1));
    }
}

fn listen() -> io::Result<(UnixListener, String)> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let name = format!("xprof-{}-{:x}", process::id(), now.as_nanos());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    Ok((listener, name))
}

/// Gives sudo a moment to turn the terminal's echo back on.
fn dismiss(sudo: &mut Child) {
    if let Ok(None) = sudo.try_wait() {
        signal::send(Pid::from_raw(sudo.id() as i32), libc::SIGTERM);
        wait_briefly(sudo);
    }
}

/// How `child` ended, if it does so within half a second.
pub fn wait_briefly(child: &mut Child) -> Option<process::ExitStatus> {
    (0..250).find_map(|attempt| {
        if attempt > 0 {
            std::thread::sleep(Duration::from_millis(2));
        }
        child.try_wait().ok().flatten()
    })
}

/// Under sudo: starts a capture for the supervisor that listens at `name`.
pub fn connect_and_detach(name: &str) -> io::Result<()> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    // Had the supervisor died, another user could have taken its name.
    let owner = getsockopt(&socket, sockopt::PeerCredentials)?.uid();
    if env::var("SUDO_UID") != Ok(owner.to_string()) {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the socket does not belong to the user who ran sudo",
        ));
    }
    spawn_capture(socket).map(drop)
}
