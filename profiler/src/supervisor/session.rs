//! The supervisor's side of one recording, from the order to start until the capture is gone.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use super::channel::{Channel, readable};
use super::launch::{self, Launched, wait_briefly};
use super::output::Output;
use super::protocol::{HEARTBEAT, Order, Report, Start};
use super::{Ending, Error, Observer, Request};
use crate::model::EndReason;
use crate::sys::signal::{Inbox, Received};

/// A capture that says nothing for this long is stopped or stuck.
const SILENCE: Duration = HEARTBEAT.saturating_mul(8);
/// How long a live capture may take to start, and to finish the file.
const TO_START: Duration = Duration::from_secs(120);
const TO_FINISH: Duration = Duration::from_secs(60);
/// How long it is waited for once the user is impatient, or the file is settled.
const TO_LEAVE: Duration = Duration::from_secs(3);
/// The signals that ask a process to end.
pub const TERMINATING: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// If the user ran xprof through sudo: starts the capture as root, and then becomes that user.
pub fn shed_root(request: &Request) -> Result<Option<Launched>, Error> {
    let Some(invoker) = &request.invoker else {
        return Ok(None);
    };
    let launched = launch::directly()?;
    invoker.assume()?;
    Ok(Some(launched))
}

pub enum Wake {
    Tick,
    Signal(Received),
    /// The recording has ended, and the observer knows.
    Ended {
        whole: bool,
    },
}

enum Event {
    Signal(Received),
    Report(Report),
    Closed,
    Nothing,
    Timeout,
}

pub struct Session<'a> {
    signals: &'a Inbox,
    observer: &'a mut dyn Observer,
    /// Absent once the capture has closed it, or was given up.
    channel: Option<Channel<Report, Order>>,
    child: Option<Child>,
    output: Output,
    recording: bool,
    silent: Duration,
}

impl<'a> Session<'a> {
    /// Returns once the capture records. Until [`Session::commit`] the output can still be undone.
    pub fn start(
        launched: Launched,
        start: Start,
        output: Output,
        signals: &'a Inbox,
        observer: &'a mut dyn Observer,
        mut on_signal: impl FnMut(Received) -> Result<(), Error>,
    ) -> Result<Session<'a>, Error> {
        let _ = launched.socket.set_write_timeout(Some(SILENCE));
        let mut session = Session {
            signals,
            observer,
            channel: Some(Channel::new(launched.socket)),
            child: launched.child,
            output,
            recording: false,
            silent: Duration::ZERO,
        };
        let file = session.output.begin()?;
        if let Some(channel) = &session.channel {
            // A capture that is gone shows itself below.
            let _ = channel.send_with(&Order::Start(start), file);
        }
        let mut left = TO_START;
        loop {
            match session.next(Some(&mut left)) {
                Event::Report(Report::Ready) => return Ok(session),
                Event::Report(Report::Refused(fault)) => {
                    return Err(fault.into_error(session.output.path()));
                }
                Event::Report(_) | Event::Nothing => {}
                Event::Signal(received) => on_signal(received)?,
                Event::Closed => return Err(session.lost()),
                Event::Timeout => return Err(session.give_up()),
            }
        }
    }

    /// The run has started: the recording takes the place of any older file.
    pub fn commit(&mut self) {
        let wanted = PathBuf::from(self.output.path());
        if let Err(source) = self.output.commit() {
            self.observer.note(&format!(
                "cannot replace '{}': {}; recording to '{}' instead",
                wanted.display(),
                crate::sys::reason(&source),
                self.output.path().display()
            ));
        }
        self.recording = true;
        self.observer.started();
    }

    pub fn observer(&mut self) -> &mut dyn Observer {
        self.observer
    }

    /// Waits for a signal or a report, which is passed on, but for no more than a second.
    pub fn wait(&mut self) -> Wake {
        match self.next(None) {
            Event::Signal(received) => Wake::Signal(received),
            event => match self.conclude(event) {
                Some(whole) => Wake::Ended { whole },
                None => Wake::Tick,
            },
        }
    }

    /// Ends the recording if it still goes on, and says whether that left a whole file.
    pub fn stop(&mut self, reason: EndReason) -> Option<bool> {
        self.order_stop(reason);
        let (mut left, mut impatient) = (TO_FINISH, false);
        while self.recording {
            match self.next(Some(&mut left)) {
                Event::Signal(received) if TERMINATING.contains(&received.signal) => {
                    (left, impatient) = (left.min(TO_LEAVE), true);
                }
                Event::Timeout if impatient => {
                    self.channel = None;
                    return Some(self.end(Ending::Cut(Error::Unfinished)));
                }
                event => {
                    if let Some(whole) = self.conclude(event) {
                        return Some(whole);
                    }
                }
            }
        }
        None
    }

    fn order_stop(&self, reason: EndReason) {
        if let Some(channel) = &self.channel {
            let _ = channel.send(&Order::Stop(reason));
        }
    }

    /// If `event` ends the recording, says whether the file is whole.
    fn conclude(&mut self, event: Event) -> Option<bool> {
        let ending = match event {
            Event::Report(Report::Done {
                status,
                reason,
                fault,
            }) => match fault {
                None => Ending::Whole { status, reason },
                Some(fault) => Ending::Cut(fault.into_error(self.output.path())),
            },
            Event::Closed => Ending::Cut(self.lost()),
            Event::Timeout => Ending::Cut(self.give_up()),
            Event::Report(_) | Event::Signal(_) | Event::Nothing => return None,
        };
        self.recording.then(|| self.end(ending))
    }

    fn end(&mut self, ending: Ending) -> bool {
        self.recording = false;
        self.output.close();
        self.observer.ended(self.output.path(), &ending);
        matches!(ending, Ending::Whole { .. })
    }

    fn lost(&mut self) -> Error {
        Error::CaptureLost(self.child.take().as_mut().and_then(wait_briefly))
    }

    /// A capture that is out of reach ends when it wakes and finds the socket closed.
    fn give_up(&mut self) -> Error {
        self.channel = None;
        if let Some(child) = &mut self.child {
            let _ = child.kill();
        }
        Error::CaptureHangs
    }

    /// The next event. With `left`, gives up on silence, or when that time is used up.
    fn next(&mut self, mut left: Option<&mut Duration>) -> Event {
        loop {
            if let Some(received) = self.signals.take() {
                return Event::Signal(received);
            }
            let mut sources = vec![self.signals.as_fd()];
            if let Some(channel) = &mut self.channel {
                match channel.receive_within(Duration::ZERO) {
                    Ok(Some(report)) => return self.heard(report),
                    Ok(None) => {}
                    Err(_) => {
                        self.channel = None;
                        return Event::Closed;
                    }
                }
            }
            sources.extend(self.channel.as_ref().map(AsFd::as_fd));
            let Some(left) = &mut left else {
                if readable(&sources, HEARTBEAT) {
                    continue;
                }
                return Event::Nothing;
            };
            if left.is_zero() || self.silent >= SILENCE {
                return Event::Timeout;
            }
            // Time that this process spends stopped is not held against the capture.
            let start = Instant::now();
            readable(&sources, HEARTBEAT);
            let waited = start.elapsed().min(HEARTBEAT);
            **left = left.saturating_sub(waited);
            self.silent += waited;
        }
    }

    fn heard(&mut self, report: Report) -> Event {
        self.silent = Duration::ZERO;
        match &report {
            Report::Progress(status) if self.recording => self.observer.progress(status),
            Report::Note(note) => self.observer.note(note),
            Report::Log {
                level,
                target,
                text,
            } => log::log!(target: target, level.parse().unwrap_or(log::Level::Debug), "{text}"),
            _ => {}
        }
        Event::Report(report)
    }
}

impl Drop for Session<'_> {
    /// Lets the capture remove its probes, and be done with an output that is to be undone.
    fn drop(&mut self) {
        self.order_stop(EndReason::Aborted);
        let mut left = TO_LEAVE;
        while self.channel.is_some() {
            if let Event::Timeout = self.next(Some(&mut left)) {
                return;
            }
        }
        self.child.as_mut().map(wait_briefly);
    }
}
