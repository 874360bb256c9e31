//! Gives the job each signal once, and stops the supervisor while the job is stopped.
//!
//! The job shares the supervisor's process group. A signal to the group has reached it already,
//! and one to the supervisor alone was meant for it.

use std::ffi::c_int;
use std::fs::File;
use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getppid, tcgetpgrp, tcsetpgrp};
use procfs::process::Process;

use super::Error;
use super::session::TERMINATING;
use super::witness::{Witness, is_stopped};
use crate::sys::inherited;
use crate::sys::signal::{self, Received, SignalSet};

/// A scheduler signals the processes of a job one by one, so the witness may come a little later.
const GRACE: Duration = Duration::from_millis(20);
const STOPS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

pub struct Relay {
    job: Pid,
    witness: Option<Witness>,
}

impl Relay {
    pub fn new(job: Pid) -> Relay {
        let witness = Witness::start(job)
            .inspect_err(|error| log::warn!("cannot start the signal witness: {error}"))
            .ok();
        Relay { job, witness }
    }

    /// For a signal that comes before the job's exec. The child keeps it blocked until then, so
    /// the supervisor ends or stops in its place.
    pub fn while_held(&mut self, received: Received) -> Result<(), Error> {
        let signal = received.signal;
        let acts = !inherited::was_ignored(signal) && !inherited::was_blocked(signal);
        if acts && TERMINATING.contains(&signal) {
            return Err(Error::Interrupted(signal));
        } else if acts && STOPS.contains(&signal) {
            signal::suffer(signal);
        } else {
            self.pass_on(received);
        }
        Ok(())
    }

    /// Sends `received` to where it would have gone without a supervisor, unless it is there.
    pub fn pass_on(&mut self, received: Received) {
        if self.is_own(&received) {
            return;
        }
        let queued = signal::is_queued(received.signal);
        let to_group = self.was_for_group(&received, if queued { Duration::ZERO } else { GRACE });
        if is_overtaken(received.signal) {
            return;
        }
        if !to_group {
            // A job that signals its parent means whoever started xprof.
            match (received.sender == self.job).then(getppid) {
                None => received.pass_to(self.job),
                Some(parent) if parent.as_raw() > 0 => received.pass_to(parent),
                Some(_) => {}
            }
        } else if self.job_leads_for_us() {
            signal::send(Pid::from_raw(-self.job.as_raw()), received.signal);
        } else if !queued {
            self.absorb_repeats(&received);
        }
    }

    /// Whether the signal is about this process: its children, its writes, its limits.
    fn is_own(&self, received: &Received) -> bool {
        let from_kernel = received.code > 0;
        received.sender == getpid()
            || Some(received.sender) == self.witness.as_ref().map(Witness::pid)
            || (from_kernel && matches!(received.signal, SIGCHLD | libc::SIGXCPU))
    }

    fn was_for_group(&mut self, received: &Received, grace: Duration) -> bool {
        let answer = self.witness.as_mut().and_then(|w| w.got(received, grace));
        // A terminal always signals a whole group.
        let of_terminal = [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH];
        let of_terminal =
            of_terminal.contains(&received.signal) || STOPS.contains(&received.signal);
        answer == Some(true) || (of_terminal && received.code == libc::SI_KERNEL)
    }

    /// Two of one signal to the group can merge in the witness and not here. The second would then
    /// seem to be for the supervisor alone.
    fn absorb_repeats(&mut self, first: &Received) {
        while let Some(repeat) = signal::take(SignalSet::of(&[first.signal]), Duration::ZERO) {
            if repeat.sender != first.sender {
                return self.pass_on(repeat);
            }
            self.was_for_group(&repeat, Duration::ZERO);
        }
    }

    /// Whether the job has made a group of its own, as `timeout` does, while the supervisor leads
    /// this one. Without a supervisor the two groups would be one.
    fn job_leads_for_us(&self) -> bool {
        getpgrp() == getpid() && getpgid(Some(self.job)) == Ok(self.job)
    }

    /// Stops as the job has, so that a shell takes the terminal back. Returns when continued.
    pub fn job_stopped(&mut self, signal: c_int) {
        if wants_terminal(signal) && self.job_leads_for_us() && self.lend_terminal() {
            return;
        }
        let watched = self.witness.as_mut().is_some_and(Witness::watch);
        // Unwatched, only job control can be trusted to continue the supervisor too.
        let wakes = watched || STOPS.contains(&signal);
        if wakes && is_stopped(self.job) && !signal::pending().contains(SIGCONT) {
            signal::suffer(signal);
        }
        if let Some(witness) = self.witness.as_mut().filter(|_| watched) {
            witness.rest();
        }
    }

    /// `timeout` ignores the signals that stop a background group, so only its child shows that
    /// the group wants the terminal.
    pub fn check_children(&self) {
        if !self.job_leads_for_us() {
            return;
        }
        let job = self.job.as_raw();
        let children = Process::new(job).and_then(|job| job.task_main_thread()?.children());
        let children = children.into_iter().flatten();
        let mut stats = children.filter_map(|pid| Process::new(pid as i32).ok()?.stat().ok());
        // The exit code of a stopped process is the signal that stopped it.
        if stats.any(|s| s.state == 'T' && s.pgrp == job && s.exit_code.is_some_and(wants_terminal))
        {
            self.lend_terminal();
        }
    }

    /// If this group is the terminal's foreground, lets the job's group go on in its place.
    fn lend_terminal(&self) -> bool {
        let lent = File::open("/dev/tty").is_ok_and(|terminal| {
            tcgetpgrp(&terminal) == Ok(getpgrp()) && tcsetpgrp(&terminal, self.job).is_ok()
        });
        if lent {
            signal::send(Pid::from_raw(-self.job.as_raw()), SIGCONT);
        }
        lent
    }
}

fn wants_terminal(stop: c_int) -> bool {
    matches!(stop, SIGTTIN | SIGTTOU)
}

/// A stop and a continue cancel each other, so the earlier must not be sent after the later.
fn is_overtaken(signal: c_int) -> bool {
    let pending = signal::pending();
    match signal {
        SIGCONT => STOPS.iter().any(|&stop| pending.contains(stop)),
        _ => STOPS.contains(&signal) && pending.contains(SIGCONT),
    }
}
