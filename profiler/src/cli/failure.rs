//! The one way in which a command says that it failed.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

use crate::views::printable;

/// Why a command failed and what to do about it. Reads `xprof: <cause>; <fix>`.
#[derive(Debug)]
pub struct Failure {
    cause: String,
    fix: String,
    status: u8,
}

impl Failure {
    /// A failure with exit status 1.
    pub fn new(cause: impl Display, fix: impl Display) -> Failure {
        Failure {
            cause: cause.to_string(),
            fix: fix.to_string(),
            status: 1,
        }
    }

    pub fn with_status(self, status: u8) -> Failure {
        Failure { status, ..self }
    }

    /// Prints the message to standard error, and gives the status to exit with.
    pub fn print(&self) -> ExitCode {
        say(self);
        ExitCode::from(self.status)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

/// Prints `xprof: <message>` to standard error as one line, whatever text the message quotes.
pub fn say(message: impl Display) {
    let line = format!("xprof: {}\n", printable(&message.to_string()));
    // With standard error gone there is nobody to tell.
    let _ = io::stderr().write_all(line.as_bytes());
}
