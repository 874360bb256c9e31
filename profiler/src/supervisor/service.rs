//! The capture process: runs the pipeline for a supervisor.
//!
//! The supervisor stops when its job does, so the recording never waits for the socket: one thread
//! reads it and another writes it.

use std::fs::File;
use std::io::{self, stdin};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, panic};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{getsockopt, sockopt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval};

use super::channel::Channel;
use super::protocol::{HEARTBEAT, Order, Report};
use crate::model::EndReason;
use crate::pipeline::{Options, Recorder};
use crate::sys;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
/// Progress and log lines are dropped while this many reports wait for the supervisor.
const BACKLOG: usize = 4096;
/// Schedulers send the first three to every process of a job, as to ask for a checkpoint. Without
/// the last, a write past the limit on file sizes fails, and can be reported.
const IGNORED: [i32; 4] = [libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXFSZ];

/// Makes one recording for the supervisor at the other end of standard input.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    getsockopt(&socket, sockopt::SockType)?;
    settle();
    let mut orders = Channel::<Order, ()>::new(socket.try_clone()?);
    let (Order::Start(start), Some(output)) = (orders.receive()?, orders.take_passed()) else {
        return Err(io::ErrorKind::InvalidData.into());
    };

    let (outbox, writer) = Outbox::open(socket)?;
    if start.verbose && log::set_logger(Box::leak(Box::new(outbox.clone()))).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    let panics = outbox.clone();
    panic::set_hook(Box::new(move |info| {
        panics.send(Report::Note(format!("a bug in the capture: {info}")));
    }));
    let (stop, stopped) = oneshot::channel();
    thread::Builder::new()
        .name("orders".into())
        .spawn(move || {
            stop.send(match orders.receive() {
                Ok(Order::Stop(reason)) => reason,
                _ => EndReason::Aborted,
            })
        })?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let recording = record(start.into_options(), output.into(), &outbox, stopped);
    // Even the note on a panic must get out.
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| runtime.block_on(recording)));
    outbox.close(writer);
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

fn settle() {
    // Started as /proc/self/exe, the process would be called "exe".
    let _ = prctl::set_name(c"xprof");
    let _ = env::set_current_dir("/");
    // Each followed thread and each probed process takes descriptors.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    for number in IGNORED {
        sys::signal::set_ignored(number, true);
    }
}

async fn record(
    options: Options,
    output: File,
    outbox: &Outbox,
    mut stopped: oneshot::Receiver<EndReason>,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let recorder = match Recorder::start(options, output) {
        Ok(recorder) => recorder,
        Err(error) => {
            outbox.send(Report::Refused(error.into()));
            return Ok(());
        }
    };
    outbox.send(Report::Ready);

    let mut ticks = interval(PROGRESS_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let reason = loop {
        tokio::select! {
            biased;
            reason = recorder.finished() => break reason,
            reason = &mut stopped => break reason.unwrap_or(EndReason::Aborted),
            _ = terminate.recv() => break EndReason::Interrupted,
            _ = interrupt.recv() => break EndReason::Interrupted,
            _ = ticks.tick() => {
                outbox.send_notes(recorder.take_notes());
                outbox.offer(Report::Progress(recorder.status()));
            }
        }
    };
    let outcome = recorder.stop(reason);
    outbox.send_notes(outcome.notes);
    outbox.send(Report::Done {
        status: outcome.status,
        reason,
        fault: outcome.failure.map(Into::into),
    });
    drop(outcome.teardown);
    Ok(())
}

/// The queue of the thread that writes to the supervisor. `None` ends that thread.
#[derive(Clone)]
struct Outbox {
    queue: mpsc::Sender<Option<Report>>,
    waiting: Arc<AtomicUsize>,
}

impl Outbox {
    fn open(socket: UnixStream) -> io::Result<(Outbox, JoinHandle<()>)> {
        let channel = Channel::<(), Report>::new(socket);
        let (queue, queued) = mpsc::channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let outbox = Outbox {
            queue,
            waiting: waiting.clone(),
        };
        let write = move || {
            loop {
                let report = match queued.recv_timeout(HEARTBEAT) {
                    Ok(Some(report)) => {
                        waiting.fetch_sub(1, Ordering::Relaxed);
                        report
                    }
                    Err(RecvTimeoutError::Timeout) => Report::Heartbeat,
                    Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
                };
                if channel.send(&report).is_err() {
                    return;
                }
            }
        };
        let writer = thread::Builder::new().name("reports".into()).spawn(write)?;
        Ok((outbox, writer))
    }

    fn send(&self, report: Report) {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _ = self.queue.send(Some(report));
    }

    fn send_notes(&self, notes: Vec<String>) {
        for note in notes {
            self.send(Report::Note(note));
        }
    }

    /// Sends a report that the supervisor can do without.
    fn offer(&self, report: Report) {
        if self.waiting.load(Ordering::Relaxed) < BACKLOG {
            self.send(report);
        }
    }

    /// Waits until all is written, or the supervisor is gone.
    fn close(&self, writer: JoinHandle<()>) {
        let _ = self.queue.send(None);
        let _ = writer.join();
    }
}

impl log::Log for Outbox {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.offer(Report::Log {
            level: record.level().to_string(),
            target: record.target().to_owned(),
            text: record.args().to_string(),
        });
    }

    fn flush(&self) {}
}
