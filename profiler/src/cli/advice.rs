//! The fix for each way in which a recording fails.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};

use super::failure::Failure;
use super::quote;
use crate::supervisor::Error;

const SEE_LOG: &str = "--verbose shows its log";

pub fn failure(error: &Error) -> Failure {
    let fix = match error {
        Error::Exec { program, source } => match source.kind() {
            ErrorKind::NotFound if program.components().count() > 1 => "check the path".into(),
            ErrorKind::NotFound if program.is_file() => {
                format!("it is not on PATH, so write ./{}", quote::word(program))
            }
            ErrorKind::NotFound => "check its name and PATH, or give its full path".into(),
            ErrorKind::PermissionDenied if program.is_dir() => {
                "name a program, not a folder".into()
            }
            ErrorKind::PermissionDenied => {
                "make it executable with chmod +x, or put its interpreter before it".into()
            }
            _ => "check that it runs without xprof".into(),
        },
        Error::NoInterpreter(_) => "correct its #! line, or install the loader it needs".into(),
        Error::Output { source, .. } => for_output(source).into(),
        Error::OutputInUse(_) => "give each its own file, as with -o 'run-%h-%p.xprof'".into(),
        Error::NoValue { .. } => "let the launcher start xprof, or use %h and %p".into(),
        Error::Library { .. } => "give --library the path of a shared library".into(),
        Error::NoProcess(_) => "find the job's pid with ps or pgrep".into(),
        Error::Zombie(_) => "run it again under 'xprof record'".into(),
        Error::Thread { process, .. } => format!("attach to {process}, which covers its threads"),
        Error::KernelThread(_) | Error::Myself(_) => "give the pid of the job".into(),
        Error::Invoker { .. } => "use --as-root, or run xprof without sudo and add --sudo".into(),
        Error::NoSudo(_) => "install it, or run xprof as root".into(),
        Error::SudoFailed(_) => {
            "check that 'sudo -v' works; where no password can be typed, sudoers needs NOPASSWD"
                .into()
        }
        Error::Privileges(_) => format!("the capture needs root, so run: {}", with_sudo()),
        Error::Capture(words) => match words.rsplit_once("; ") {
            Some((cause, fix)) => return Failure::new(cause, fix),
            None => SEE_LOG.into(),
        },
        Error::CaptureLost(_) | Error::CaptureHangs => SEE_LOG.into(),
        Error::Unfinished => "it goes on in the background".into(),
        Error::Interrupted(_) => "run it again".into(),
        Error::System { .. } => "check that /proc is mounted, and the limits (ulimit -a)".into(),
    };
    Failure::new(error, fix)
}

fn for_output(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "free some space, or name a file on another disk with -o"
        }
        ErrorKind::FileTooLarge => "raise the limit on file sizes (ulimit -f), or lower --rate",
        ErrorKind::NotFound => "create the folder, or name another file with -o",
        ErrorKind::IsADirectory => "give -o a file, not a folder",
        ErrorKind::BrokenPipe => "keep the pipe's reader running, or name a file with -o",
        _ => "name a file that you may write with -o",
    }
}

/// This process's command line, with `--sudo` after the subcommand.
pub fn with_sudo() -> String {
    let mut words: Vec<OsString> = env::args_os().collect();
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    let options = words.iter().skip(1).take_while(|word| is_option(word));
    let place = (options.count() + 2).min(words.len());
    let mut own = words.iter().take_while(|word| *word != "--");
    if !own.any(|word| word == "--sudo") {
        words.insert(place, "--sudo".into());
    }
    quote::line(words)
}
