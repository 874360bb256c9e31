//! Runs a command as a child and records it, so that neither it nor its launcher can tell.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use nix::sys::prctl;
use nix::unistd::{Pid, geteuid, getpid};

use super::output::Output;
use super::protocol::Start;
use super::relay::Relay;
use super::session::{Session, Wake, shed_root};
use super::witness::is_stopped;
use super::{Error, Observer, Request, command, launch};
use crate::model::{self, EndReason, Exit};
use crate::pipeline::Job;
use crate::probes;
use crate::sys::descriptor;
use crate::sys::fork::{HeldChild, changed_child};
use crate::sys::signal::{self, Inbox};

/// Gives how the command ended. After an error it has not run, and no file has changed.
pub fn record(
    command: &[OsString],
    mut request: Request,
    observer: &mut dyn Observer,
) -> Result<Exit, Error> {
    let program = Path::new(command.first().map_or("".as_ref(), OsString::as_os_str));
    // While SIGCHLD is ignored, the kernel throws exit statuses away.
    signal::set_ignored(libc::SIGCHLD, false);
    let launched = shed_root(&request)?;
    command::check(program)?;
    request.libraries = command::libraries(&request.libraries)?;
    let foreseen = probes::foresee(program.as_os_str(), &request.probes);
    request.libraries.extend(foreseen);
    let opener = Output::opener(request.output.as_ref())?;
    let signals =
        Inbox::open(signal::catchable().collect()).map_err(Error::system("take signals"))?;
    let output = opener.open()?;

    let variables = request.invoker.iter().flat_map(|user| user.variables());
    let held = HeldChild::fork(command, &variables.collect::<Vec<_>>())
        .map_err(Error::system("start a process"))?;
    let job = held.pid();
    descriptor::close_inherited().map_err(Error::system("close the job's descriptors"))?;
    let mut relay = Relay::new(job);

    let mut on_signal = |received| relay.while_held(received);
    let launched = match launched {
        Some(launched) => launched,
        None if request.sudo && !geteuid().is_root() => {
            launch::through_sudo(&signals, &mut on_signal)?
        }
        None => launch::directly()?,
    };
    let pid = model::Pid(job.as_raw().unsigned_abs());
    let start = Start::new(Job::Held { pid }, &request);
    let mut session = Session::start(launched, start, output, &signals, observer, on_signal)?;
    held.release()
        .map_err(|source| command::exec_error(program, source))?;
    session.commit();

    let exit = supervise(job, &mut session, &mut relay);
    drop(relay);
    session.stop(EndReason::JobEnded);
    Ok(exit)
}

/// Stands in for the job until it ends.
fn supervise(job: Pid, session: &mut Session, relay: &mut Relay) -> Exit {
    // In a container the job's orphans may become children of this process.
    let adopts = getpid().as_raw() == 1 || prctl::get_child_subreaper().unwrap_or(false);
    let children = if adopts { Pid::from_raw(-1) } else { job };
    let mut stop = None;
    loop {
        while let Some((child, status)) = changed_child(children) {
            if child != job {
                continue;
            } else if let Some(code) = status.code() {
                return Exit::Code(code as u8);
            } else if let Some(signal) = status.signal() {
                return Exit::Signal(signal as u8);
            } else if let Some(signal) = status.stopped_signal() {
                stop = Some(signal);
            }
        }
        // Asked at every turn: a SIGCONT from before this stop may still have to be taken.
        stop = stop.filter(|_| is_stopped(job));
        if let Some(signal) = stop {
            session.observer().pause();
            relay.job_stopped(signal);
        }
        match session.wait() {
            Wake::Signal(received) => relay.pass_on(received),
            Wake::Tick | Wake::Ended { .. } => relay.check_children(),
        }
    }
}
