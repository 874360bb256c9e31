//! The state that this process was started with, to be handed on to a job unchanged.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on any of descriptors 0 to 2
//! that is closed. So the state is noted earlier, by a constructor.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::signal::{self, SignalSet};

#[derive(Default)]
struct Inherited {
    closed: [bool; 3],
    ignored: SignalSet,
    blocked: SignalSet,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn note() {
        inherited();
    }
    note
};

fn inherited() -> &'static Inherited {
    INHERITED.get_or_init(|| Inherited {
        // SAFETY: F_GETFD only reads the descriptor's flags.
        closed: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        ignored: signal::catchable()
            .filter(|&number| signal::is_ignored(number))
            .collect(),
        blocked: signal::block(SignalSet::default()),
    })
}

pub fn was_ignored(signal: c_int) -> bool {
    inherited().ignored.contains(signal)
}

pub fn was_blocked(signal: c_int) -> bool {
    inherited().blocked.contains(signal)
}

/// Puts the state back. For a forked child that is about to exec.
pub(super) fn restore() {
    let state = inherited();
    for (fd, _) in (0..).zip(state.closed).filter(|&(_, closed)| closed) {
        // SAFETY: this is the runtime's stand-in, which nothing owns, and the exec follows.
        unsafe { libc::close(fd) };
    }
    // Setting a disposition can discard a pending signal, so only those that differ are set.
    for number in signal::catchable() {
        if signal::is_ignored(number) != state.ignored.contains(number) {
            signal::set_ignored(number, state.ignored.contains(number));
        }
    }
    signal::set_mask(state.blocked);
}
