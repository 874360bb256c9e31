//! One line of status on a terminal that the job prints to as well.
//!
//! A line drawn at the cursor would be mixed into the job's output. So the bottom row is taken out
//! of the scrolling region, and the cursor is always put back.

use std::env;
use std::fs::File;
use std::io::{IsTerminal, Read, Write, stderr};
use std::net::Shutdown;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, setsid, tcgetpgrp};
use terminal_size::{Height, Width, terminal_size_of};

use crate::sys::fork;

const SAVE: &str = "\x1b7";
const RESTORE: &str = "\x1b8";
/// One row down, which scrolls at the bottom, and up again: the cursor is off the last row.
const MAKE_ROOM: &str = "\x1bD\x1b[A";
const SCROLL_ALL: &str = "\x1b[r";
const CLEAR_ROW: &str = "\x1b[999;1H\x1b[m\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

pub struct StatusLine {
    shown: Option<Shown>,
    /// A program took the terminal while the status was shown. If it went to the alternate screen,
    /// the status is still on the main one.
    overtaken: bool,
}

struct Shown {
    size: (u16, u16),
    /// Closing this makes the keeper give the row back, even after a `kill -9`.
    keeper: UnixStream,
    /// Keeps another xprof on this terminal from drawing too.
    _lock: Option<File>,
}

impl StatusLine {
    /// `None` unless standard error is a terminal that can move its cursor.
    pub fn new() -> Option<StatusLine> {
        let dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        (!dumb && stderr().is_terminal()).then_some(StatusLine {
            shown: None,
            overtaken: false,
        })
    }

    /// `text` must be printable ASCII.
    pub fn show(&mut self, text: &str) {
        let size = terminal_size_of(stderr()).map_or((80, 24), |(Width(w), Height(h))| (w, h));
        let (columns, rows) = size;
        if rows < 3 || !is_free() {
            self.overtaken |= self.shown.is_some();
            return self.hide();
        }
        self.tidy();
        let region = format!("{MAKE_ROOM}{SAVE}\x1b[1;{}r{RESTORE}", rows - 1);
        let prepare = match &mut self.shown {
            Some(shown) if shown.size == size => String::new(),
            Some(shown) => {
                // A resize has reset the region, and left the old status somewhere below.
                shown.size = size;
                format!("{CLEAR_BELOW}{region}")
            }
            None => {
                self.shown = Shown::new(size);
                region
            }
        };
        if self.shown.is_some() {
            let text: String = text.chars().take(usize::from(columns) - 1).collect();
            write(&format!(
                "{prepare}{SAVE}{CLEAR_ROW}\x1b[2m{text}\x1b[m{RESTORE}"
            ));
        }
    }

    pub fn hide(&mut self) {
        if let Some(mut shown) = self.shown.take() {
            // The keeper does the writing, so a paused terminal holds up only the keeper.
            let _ = shown.keeper.shutdown(Shutdown::Write);
            let _ = shown.keeper.set_read_timeout(Some(Duration::from_secs(1)));
            let _ = shown.keeper.read(&mut [0]);
        }
        self.tidy();
    }

    fn tidy(&mut self) {
        if self.overtaken && is_free() {
            self.overtaken = false;
            write(CLEAR_BELOW);
        }
    }
}

impl Shown {
    fn new(size: (u16, u16)) -> Option<Shown> {
        let mut options = File::options();
        let options = options.write(true).custom_flags(libc::O_NOCTTY);
        let lock = options.open("/proc/self/fd/2").ok();
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) {
            return None;
        }
        let keeper = fork::helper(c"terminal-keeper", &[libc::STDERR_FILENO], |mut socket| {
            // Out of the job's group, it outlives a kill of that.
            let _ = setsid();
            let _ = socket.read(&mut [0]);
            write(&format!("{SAVE}{SCROLL_ALL}{CLEAR_ROW}{RESTORE}"));
        });
        Some(Shown {
            size,
            keeper: keeper.ok()?,
            _lock: lock,
        })
    }
}

/// Whether this process is in the foreground, and no program draws on the screen or edits a line.
fn is_free() -> bool {
    let in_background = tcgetpgrp(stderr()).is_ok_and(|group| group != getpgrp());
    !in_background
        && tcgetattr(stderr()).is_ok_and(|mode| mode.local_flags.contains(LocalFlags::ICANON))
}

fn write(sequence: &str) {
    let _ = stderr().write_all(sequence.as_bytes());
}
