//! Messages over a Unix socket, one line of JSON each.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::descriptor;

/// One end of a socket, which receives `In` and sends `Out`.
pub struct Channel<In, Out> {
    socket: UnixStream,
    unread: Vec<u8>,
    passed: Option<OwnedFd>,
    messages: PhantomData<fn(Out) -> In>,
}

impl<In: DeserializeOwned, Out: Serialize> Channel<In, Out> {
    pub fn new(socket: UnixStream) -> Self {
        Channel {
            socket,
            unread: Vec::new(),
            passed: None,
            messages: PhantomData,
        }
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        (&self.socket).write_all(&line(message)?)
    }

    /// Sends `message` with a copy of `passed`.
    pub fn send_with(&self, message: &Out, passed: BorrowedFd) -> io::Result<()> {
        let line = line(message)?;
        let sent = descriptor::send(&self.socket, &line, passed)?;
        (&self.socket).write_all(&line[sent..])
    }

    /// The next message, or `None` if none came within `patience`. A closed socket is an error.
    pub fn receive_within(&mut self, patience: Duration) -> io::Result<Option<In>> {
        let start = Instant::now();
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line)?));
            }
            if !readable(&[self.as_fd()], patience.saturating_sub(start.elapsed())) {
                return Ok(None);
            }
            let mut bytes = [0; 4096];
            match descriptor::receive(&self.socket, &mut bytes) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((length, passed)) => {
                    self.unread.extend_from_slice(&bytes[..length]);
                    self.passed = passed.or(self.passed.take());
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn receive(&mut self) -> io::Result<In> {
        loop {
            if let Some(message) = self.receive_within(Duration::MAX)? {
                return Ok(message);
            }
        }
    }

    /// The descriptor that came with the messages received so far.
    pub fn take_passed(&mut self) -> Option<OwnedFd> {
        self.passed.take()
    }
}

impl<In, Out> AsFd for Channel<In, Out> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Waits at most `patience` until one of `sources` can be read, or is closed.
pub fn readable(sources: &[BorrowedFd], patience: Duration) -> bool {
    let polled = sources.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN));
    let mut polled: Vec<PollFd> = polled.collect();
    let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::NONE);
    loop {
        match poll(&mut polled, timeout) {
            Err(Errno::EINTR) => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Seek;

    use super::*;

    #[test]
    fn a_long_message_arrives_whole_with_its_descriptor() {
        let (near, far) = UnixStream::pair().unwrap();
        let near = Channel::<(), String>::new(near);
        let mut far = Channel::<String, ()>::new(far);
        let mut file = tempfile::tempfile().unwrap();
        let long = "two\nlines".repeat(2000);
        near.send_with(&long, file.as_fd()).unwrap();
        near.send(&"next".to_owned()).unwrap();

        assert_eq!(far.receive().unwrap(), long);
        let mut passed = File::from(far.take_passed().unwrap());
        passed.write_all(b"abc").unwrap();
        assert_eq!(file.stream_position().unwrap(), 3);
        assert_eq!(far.receive().unwrap(), "next");
    }

    #[test]
    fn half_a_message_is_waited_for_and_a_closed_socket_is_an_error() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let mut far = Channel::<u32, ()>::new(far);
        near.write_all(b"12").unwrap();
        assert_eq!(far.receive_within(Duration::ZERO).unwrap(), None);
        near.write_all(b"3\n4").unwrap();
        drop(near);
        assert_eq!(far.receive().unwrap(), 123);
        assert!(far.receive().is_err());
    }
}
