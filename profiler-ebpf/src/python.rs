//! Walks the current thread's Python frames, and sends the names of code that is new.

use profiler_common::python::{Findings, MAX_STEPS, Memory, Step, Text};
use profiler_common::records::{Code, CodeHead, Kind};

use crate::kernel::{Task, UserMemory};
use crate::maps::{
    self, INTERPRETERS, QUIETLY, SENT_CODES, SENT_CODES_LEN, reload, send_prefix, value,
};

/// Two short loops take the verifier far less time than one long one.
const STEPS_PER_ROUND: usize = 64;

/// Fills in the Python part of the sample in the scratch space.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(index: u32) -> u32 {
    let (Some(scratch), Some(thread)) = (maps::scratch(index), maps::thread(Task::current().0))
    else {
        return 0;
    };
    let (walk, head) = (&mut scratch.walk, &mut scratch.sample.head);
    let Some(interpreter) = value(INTERPRETERS.get_ptr_mut(thread.image)) else {
        head.python = Findings::default();
        return 0;
    };
    walk.interpreter = *interpreter;
    walk.image = thread.image;
    walk.begin(
        &mut UserMemory,
        head.context.thread_pointer,
        thread.python_state,
    );
    for _ in 0..MAX_STEPS / STEPS_PER_ROUND {
        if walk_round(index) == 0 {
            break;
        }
    }
    thread.python_state = walk.state;
    head.python = walk.findings;
    1
}

/// Zero when the walk is done.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_round(index: u32) -> u32 {
    (0..STEPS_PER_ROUND).all(|_| walk_step(index) != 0).into()
}

/// Zero when the walk is done.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_step(index: u32) -> u32 {
    let Some(scratch) = maps::scratch(index) else {
        return 0;
    };
    let step = scratch
        .walk
        .step(&mut UserMemory, &mut scratch.sample.frames);
    let key = scratch.walk.code_key;
    if step == Step::Frame
        && key != 0
        && let Some(sent) = value(SENT_CODES.get_ptr_mut(key as u32 % SENT_CODES_LEN))
        && *sent != key
        && send_code(index) != 0
    {
        *sent = key;
    }
    (step != Step::Done).into()
}

/// Sends the code object of the walk's last frame now, because its process may be gone before
/// the reader wakes. Zero on failure.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_code(index: u32) -> u32 {
    let Some(scratch) = maps::scratch(index) else {
        return 0;
    };
    let (walk, record) = (&mut scratch.walk, &mut scratch.code);
    let (code, layout) = (&mut walk.code, &walk.interpreter.layout);
    record.head.kind = Kind::CODE;
    record.head.first_line = code.first_line(layout);
    record.head.time = scratch.sample.head.time;
    record.head.thread = scratch.sample.head.thread;
    record.head.key = walk.code_key;

    let Some(name) = code.name(&mut UserMemory, layout) else {
        return 0;
    };
    (record.head.name_length, record.head.name_width) = (name.length as u32, name.width);
    if !append::<{ Code::MAX_TEXT }>(record, 0, name) {
        return 0;
    }
    let Some(file) = code.file(&mut UserMemory, layout) else {
        return 0;
    };
    (record.head.file_length, record.head.file_width) = (file.length as u32, file.width);
    let name_length = reload(&record.head.name_length) as usize;
    if !append::<{ Code::MAX_TEXT }>(record, name_length, file) {
        return 0;
    }
    let mut length =
        reload(&record.head.name_length) as usize + reload(&record.head.file_length) as usize;
    record.head.lines_length = Code::NO_LINES;
    if let Some(lines) = code.lines(&mut UserMemory, layout)
        && append::<{ Code::MAX_LINES }>(record, length, lines)
    {
        record.head.lines_length = lines.length;
        length += lines.length as usize;
    }
    let length = size_of::<CodeHead>() + length;
    send_prefix(record, reload(&length), QUIETLY).into()
}

/// Copies a text that is shorter than `LIMIT` to `at` in the record's data.
#[inline(always)]
fn append<const LIMIT: usize>(record: &mut Code, at: usize, text: Text) -> bool {
    if text.length >= LIMIT as u64 {
        return false;
    }
    // The masks change nothing, but show the bounds to the verifier.
    let at = reload(&at) % (2 * Code::MAX_TEXT);
    let length = reload(&text.length) as usize % LIMIT;
    UserMemory.read(text.address, &mut record.data[at..][..length])
}
