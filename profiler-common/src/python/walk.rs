//! Finds a thread's state and follows its frames, one bounded step at a time.
//!
//! The state is found by matching `thread_id` to the thread pointer. The interpreter's own
//! "current" state is null while the GIL is released, which is when native code does its work.

use bytemuck::{Pod, Zeroable};

use super::{ABSENT, CodeObject, Interpreter, Layout, Memory, Object};
use crate::opaque;

pub const MAX_FRAMES: usize = 1024;
/// Enough for 2,000 threads and then [`MAX_FRAMES`] frames that are each called from C.
pub const MAX_STEPS: usize = 4096;

/// Innermost first.
pub type Frames = [Frame; MAX_FRAMES];

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Frame {
    /// The address of its code object.
    pub code: u64,
    /// That object's [`Identity::key`](super::Identity::key), or zero if it could not be read.
    /// eBPF cannot read a page that is swapped out, or that NUMA balancing has made fault.
    pub key: u64,
    /// From 3.11, for a frame that was called from C: an address in the native frame that runs
    /// it and the frames that it calls. Otherwise zero.
    pub anchor: u64,
    /// Where it is in its bytecode, in bytes. Negative before the first instruction.
    pub position: i64,
}

/// How a walk went.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Findings {
    /// One of the constants below.
    pub outcome: u16,
    pub holds_gil: u16,
    pub frames: u32,
}

impl Findings {
    /// No interpreter was known, or no thread state was found. The thread may well run no Python.
    pub const NOT_WALKED: u16 = 0;
    /// Every frame was read. There may be none.
    pub const WHOLE: u16 = 1;
    /// The outer frames are missing: the walk ran out of steps or room, or could not read on.
    pub const CUT: u16 = 2;
    /// The interpreter was between two states.
    pub const TORN: u16 = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Call again.
    More,
    /// Likewise, and a frame was added whose code object is now in [`Walk::code`].
    Frame,
    Done,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    pub interpreter: Interpreter,
    pub image: u64,
    /// The thread's state once found. The next walk of that thread takes it as a hint.
    pub state: u64,
    pub findings: Findings,
    pub code: CodeObject,
    pub code_key: u64,
    thread_pointer: u64,
    /// While searching: the interpreter and the thread state to look at next.
    searched: u64,
    candidate: u64,
    /// After that: the frame to read next, and in 3.11 and 3.12 the `_PyCFrame` that runs it.
    frame: u64,
    cframe: u64,
    /// A frame that was passed, a later one each time that their count doubles. Meeting it again
    /// shows a cycle.
    milestone: u64,

    code_type: u64,
    object: Object,
}

impl Walk {
    /// `hint` is the [`state`](Self::state) that this thread had before, or zero.
    #[inline(always)]
    pub fn begin(&mut self, memory: &mut impl Memory, thread_pointer: u64, hint: u64) {
        self.findings = Findings {
            outcome: Findings::CUT,
            holds_gil: 0,
            frames: 0,
        };
        self.thread_pointer = thread_pointer;
        (self.state, self.frame, self.code_type, self.searched) = (0, 0, 0, 0);
        if hint != 0 && self.is_linked(memory, hint) && self.adopt(memory, hint) {
            return;
        }
        let Interpreter { runtime, layout } = &self.interpreter;
        self.searched = memory.pointer(*runtime, layout.runtime_interpreters);
        self.candidate = memory.pointer(self.searched, layout.interpreter_threads);
    }

    /// Call until it gives [`Step::Done`], at most [`MAX_STEPS`] times.
    #[inline(always)]
    pub fn step(&mut self, memory: &mut impl Memory, frames: &mut Frames) -> Step {
        if self.frame != 0 {
            self.read_frame(memory, frames)
        } else if self.searched != 0 {
            self.search(memory);
            Step::More
        } else if self.state == 0 {
            self.finish(Findings::NOT_WALKED)
        } else {
            self.finish(Findings::WHOLE)
        }
    }

    #[inline(always)]
    fn finish(&mut self, outcome: u16) -> Step {
        self.findings.outcome = outcome;
        Step::Done
    }

    /// Whether `state` is not seen to have left its interpreter's list. A freed one keeps its
    /// thread id.
    #[inline(always)]
    fn is_linked(&self, memory: &mut impl Memory, state: u64) -> bool {
        let layout = &self.interpreter.layout;
        let (holder, offset) = match memory.pointer(state, layout.state_previous) {
            0 => (
                memory.pointer(state, layout.state_interpreter),
                layout.interpreter_threads,
            ),
            previous => (previous, layout.state_next),
        };
        let mut link = 0u64;
        let address = holder.wrapping_add(offset.into());
        !memory.read(address, bytemuck::bytes_of_mut(&mut link)) || link == state
    }

    #[inline(always)]
    fn search(&mut self, memory: &mut impl Memory) {
        let candidate = self.candidate;
        if candidate == 0 {
            let layout = &self.interpreter.layout;
            self.searched = memory.pointer(self.searched, layout.interpreter_next);
            self.candidate = memory.pointer(self.searched, layout.interpreter_threads);
        } else if self.adopt(memory, candidate) {
            self.searched = 0;
        } else {
            self.candidate = memory.pointer(candidate, self.interpreter.layout.state_next);
        }
    }

    /// Takes `state` if it is this thread's, and says whether it has frames. One without may
    /// not be the only one: a thread has a state in each interpreter that it has entered, and up
    /// to 3.11 a new thread's state bears its creator's id at first.
    #[inline(always)]
    fn adopt(&mut self, memory: &mut impl Memory, state: u64) -> bool {
        let Interpreter { runtime, layout } = &self.interpreter;
        if memory.pointer(state, layout.state_thread_id) != self.thread_pointer {
            return false;
        }
        self.state = state;
        self.findings.holds_gil |= u16::from(layout.holds_gil(memory, *runtime, state));
        let frame = layout.current_frame(memory, state);
        // Where there are placeholders, the outermost frame is one.
        let idle = frame == 0
            || layout.frame_owner != ABSENT && memory.pointer(frame, layout.frame_previous) == 0;
        if idle {
            return false;
        }
        self.frame = frame;
        self.cframe = memory.pointer(state, layout.state_frame);
        true
    }

    #[inline(always)]
    fn read_frame(&mut self, memory: &mut impl Memory, frames: &mut Frames) -> Step {
        let layout = &self.interpreter.layout;
        let (address, count) = (self.frame, self.findings.frames as usize);
        if !self.object.load(memory, address, layout.frame_size) {
            return self.finish(if count == 0 {
                Findings::TORN
            } else {
                Findings::CUT
            });
        }
        let previous = self.object.word(layout.frame_previous);
        self.frame = previous;
        if count & count.wrapping_sub(1) == 0 {
            self.milestone = address;
        }
        if previous == self.milestone {
            return self.finish(Findings::TORN);
        }

        let is_placeholder = layout.frame_owner != ABSENT
            && self.object.byte(layout.frame_owner) >= Layout::FIRST_PLACEHOLDER_OWNER;
        let is_entry =
            layout.frame_is_entry != ABSENT && self.object.byte(layout.frame_is_entry) != 0;
        let anchor = if is_entry { self.cframe } else { 0 };
        if is_placeholder || is_entry {
            if layout.cframe_previous != ABSENT {
                self.cframe = memory.pointer(self.cframe, layout.cframe_previous);
                // A new `_PyCFrame` is published before its frames are linked to those above.
                if memory.pointer(self.cframe, layout.cframe_frame) != previous {
                    return self.finish(Findings::TORN);
                }
            }
        } else if previous == 0 && layout.instruction_unit == 0 {
            // From 3.11 the outermost frame is one of those two.
            return self.finish(Findings::TORN);
        }
        if is_placeholder {
            let callee = &mut frames[opaque(count.wrapping_sub(1)) % MAX_FRAMES];
            if count != 0 && callee.anchor == 0 {
                callee.anchor = address;
            }
            return Step::More;
        }
        if count >= MAX_FRAMES {
            return self.finish(Findings::CUT);
        }

        let code = self.object.word(layout.frame_code) & !Layout::POINTER_TAGS;
        if code == 0 {
            return self.finish(Findings::TORN);
        }
        if count == 0 || code != self.code.address() {
            self.code_key = 0;
            if self.code.load(memory, layout, code) {
                // `PyCode_Type` may have no symbol, but all frames must agree on it.
                let code_type = self.code.word(layout.object_type);
                if self.code_type != 0 && code_type != self.code_type {
                    return self.finish(Findings::TORN);
                }
                self.code_type = code_type;
                self.code_key = self.code.identify(memory, layout, self.image).key;
            }
        }
        frames[opaque(count) % MAX_FRAMES] = Frame {
            code,
            key: self.code_key,
            anchor,
            position: self.position(memory, code),
        };
        self.findings.frames = count as u32 + 1;
        Step::Frame
    }

    #[inline(always)]
    fn position(&self, memory: &mut impl Memory, code: u64) -> i64 {
        let layout = &self.interpreter.layout;
        if layout.instruction_unit != 0 {
            let index = self.object.int(layout.frame_instruction) as i32;
            return i64::from(index).wrapping_mul(layout.instruction_unit.into());
        }
        let copy = match layout.frame_bytecode_copy {
            ABSENT => 0,
            offset => self.object.int(offset),
        };
        // The first copy is the one in the code object.
        let bytecode = if copy == 0 {
            code.wrapping_add(layout.code_bytecode.into())
        } else if self.code_key == 0 {
            return i64::MAX;
        } else {
            let copies = self.code.word(layout.code_bytecode_copies);
            let entry = copy.wrapping_mul(8);
            memory.pointer(copies, entry.wrapping_add(Layout::BYTECODE_COPIES_ENTRIES))
        };
        self.object
            .word(layout.frame_instruction)
            .wrapping_sub(bytecode) as i64
    }
}
