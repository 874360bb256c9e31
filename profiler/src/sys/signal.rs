//! Signals by number, since nix has no names for the real-time ones.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getpid};

/// The kernel's own set of signals. The C library's leaves out two that it uses itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct SignalSet(u64);

const SET_SIZE: usize = size_of::<SignalSet>();

impl SignalSet {
    pub fn of(signals: &[c_int]) -> SignalSet {
        signals.iter().copied().collect()
    }

    pub fn contains(self, signal: c_int) -> bool {
        self.0 & bit(signal) != 0
    }
}

impl FromIterator<c_int> for SignalSet {
    fn from_iter<I: IntoIterator<Item = c_int>>(signals: I) -> SignalSet {
        SignalSet(signals.into_iter().fold(0, |set, one| set | bit(one)))
    }
}

fn bit(signal: c_int) -> u64 {
    match signal {
        1..=64 => 1 << (signal - 1),
        _ => 0,
    }
}

/// Every signal that a program can block, ignore or handle.
pub fn catchable() -> impl Iterator<Item = c_int> {
    (1..32)
        .filter(|&signal| signal != libc::SIGKILL && signal != libc::SIGSTOP)
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// Whether each sending of `signal` is delivered. Two of a standard signal can merge into one.
pub fn is_queued(signal: c_int) -> bool {
    signal >= 32
}

/// A signal that was taken while blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    pub signal: c_int,
    /// `si_code`: positive if the kernel raised the signal.
    pub code: c_int,
    /// 0 for the kernel, and for a process outside this PID namespace.
    pub sender: Pid,
    value: usize,
}

impl Received {
    /// Sends the same signal to `pid`, with the value that `sigqueue` gave it.
    pub fn pass_to(&self, pid: Pid) {
        if self.code == libc::SI_QUEUE {
            let sival_ptr = ptr::without_provenance_mut(self.value);
            // SAFETY: the value is only a number to the kernel.
            unsafe { libc::sigqueue(pid.as_raw(), self.signal, libc::sigval { sival_ptr }) };
        } else {
            send(pid, self.signal);
        }
    }
}

/// As `kill`. A receiver that is gone or out of reach is not an error.
pub fn send(pid: Pid, signal: c_int) {
    // SAFETY: takes no pointers.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

fn change_mask(how: c_int, set: SignalSet) -> SignalSet {
    let mut old = SignalSet::default();
    // SAFETY: both pointers are to sets of the size given.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set, &mut old, SET_SIZE) };
    old
}

/// Blocks `set` too, and gives the mask as it was.
pub fn block(set: SignalSet) -> SignalSet {
    change_mask(libc::SIG_BLOCK, set)
}

pub fn set_mask(set: SignalSet) {
    change_mask(libc::SIG_SETMASK, set);
}

pub fn pending() -> SignalSet {
    let mut set = SignalSet::default();
    // SAFETY: the pointer is to a set of the size given.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut set, SET_SIZE) };
    set
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores `signal`, or gives it its default action.
pub fn set_ignored(signal: c_int, ignored: bool) {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs code of this process.
    unsafe { libc::signal(signal, action) };
}

/// Takes a pending signal of `set`, which must be blocked, waiting at most `patience` for one.
pub fn take(set: SignalSet, patience: Duration) -> Option<Received> {
    let timeout = TimeSpec::from_duration(patience);
    let timeout: &libc::timespec = timeout.as_ref();
    // SAFETY: zeroes are a valid `siginfo_t`, each pointer is to a value of the type that the call
    // expects, and the fields read are plain numbers.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let taken = libc::syscall(
            libc::SYS_rt_sigtimedwait,
            &set,
            &mut info,
            timeout,
            SET_SIZE,
        );
        let has_sender = matches!(
            info.si_code,
            libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL
        );
        (taken > 0).then(|| Received {
            signal: info.si_signo,
            code: info.si_code,
            sender: Pid::from_raw(if has_sender { info.si_pid() } else { 0 }),
            value: info.si_value().sival_ptr.addr(),
        })
    }
}

/// Blocked signals, and a descriptor that is readable while one of them is pending.
pub struct Inbox {
    set: SignalSet,
    ready: OwnedFd,
}

impl Inbox {
    /// Blocks `set` for good.
    pub fn open(set: SignalSet) -> io::Result<Inbox> {
        block(set);
        // SAFETY: the pointer is to a set of the size given, and the new descriptor has no owner.
        let ready = unsafe {
            let fd = libc::syscall(libc::SYS_signalfd4, -1, &set, SET_SIZE, libc::SFD_CLOEXEC);
            OwnedFd::from_raw_fd(Errno::result(fd)? as c_int)
        };
        Ok(Inbox { set, ready })
    }

    pub fn take(&self) -> Option<Received> {
        take(self.set, Duration::ZERO)
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

/// Lets `signal` have its default action on this process. After a stop, returns once continued.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    send(getpid(), signal);
    set_mask(change_mask(libc::SIG_UNBLOCK, SignalSet::of(&[signal])));
}

/// Ends this process by `signal`, with no core dump. Returns in the first process of a PID
/// namespace, which the kernel shields from its own signals.
pub fn die_by(signal: c_int) {
    // A core pattern that is a pipe ignores the limit, and `fs.suid_dumpable` can undo the flag.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = prctl::set_dumpable(false);
    suffer(signal);
}
