//! Where one build of CPython keeps what xprof reads.

use bytemuck::{Pod, Zeroable};

use super::Memory;

/// The offset of a field that this version does not have.
pub const ABSENT: u32 = u32::MAX;

/// Offsets in bytes, each from the start of the struct that its name begins with.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub runtime_interpreters: u32,
    /// The thread state that holds the GIL. Up to 3.11.
    pub runtime_current: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    /// Only in free-threaded builds, which turn the GIL on if a module needs it.
    pub interpreter_gil: u32,
    pub gil_enabled: u32,

    pub state_previous: u32,
    pub state_next: u32,
    pub state_interpreter: u32,
    pub state_thread_id: u32,
    /// Bit flags. From 3.12.
    pub state_status: u32,
    /// The current frame, or in 3.11 and 3.12 the `_PyCFrame` that holds it.
    pub state_frame: u32,
    pub cframe_frame: u32,
    pub cframe_previous: u32,

    /// How much of a frame holds the fields below.
    pub frame_size: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// An index up to 3.10, then a pointer into the bytecode.
    pub frame_instruction: u32,
    /// Bytes per step of that index; zero where it is a pointer.
    pub instruction_unit: u32,
    /// Only in 3.11: marks a frame that was called from C.
    pub frame_is_entry: u32,
    /// From 3.12: tells the placeholder frames that stand for calls from C.
    pub frame_owner: u32,
    /// Which thread's copy of the bytecode it runs. Free-threaded builds from 3.14.
    pub frame_bytecode_copy: u32,

    pub object_type: u32,
    /// How much of a code object holds the fields below, the bytecode aside.
    pub code_size: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    /// Differs for each code object that an interpreter makes. From 3.12.
    pub code_version: u32,
    pub code_bytecode_copies: u32,
    pub code_bytecode: u32,

    pub bytes_length: u32,
    pub bytes_data: u32,
    pub string_length: u32,
    pub string_state: u32,
    /// Where in the state its `kind`, `compact` and `ascii` fields begin, in bits.
    pub string_kind_bit: u32,
    pub string_ascii_data: u32,
    pub string_other_data: u32,
}

impl Layout {
    /// The bit of a thread state's status that is set while it runs Python code.
    pub const STATUS_ACTIVE: u64 = 1 << 4;
    /// Owners from this one on are placeholders on the C stack. 3.14 renamed 3 and added 4.
    pub const FIRST_PLACEHOLDER_OWNER: u8 = 3;
    /// From 3.14 the low bits of a frame's code pointer are tags.
    pub const POINTER_TAGS: u64 = 3;
    /// `_PyCodeArray` is a length, then a pointer for each thread.
    pub const BYTECODE_COPIES_ENTRIES: u32 = 8;

    /// The innermost frame of a thread state, or null.
    #[inline(always)]
    pub fn current_frame(&self, memory: &mut impl Memory, state: u64) -> u64 {
        let pointer = memory.pointer(state, self.state_frame);
        if self.cframe_frame == ABSENT {
            pointer
        } else {
            memory.pointer(pointer, self.cframe_frame)
        }
    }

    /// Whether the thread state holds a GIL.
    #[inline(always)]
    pub fn holds_gil(&self, memory: &mut impl Memory, runtime: u64, state: u64) -> bool {
        if self.runtime_current != ABSENT {
            return memory.pointer(runtime, self.runtime_current) == state;
        }
        if memory.pointer(state, self.state_status) & Self::STATUS_ACTIVE == 0 {
            return false;
        }
        if self.interpreter_gil == ABSENT {
            return true;
        }
        let interpreter = memory.pointer(state, self.state_interpreter);
        let gil = memory.pointer(interpreter, self.interpreter_gil);
        memory.pointer(gil, self.gil_enabled) as u32 != 0
    }
}

/// CPython in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    pub layout: Layout,
}
