//! Descriptors that no Rust value owns yet: inherited ones, and those that come over a socket.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::{dup2_stdin, dup2_stdout};

/// The open descriptors, and a few that were open only to list them.
pub(super) fn listed() -> io::Result<Vec<RawFd>> {
    let names = fs::read_dir("/proc/self/fd")?.flatten();
    Ok(names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

/// The inherited descriptors above standard error. All that xprof opens itself are close-on-exec.
pub(super) fn inherited() -> io::Result<Vec<RawFd>> {
    let mut descriptors = listed()?;
    // SAFETY: F_GETFD only reads the descriptor's flags.
    descriptors.retain(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0);
    Ok(descriptors)
}

/// Lets go of every inherited descriptor but standard error.
pub fn close_inherited() -> io::Result<()> {
    for fd in inherited()? {
        // SAFETY: nothing in this process owns or uses an inherited descriptor.
        unsafe { libc::close(fd) };
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(())
}

/// Writes the first of `bytes` with a copy of `passed`, and says how many were written.
pub fn send(socket: &UnixStream, bytes: &[u8], passed: BorrowedFd) -> io::Result<usize> {
    Ok(sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(bytes)],
        &[ControlMessage::ScmRights(&[passed.as_raw_fd()])],
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?)
}

/// Reads into `bytes`, and gives their number and the descriptor that came with them.
pub fn receive(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = nix::cmsg_space!(RawFd);
    let mut slices = [IoSliceMut::new(bytes)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut space), flags)?;
    let mut passed = None;
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            for fd in descriptors {
                // SAFETY: the kernel has just made this descriptor, so it has no other owner.
                passed = Some(unsafe { OwnedFd::from_raw_fd(fd) });
            }
        }
    }
    Ok((message.bytes, passed))
}
