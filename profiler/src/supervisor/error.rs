//! Why a recording could not be started, or was cut short.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::model::Pid;
use crate::sys::reason;

/// Each message is a cause. The command line, which knows the options, adds the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run '{}': {}", program.display(), reason(source))]
    Exec { program: PathBuf, source: io::Error },
    #[error("cannot run '{}': its interpreter is missing", .0.display())]
    NoInterpreter(PathBuf),
    #[error("cannot write '{}': {}", path.display(), reason(source))]
    Output { path: PathBuf, source: io::Error },
    #[error("another xprof is recording to '{}'", .0.display())]
    OutputInUse(PathBuf),
    #[error("the output's name has %{letter}, but none of {} is set", variables.join(", "))]
    NoValue {
        letter: char,
        variables: &'static [&'static str],
    },
    #[error("cannot probe '{}': {}", path.display(), reason(source))]
    Library { path: PathBuf, source: io::Error },
    #[error("there is no process {0}")]
    NoProcess(Pid),
    #[error("process {0} has ended, and only waits for its parent")]
    Zombie(Pid),
    #[error("{thread} is a thread of process {process}")]
    Thread { thread: Pid, process: Pid },
    #[error("{0} is a kernel thread")]
    KernelThread(Pid),
    #[error("process {0} is this xprof")]
    Myself(Pid),
    #[error("cannot become user {uid}, who ran sudo: {}", reason(source))]
    Invoker { uid: u32, source: io::Error },
    #[error("cannot run sudo: {}", reason(.0))]
    NoSudo(io::Error),
    #[error("sudo did not start the capture ({0})")]
    SudoFailed(ExitStatus),
    #[error("{0}")]
    Privileges(String),
    /// The pipeline's own words, which include the fix.
    #[error("{0}")]
    Capture(String),
    #[error("the capture process has died{}", .0.map(|how| format!(" ({how})")).unwrap_or_default())]
    CaptureLost(Option<ExitStatus>),
    #[error("the capture process does not answer")]
    CaptureHangs,
    #[error("the capture process has not finished the file yet")]
    Unfinished,
    /// A signal that ends a process came before the recording had started.
    #[error("signal {0} came before the start")]
    Interrupted(i32),
    #[error("cannot {action}: {}", reason(source))]
    System {
        action: &'static str,
        source: io::Error,
    },
}

impl Error {
    pub(super) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
        move |source| Error::System {
            action,
            source: source.into(),
        }
    }
}
