//! Records processes that are already running.

use std::ffi::c_int;
use std::process;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{self, geteuid};
use procfs::process::{Process, StatFlags};

use super::output::Output;
use super::protocol::Start;
use super::session::{Session, Wake, shed_root};
use super::{Error, Observer, Request, command, launch};
use crate::model::{EndReason, Pid};
use crate::pipeline::Job;
use crate::sys::inherited;
use crate::sys::signal::{self, Inbox, Received};

/// Says whether the recording is whole. After an error no file has changed.
pub fn attach(
    pids: &[Pid],
    mut request: Request,
    observer: &mut dyn Observer,
) -> Result<bool, Error> {
    let mut pids = pids.to_vec();
    pids.sort();
    pids.dedup();
    pids.iter().copied().try_for_each(check)?;
    signal::set_ignored(libc::SIGCHLD, false);
    let launched = shed_root(&request)?;
    request.libraries = command::libraries(&request.libraries)?;
    let opener = Output::opener(request.output.as_ref())?;
    let taken = [libc::SIGCHLD, libc::SIGTSTP].into_iter();
    let taken = taken.chain(signal::catchable().filter(|&number| ends_recording(number)));
    let signals = Inbox::open(taken.collect()).map_err(Error::system("take signals"))?;
    let output = opener.open()?;

    let launched = match launched {
        Some(launched) => launched,
        None if request.sudo && !geteuid().is_root() => {
            launch::through_sudo(&signals, |received| match obey(received) {
                Some(signal) => Err(Error::Interrupted(signal)),
                None => Ok(()),
            })?
        }
        None => launch::directly()?,
    };
    // The first signal ends the recording as soon as there is one. The second does not wait.
    let mut interrupted = false;
    let on_signal = |received| match obey(received) {
        Some(signal) if std::mem::replace(&mut interrupted, true) => {
            Err(Error::Interrupted(signal))
        }
        _ => Ok(()),
    };
    let start = Start::new(Job::Running(pids), &request);
    let mut session = Session::start(launched, start, output, &signals, observer, on_signal)?;
    session.commit();

    while !interrupted {
        match session.wait() {
            Wake::Ended { whole } => return Ok(whole),
            Wake::Tick => {}
            Wake::Signal(received) => {
                if received.signal == libc::SIGTSTP {
                    session.observer().pause();
                }
                interrupted = obey(received).is_some();
            }
        }
    }
    Ok(session.stop(EndReason::Interrupted) == Some(true))
}

/// `nohup` is honoured. An ignored SIGINT is not: a script's shell sets that for every `&`.
fn ends_recording(signal: c_int) -> bool {
    matches!(signal, libc::SIGINT | libc::SIGTERM)
        || (signal == libc::SIGHUP && !inherited::was_ignored(signal))
}

/// Stops for Ctrl-Z. Gives the signal if it ends the recording.
fn obey(received: Received) -> Option<c_int> {
    if received.signal == libc::SIGTSTP && !inherited::was_ignored(libc::SIGTSTP) {
        signal::suffer(libc::SIGTSTP);
    }
    Some(received.signal).filter(|&signal| ends_recording(signal))
}

/// Refuses what cannot be recorded, before a password is asked for.
fn check(pid: Pid) -> Result<(), Error> {
    let number = i32::try_from(pid.0).ok().filter(|&number| number > 0);
    let number = number.ok_or(Error::NoProcess(pid))?;
    if pid.0 == process::id() {
        return Err(Error::Myself(pid));
    }
    let state = Process::new(number).and_then(|process| Ok((process.stat()?, process.status()?)));
    let Ok((stat, status)) = state else {
        // /proc may hide another user's process, which the capture will see.
        return match kill(unistd::Pid::from_raw(number), None) {
            Err(Errno::ESRCH) => Err(Error::NoProcess(pid)),
            _ => Ok(()),
        };
    };
    if status.tgid != number {
        Err(Error::Thread {
            thread: pid,
            process: Pid(status.tgid.unsigned_abs()),
        })
    } else if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
        Err(Error::KernelThread(pid))
    } else if stat.state == 'Z' && stat.num_threads <= 1 {
        // A process whose first thread has left looks like a zombie while the others run.
        Err(Error::Zombie(pid))
    } else {
        Ok(())
    }
}
