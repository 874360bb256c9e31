//! The layout of each supported version of CPython. A test checks them against real headers.

use std::ops::RangeInclusive;

use profiler_common::python::{ABSENT, Layout, Object};

pub const MINORS: RangeInclusive<u8> = 8..=15;
/// From 3.13 `_PyRuntime` begins with `_Py_DebugOffsets`, and that with these bytes.
pub const DEBUG_COOKIE: &[u8] = b"xdebugpy";

pub fn layout(minor: u8, debug_offsets: Option<&[u8]>) -> Option<Layout> {
    match minor {
        8 => Some(V3_8),
        9 => Some(V3_9),
        10 => Some(V3_10),
        11 => Some(V3_11),
        12 => Some(V3_12),
        13 => DEBUG_3_13.read(debug_offsets?),
        14 => DEBUG_3_14.read(debug_offsets?),
        15 => DEBUG_3_15.read(debug_offsets?),
        _ => None,
    }
}

const V3_8: Layout = Layout {
    runtime_interpreters: 32,
    runtime_current: 1368,
    interpreter_next: 0,
    interpreter_threads: 8,
    interpreter_gil: ABSENT,
    gil_enabled: ABSENT,
    state_previous: 0,
    state_next: 8,
    state_interpreter: 16,
    state_thread_id: 176,
    state_status: ABSENT,
    state_frame: 24,
    cframe_frame: ABSENT,
    cframe_previous: ABSENT,
    frame_size: 112,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    instruction_unit: 1,
    frame_is_entry: ABSENT,
    frame_owner: ABSENT,
    frame_bytecode_copy: ABSENT,
    object_type: 8,
    code_size: 128,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
    code_version: ABSENT,
    code_bytecode_copies: ABSENT,
    code_bytecode: ABSENT,
    bytes_length: 16,
    bytes_data: 32,
    string_length: 16,
    string_state: 32,
    string_kind_bit: 2,
    string_ascii_data: 48,
    string_other_data: 72,
};

const V3_9: Layout = Layout {
    runtime_current: 568,
    ..V3_8
};

const V3_10: Layout = Layout {
    frame_size: 104,
    frame_instruction: 96,
    instruction_unit: 2,
    ..V3_9
};

/// From here on `code_name` is the qualified name.
const V3_11: Layout = Layout {
    runtime_interpreters: 40,
    runtime_current: 576,
    interpreter_threads: 16,
    state_thread_id: 152,
    state_frame: 56,
    cframe_frame: 8,
    cframe_previous: 16,
    frame_size: 72,
    frame_previous: 48,
    frame_instruction: 56,
    instruction_unit: 0,
    frame_is_entry: 68,
    code_size: 144,
    code_name: 128,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
    code_bytecode: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    runtime_current: ABSENT,
    interpreter_threads: 72,
    state_thread_id: 136,
    state_status: 24,
    cframe_frame: 0,
    cframe_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_is_entry: ABSENT,
    frame_owner: 70,
    code_first_line: 68,
    code_version: 92,
    code_bytecode: 192,
    string_ascii_data: 40,
    string_other_data: 56,
    ..V3_11
};

/// Where things are in one version's `_Py_DebugOffsets`, counted in its 64-bit words. Each group
/// of words describes one struct and begins with its size.
struct DebugOffsets {
    ceval_gil: usize,
    thread_state: usize,
    thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
    bytes: usize,
    /// From 3.14, when a free-threaded build also gave `interned` a byte of its own.
    has_bytecode_copies: bool,
}

#[rustfmt::skip]
const DEBUG_3_13: DebugOffsets = DebugOffsets { ceval_gil: 14, thread_state: 19, thread_id: 24, frame: 28, code: 34, object: 44, bytes: 64, has_bytecode_copies: false };
#[rustfmt::skip]
const DEBUG_3_14: DebugOffsets = DebugOffsets { ceval_gil: 15, thread_state: 22, thread_id: 27, frame: 31, code: 39, object: 50, bytes: 74, has_bytecode_copies: true };
#[rustfmt::skip]
const DEBUG_3_15: DebugOffsets = DebugOffsets { ceval_gil: 15, thread_state: 22, thread_id: 30, frame: 39, code: 47, object: 58, bytes: 86, has_bytecode_copies: true };

impl DebugOffsets {
    fn read(&self, data: &[u8]) -> Option<Layout> {
        let word = |index: usize| {
            let value = u64::from_le_bytes(*data.get(index * 8..)?.first_chunk()?);
            u32::try_from(value).ok().filter(|&it| it < 1 << 24)
        };
        let word_if = |present: bool, index| if present { word(index) } else { Some(ABSENT) };
        let &DebugOffsets {
            thread_state: state,
            frame,
            code,
            bytes,
            ..
        } = self;
        let string = bytes + 3;
        let free_threaded = word(2)? != 0;
        let copies = free_threaded && self.has_bytecode_copies;
        let layout = Layout {
            runtime_interpreters: word(5)?,
            runtime_current: ABSENT,
            interpreter_next: word(8)?,
            interpreter_threads: word(9)?,
            interpreter_gil: word_if(free_threaded, self.ceval_gil)?,
            gil_enabled: word_if(free_threaded, self.ceval_gil + 2)?,
            state_previous: word(state + 1)?,
            state_next: word(state + 2)?,
            state_interpreter: word(state + 3)?,
            state_frame: word(state + 4)?,
            state_thread_id: word(self.thread_id)?,
            state_status: word(self.thread_id + 3)?,
            cframe_frame: ABSENT,
            cframe_previous: ABSENT,
            // The owner is the last field that is read.
            frame_size: (word(frame + 5)? + 1).next_multiple_of(8),
            frame_previous: word(frame + 1)?,
            frame_code: word(frame + 2)?,
            frame_instruction: word(frame + 3)?,
            instruction_unit: 0,
            frame_is_entry: ABSENT,
            frame_owner: word(frame + 5)?,
            frame_bytecode_copy: word_if(copies, frame + 7)?,
            object_type: word(self.object + 1)?,
            code_size: word(if copies { code + 10 } else { code + 4 })? + 8,
            code_file: word(code + 1)?,
            code_name: word(code + 3)?,
            code_lines: word(code + 4)?,
            code_first_line: word(code + 5)?,
            // Not listed, but just before `co_localsplusnames`.
            code_version: word(code + 7)?.checked_sub(4)?,
            code_bytecode: word(code + 9)?,
            code_bytecode_copies: word_if(copies, code + 10)?,
            bytes_length: word(bytes + 1)?,
            bytes_data: word(bytes + 2)?,
            string_state: word(string + 1)?,
            string_length: word(string + 2)?,
            string_kind_bit: if copies { 8 } else { 2 },
            string_ascii_data: word(string + 3)?,
            // After the length of, and the pointer to, its UTF-8 form.
            string_other_data: word(string + 3)? + 16,
        };
        makes_sense(&layout).then_some(layout)
    }
}

/// Would not hold if a release had moved the words.
fn makes_sense(it: &Layout) -> bool {
    let fits = |size: u32, fields: &[u32]| {
        (size as usize) < Object::SIZE && fields.iter().all(|&field| field + 8 <= size)
    };
    let frame = [it.frame_previous, it.frame_code, it.frame_instruction];
    let code = [it.code_name, it.code_file, it.code_lines, it.code_version];
    fits(it.frame_size, &frame)
        && fits(it.code_size, &code)
        && it.code_size <= it.code_bytecode
        && it.state_next == it.state_previous + 8
        && it.bytes_length == it.object_type + 8
        && it.bytes_data == it.bytes_length + 16
        && it.string_length == it.bytes_length
        && it.string_state == it.bytes_data
}
