//! The keys, values and sizes of the maps that both sides use.
//!
//! Pids and task addresses are reused, so the kernel side draws two ids that are not: a *serial*
//! for each thread, and an *image* for each address space, anew at every fork and exec.

use bytemuck::{Pod, Zeroable};

pub const MAX_THREADS: u32 = 16384;
pub const MAX_PROCESSES: u32 = 8192;
pub const MAX_SITES: u32 = 16384;
pub const MAX_CALL_KEYS: u32 = 32768;
/// Each CPU has one for samples and one for probes, since a sample can interrupt a probe.
pub const SCRATCHES_PER_CPU: u32 = 2;

/// The tasks that one run of the `inspect` program looks at, up to the first zero.
pub type Roster = [Enrolled; ROSTER_LEN];
pub const ROSTER_LEN: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Enrolled {
    pub task: u64,
    /// The kernel side's copy of what it last reported, which saves an idle thread a look-up.
    pub reported: u64,
}

/// Indices into the `COUNTERS` map, an array of `u64`.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Counter {
    LostSamples,
    LostEvents,
    LostCalls,
    /// Set by the user side when `CALLS` is filling up: calls then share one key per thread and
    /// function.
    CoarseCalls,
    /// How deeply the capture's PID namespace is nested. Set by `seed`.
    PidLevel,
    /// Where a task's user registers lie in its kernel stack. Set by `seed`.
    RegistersOffset,
}

impl Counter {
    pub const COUNT: u32 = Counter::RegistersOffset as u32 + 1;
}

/// The attach cookie of every probe on a function's exit.
pub const EXIT_COOKIE: u64 = MAX_SITES as u64;

/// A place where a function's entry is probed. The attach cookie is its index in `SITES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Site {
    /// The library's code reaches this far before the site, and is this long.
    pub text_before: u64,
    pub text_length: u64,
    /// The function's row in the probe table.
    pub row: u32,
    /// How far the stack pointer has moved since the function's first instruction.
    pub pushed: u32,
    /// Non-zero if calls are only counted, with no stack and no time.
    pub count_only: u64,
}

/// Running totals of the calls that one thread makes to one function from one place.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CallTotals {
    pub thread: u64,
    pub row: u32,
    /// Non-zero once a stack was sent.
    pub has_stack: u32,
    pub count: u64,
    pub timed: u64,
    pub nanoseconds: u64,
}
