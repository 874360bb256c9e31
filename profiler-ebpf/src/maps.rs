//! The maps and settings, and safe ways to reach them.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use bytemuck::{Pod, Zeroable};
use profiler_common::maps::{
    CallTotals, Counter, MAX_CALL_KEYS, MAX_PROCESSES, MAX_SITES, MAX_THREADS, Roster, Site,
};
use profiler_common::python::{Interpreter, Walk};
use profiler_common::records::{Code, Sample};
use profiler_common::settings::Settings;

#[unsafe(no_mangle)]
// SAFETY: `Settings` is `Zeroable`.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// A field of [`SETTINGS`], which the loader has filled in behind the compiler's back.
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::maps::reload(&$crate::maps::SETTINGS.$($field).+)
    };
}
pub(crate) use setting;

/// Reads `place` without letting the compiler assume anything about it.
#[inline(always)]
pub fn reload<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

/// A probed call that has not been seen to return.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct OpenCall {
    /// Where its return address lies; zero if this slot is free.
    pub stack_pointer: u64,
    pub return_address: u64,
    pub key: u64,
    pub start: u64,
}

/// A followed thread. Only `inspect` writes `reported`, and only the thread itself the rest.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub serial: u64,
    pub image: u64,
    /// The period of the clock that samples it.
    pub period: u64,
    pub python_state: u64,
    /// One more than how often it had blocked when it was reported as blocked, or zero.
    pub reported: u64,
    /// The time until which the stacks of its calls have used up their allowance.
    pub stacks_paid_until: u64,
    /// Outermost first.
    pub open_calls: [OpenCall; 3],
}

#[repr(C)]
pub struct Scratch {
    /// How many programs on this CPU want it. One that is not the first must do without.
    pub users: u64,
    pub walk: Walk,
    pub code: Code,
    pub sample: Sample,
}

pub const SENT_CODES_LEN: u32 = 1 << 16;

/// The loader sets its size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// The loader sets its length. A value of a per-CPU map could not be this large.
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);
#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(Counter::COUNT, 0);
/// By the address of the `task_struct`, which unlike the tid stays the same through an exec.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(MAX_THREADS, 0);
/// The image of each pid that `seed` is to find.
#[map]
pub static SEEDS: HashMap<u32, u64> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// By image.
#[map]
pub static INTERPRETERS: HashMap<u64, Interpreter> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Keys of code objects that were sent, each at its own low bits. A clash means a repeat.
#[map]
pub static SENT_CODES: Array<u64> = Array::with_max_entries(SENT_CODES_LEN, 0);
#[map]
pub static ROSTERS: Array<Roster> =
    Array::with_max_entries(MAX_THREADS / profiler_common::maps::ROSTER_LEN as u32, 0);
#[map]
pub static SITES: Array<Site> = Array::with_max_entries(MAX_SITES, 0);
#[map]
pub static CALLS: HashMap<u64, CallTotals> = HashMap::with_max_entries(MAX_CALL_KEYS, 0);

/// The value that a lookup found.
#[inline(always)]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the maps are preallocated, so a value's memory outlives the program, and any bytes
    // are valid for these types. Each field has one writer at a time, or is changed with `add`.
    found.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn thread(task: u64) -> Option<&'static mut Thread> {
    value(THREADS.get_ptr_mut(task))
}

#[inline(always)]
pub fn scratch(index: u32) -> Option<&'static mut Scratch> {
    value(SCRATCH.get_ptr_mut(index))
}

#[inline(always)]
pub fn counter(which: Counter) -> Option<&'static mut u64> {
    value(COUNTERS.get_ptr_mut(which as u32))
}

#[inline(always)]
pub fn read_counter(which: Counter) -> u64 {
    counter(which).map_or(0, |place| reload(place))
}

#[inline(always)]
pub fn add(place: &mut u64, amount: i64) {
    // SAFETY: a reference is aligned and valid for writes.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(place, amount as u64) };
}

#[inline(always)]
pub fn count(which: Counter) {
    if let Some(place) = counter(which) {
        add(place, 1);
    }
}

/// Whether the ring is less than this many quarters full. Bulky records leave room for the rest.
#[inline(always)]
pub fn ring_is_below(quarters: u32) -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(setting!(ring_size) / 4 * quarters)
}

pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
pub const URGENTLY: u64 = BPF_RB_FORCE_WAKEUP as u64;

/// Sends a record that `fill` writes in place, unless that gives false. It must write every byte
/// that the reader uses. Says whether there was room.
#[inline(always)]
pub fn send<T: Pod>(flags: u64, fill: impl FnOnce(&mut T) -> bool) -> bool {
    let Some(mut entry) = EVENTS.reserve::<T>(0) else {
        return false;
    };
    // SAFETY: the ring's pages were zeroed when they were made, and any bytes are a valid `Pod`.
    if fill(unsafe { entry.assume_init_mut() }) {
        entry.submit(flags);
    } else {
        entry.discard(QUIETLY);
    }
    true
}

/// Sends the first `length` bytes of `record`.
#[inline(always)]
pub fn send_prefix<T: Pod>(record: &T, length: usize, flags: u64) -> bool {
    bytemuck::bytes_of(record)
        .get(..length)
        .is_some_and(|bytes| EVENTS.output::<[u8]>(bytes, flags).is_ok())
}
