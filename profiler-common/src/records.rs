//! The records of the ring buffer. Each begins with its [`Kind`] as a `u32`.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`. Pids are those of the capture's PID namespace.

use bytemuck::{Pod, Zeroable};

use crate::maps::CallTotals;
use crate::python::{Findings, Frames};
use crate::{PAGE_SIZE, StackExtent};

pub struct Kind;

impl Kind {
    /// A [`Task`] that was there when the capture began.
    pub const FOUND: u32 = 1;
    /// A new [`Task`]: a process or a thread.
    pub const FORK: u32 = 2;
    /// An [`Exec`].
    pub const EXEC: u32 = 3;
    /// A [`Task`] that ends.
    pub const EXIT: u32 = 4;
    /// A [`StackPage`].
    pub const STACK_PAGE: u32 = 5;
    /// A [`Sample`] that the clock took.
    pub const SAMPLE: u32 = 6;
    /// A [`Sample`] at the entry of a probed call.
    pub const CALL: u32 = 7;
    /// A [`Code`].
    pub const CODE: u32 = 8;
    /// An [`Inspection`].
    pub const INSPECTION: u32 = 9;
}

/// The kernel's `struct pt_regs` on x86-64.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SavedRegisters {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub orig_rax: u64,
    pub rip: u64,
    pub cs: u64,
    pub flags: u64,
    pub rsp: u64,
    pub ss: u64,
}

/// Where a thread is in user space.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Context {
    pub registers: SavedRegisters,
    pub thread_pointer: u64,
    pub start_stack: u64,
    /// Any of the constants below.
    pub flags: u64,
}

impl Context {
    #[inline(always)]
    pub fn stack_extent(&self) -> StackExtent {
        StackExtent::new(self.registers.rsp, self.start_stack, self.thread_pointer)
    }

    /// The registers may belong to the old program and the memory to the new one.
    pub const IN_EXEC: u64 = 1;
    /// The thread has let go of its memory.
    pub const EXITING: u64 = 2;
    /// The thread is in the kernel, just past a breakpoint. The instruction under the breakpoint
    /// may not have run yet.
    pub const PAST_BREAKPOINT: u64 = 4;
}

/// The scheduler's account of a thread since it began.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Clocks {
    /// Nanoseconds on a CPU. While the thread runs this lags by up to a scheduler tick.
    pub cpu: u64,
    /// Nanoseconds of waiting for a CPU, not counting a wait that is still going on.
    pub run_delay: u64,
    /// How often it has blocked.
    pub blocks: u64,
    /// How often it has left a CPU for any reason.
    pub switches: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Task {
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
    pub ppid: u32,
    /// In a `FORK`, the process that forked. It is not the parent after `CLONE_PARENT`.
    pub creator: u32,
    /// In an `EXIT`, the process's wait status, should this be its last thread.
    pub status: u32,
    /// In a `FORK`: whether the task has its creator's memory, as a thread or after `vfork`.
    pub shares_memory: u32,
    /// In an `EXIT`: whether all threads of the process are ending.
    pub is_group_exit: u32,
    pub time: u64,
    /// The address of its `task_struct`, by which the kernel side looks it up.
    pub task: u64,
    pub thread: u64,
    pub image: u64,
    pub clocks: Clocks,
    pub name: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exec {
    pub task: Task,
    pub length: u64,
    /// The start of the new program's arguments, each ended by a zero byte.
    pub arguments: [u8; PAGE_SIZE],
}

/// One page of the sample that follows with the same `scratch` and `time`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct StackPage {
    pub kind: u32,
    pub scratch: u32,
    pub time: u64,
    pub address: u64,
    pub bytes: [u8; PAGE_SIZE],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleHead {
    pub kind: u32,
    pub scratch: u32,
    pub time: u64,
    pub thread: u64,
    pub context: Context,
    pub python: Findings,
    /// In a `CALL`, its key in `CALLS` and the totals with this call counted.
    pub call_key: u64,
    pub call: CallTotals,
}

/// Sent without the frames that are not in use.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sample {
    pub head: SampleHead,
    pub frames: Frames,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeHead {
    pub kind: u32,
    pub first_line: i32,
    pub time: u64,
    pub thread: u64,
    pub key: u64,
    /// Lengths in bytes, and bytes per character.
    pub name_length: u32,
    pub name_width: u32,
    pub file_length: u32,
    pub file_width: u32,
    /// [`Code::NO_LINES`] if the line table could not be sent.
    pub lines_length: u64,
}

/// A Python code object, sent before the first sample that holds it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Code {
    pub head: CodeHead,
    /// The name, the file and the line table, back to back. Sent without the unused end.
    pub data: [u8; 2 * Code::MAX_TEXT + Code::MAX_LINES],
}

impl Code {
    pub const MAX_TEXT: usize = 2048;
    pub const MAX_LINES: usize = 8192;
    pub const NO_LINES: u64 = u64::MAX;
}

/// What a thread is doing. None is sent for one that is still blocked as last reported.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Inspection {
    pub kind: u32,
    /// One of the constants below.
    pub state: u32,
    pub time: u64,
    pub task: u64,
    pub clocks: Clocks,
    pub name: [u8; 16],
    /// Only of a blocked thread.
    pub context: Context,
}

impl Inspection {
    /// On a CPU, or waiting for one.
    pub const ACTIVE: u32 = 0;
    pub const BLOCKED: u32 = 1;
    /// It has ended and is being freed. Only now is its CPU time final.
    pub const FREED: u32 = 2;
    /// It was freed earlier, and the rest of the record means nothing.
    pub const GONE: u32 = 3;
}

// The verifier takes ring records to be aligned to 8 bytes, and `Pod` rules out padding.
const _: () = assert!(size_of::<SavedRegisters>() == 21 * 8);
const _: () = assert!(align_of::<Sample>() == 8 && align_of::<StackPage>() == 8);
