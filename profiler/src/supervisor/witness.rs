//! A small process that stands beside the supervisor in its process group.
//!
//! Nothing in a signal says whether it was sent to a process or to its group. The witness gets
//! only the latter kind, so it can tell. It also wakes a supervisor that stopped with its job when
//! only the job is continued. It ends when the supervisor does.

use std::ffi::c_int;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use crate::sys::fork;
use crate::sys::signal::{self, Received, SignalSet};

/// How long an answer is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a signal is remembered that was found while looking for one from another sender.
const MEMORY: Duration = Duration::from_secs(1);
const WATCH_PERIOD: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
enum Question {
    /// Did you get this signal, or do you within `grace`?
    Got {
        signal: c_int,
        sender: i32,
        grace: Duration,
    },
    /// Until the next question, wake me whenever the job is not stopped.
    Watch,
    Rest,
}

pub struct Witness {
    pid: Pid,
    /// Each answer is a number: first the pid, then 1 for yes and 0 for no.
    channel: Channel<i32, Question>,
    unanswered: usize,
}

impl Witness {
    pub fn start(job: Pid) -> io::Result<Witness> {
        let supervisor = getpid();
        let socket = fork::helper(c"signal-witness", &[], |socket| {
            let _ = testify(Channel::new(socket), supervisor, job);
        })?;
        socket.set_nonblocking(true)?;
        let mut channel = Channel::new(socket);
        Ok(Witness {
            pid: Pid::from_raw(channel.receive()?),
            channel,
            unanswered: 0,
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the witness got `received` too. `None` if it is dead or stopped.
    pub fn got(&mut self, received: &Received, grace: Duration) -> Option<bool> {
        self.ask(&Question::Got {
            signal: received.signal,
            sender: received.sender.as_raw(),
            grace,
        })
    }

    /// Says whether the witness now watches the job.
    pub fn watch(&mut self) -> bool {
        self.ask(&Question::Watch).is_some()
    }

    pub fn rest(&mut self) {
        self.ask(&Question::Rest);
    }

    fn ask(&mut self, question: &Question) -> Option<bool> {
        self.channel.send(question).ok()?;
        self.unanswered += 1;
        loop {
            let answer = self.channel.receive_within(PATIENCE).ok()??;
            self.unanswered -= 1;
            if self.unanswered == 0 {
                return Some(answer != 0);
            }
        }
    }
}

fn testify(mut channel: Channel<Question, i32>, supervisor: Pid, job: Pid) -> io::Result<()> {
    channel.send(&getpid().as_raw())?;
    let mut unclaimed = Vec::new();
    let mut patience = Duration::MAX;
    loop {
        let Some(question) = channel.receive_within(patience)? else {
            if !is_stopped(job) {
                signal::send(supervisor, libc::SIGCONT);
            }
            continue;
        };
        patience = match question {
            Question::Watch => WATCH_PERIOD,
            _ => Duration::MAX,
        };
        let answer = match question {
            Question::Got {
                signal,
                sender,
                grace,
            } => claim(&mut unclaimed, signal, Pid::from_raw(sender), grace),
            Question::Watch | Question::Rest => true,
        };
        channel.send(&answer.into())?;
    }
}

fn claim(
    unclaimed: &mut Vec<(Received, Instant)>,
    signal: c_int,
    sender: Pid,
    grace: Duration,
) -> bool {
    unclaimed.retain(|(_, found)| found.elapsed() < MEMORY);
    loop {
        let mut known = unclaimed.iter();
        if let Some(index) = known.position(|(r, _)| r.signal == signal && r.sender == sender) {
            unclaimed.remove(index);
            return true;
        }
        match signal::take(SignalSet::of(&[signal]), grace) {
            Some(received) => unclaimed.push((received, Instant::now())),
            None => return false,
        }
    }
}

/// Whether a process is stopped, by a signal or a debugger.
pub fn is_stopped(pid: Pid) -> bool {
    // The first thread may have left, and is then a zombie whatever the others do.
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    let states = threads.into_iter().flatten().flatten();
    let mut states = states.filter_map(|thread| Some(thread.stat().ok()?.state));
    matches!(states.find(|&state| state != 'Z'), Some('T' | 't'))
}
