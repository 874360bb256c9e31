//! A code object's name, file and lines, kept after the object is gone.

use std::sync::atomic::{AtomicU64, Ordering};

use profiler_common::python::{CodeObject, Frame, Layout, Memory, Text};
use profiler_common::records::{self, CodeHead};

use super::lines::Lines;

#[derive(Debug)]
pub struct Code {
    /// No other one of this run has it.
    pub id: u64,
    pub name: String,
    pub file: String,
    pub lines: Option<Lines>,
}

impl Code {
    /// In characters.
    const LONGEST_TEXT: u64 = 4096;
    const LONGEST_LINE_TABLE: u64 = 8 << 20;

    fn new(name: String, file: String, lines: Option<Lines>) -> Code {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Code {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name,
            file,
            lines,
        }
    }

    /// From what the eBPF side sent.
    pub fn from_record(head: &CodeHead, data: &[u8], minor: u8) -> Option<Code> {
        let (name, rest) = data.split_at_checked(head.name_length as usize)?;
        let (file, table) = rest.split_at_checked(head.file_length as usize)?;
        let lines = (head.lines_length != records::Code::NO_LINES)
            .then(|| Lines::new(minor, head.first_line, table.into()));
        let (name, file) = (decode(name, head.name_width), decode(file, head.file_width));
        Some(Code::new(name, file, lines))
    }

    /// The key of the code object at `address`.
    pub fn key(memory: &mut impl Memory, layout: &Layout, image: u64, address: u64) -> Option<u64> {
        let mut object: CodeObject = bytemuck::Zeroable::zeroed();
        (object.load(memory, layout, address)).then(|| object.identify(memory, layout, image).key)
    }

    /// The code of `frame`, if that object is still at its address.
    pub fn read(
        memory: &mut impl Memory,
        layout: &Layout,
        minor: u8,
        image: u64,
        frame: &Frame,
    ) -> Option<Code> {
        let mut object: CodeObject = bytemuck::Zeroable::zeroed();
        object.load(memory, layout, frame.code).then_some(())?;
        let identity = object.identify(memory, layout, image);
        (frame.key == identity.key || frame.key == identity.shallow).then_some(())?;

        let name = object.name(memory, layout)?;
        let file = object.file(memory, layout)?;
        let table = (object.lines(memory, layout))
            .filter(|table| table.length <= Self::LONGEST_LINE_TABLE)
            .and_then(|table| bytes(memory, table.address, table.length));
        let lines = table.map(|table| Lines::new(minor, object.first_line(layout), table.into()));
        Some(Code::new(
            string(memory, name)?,
            string(memory, file)?,
            lines,
        ))
    }

    /// From 3.13 the interpreter puts a frame of its own under a specialized call of a class.
    /// Tracebacks leave it out.
    pub fn is_shim(&self) -> bool {
        self.name == "__init__" && self.file == "__init__"
    }
}

fn bytes(memory: &mut impl Memory, address: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    memory.read(address, &mut bytes).then_some(bytes)
}

fn string(memory: &mut impl Memory, text: Text) -> Option<String> {
    let length = text.length.min(Code::LONGEST_TEXT * u64::from(text.width));
    Some(decode(&bytes(memory, text.address, length)?, text.width))
}

/// A `str` is an array of code points. It may hold lone surrogates, which Rust's may not.
fn decode(bytes: &[u8], width: u32) -> String {
    let point = |unit: &[u8]| {
        unit.iter()
            .rfold(0, |high, &low| high << 8 | u32::from(low))
    };
    (bytes.chunks_exact(width.clamp(1, 4) as usize))
        .map(|unit| char::from_u32(point(unit)).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}
