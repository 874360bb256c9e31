//! Strings, frames and stacks, as the reader rebuilds them from the chunks that it has.
//!
//! The model numbers frames and stacks without holes, and a damaged file has holes. So they are
//! numbered anew, and whatever refers into a hole gets the frame [`LOST`].

use std::collections::VecDeque;

use super::reader::Budget;
use super::{ReadError, wire};
use crate::model::{Frame, FrameId, FrameKind, Record, StackId};

/// Stands for frames whose definition was in a damaged part of the file.
pub const LOST: &str = "[lost]";

/// Gives the ids that a file defines, which rise but may have holes, numbers without holes.
#[derive(Default)]
struct Numbering {
    runs: Vec<Run>,
    next: u32,
}

struct Run {
    first_id: u64,
    first_number: u32,
    length: u32,
}

impl Numbering {
    /// A number that no id of the file has.
    fn fresh(&mut self) -> Result<u32, ReadError> {
        let number = self.next;
        self.next = number.checked_add(1).ok_or(ReadError::Implausible)?;
        Ok(number)
    }

    /// Gives `id` the next number, unless it fails to rise: the first definition stands.
    fn define(&mut self, id: u64) -> Result<bool, ReadError> {
        let last = self.runs.last();
        if last.is_some_and(|run| id <= run.first_id + u64::from(run.length - 1)) {
            return Ok(false);
        }
        let number = self.fresh()?;
        match self.runs.last_mut() {
            Some(run)
                if id - run.first_id == u64::from(run.length)
                    && number - run.first_number == run.length =>
            {
                run.length += 1;
            }
            _ => self.runs.push(Run {
                first_id: id,
                first_number: number,
                length: 1,
            }),
        }
        Ok(true)
    }

    fn get(&self, id: u64) -> Option<u32> {
        let after = self.runs.partition_point(|run| run.first_id <= id);
        let run = self.runs[..after].last()?;
        let offset = id - run.first_id;
        (offset < u64::from(run.length)).then(|| run.first_number + offset as u32)
    }
}

#[derive(Default)]
pub struct Symbols {
    text: Vec<String>,
    strings: Numbering,
    frames: Numbering,
    stacks: Numbering,
    lost_frame: Option<FrameId>,
    lost_stack: Option<StackId>,
}

impl Symbols {
    pub fn define_strings(
        &mut self,
        strings: wire::Strings,
        budget: &mut Budget,
    ) -> Result<(), ReadError> {
        for (id, text) in (strings.first..=u64::MAX).zip(strings.text) {
            budget.spend(text.len())?;
            if id != 0 && self.strings.define(id)? {
                self.text.push(text);
            }
        }
        Ok(())
    }

    pub fn define_frames(
        &mut self,
        frames: &wire::Frames,
        budget: &mut Budget,
        out: &mut VecDeque<Record>,
    ) -> Result<(), ReadError> {
        for (id, row) in (frames.first..=u64::MAX).zip(0..frames.flags.len()) {
            let Some(frame) = self.frame_at(frames, row) else {
                continue;
            };
            let paths = frame.library.iter().chain(&frame.file);
            budget.spend(frame.name.len() + paths.map(String::len).sum::<usize>())?;
            if self.frames.define(id)? {
                out.push_back(Record::Frame(frame));
            }
        }
        Ok(())
    }

    pub fn define_stacks(
        &mut self,
        stacks: &wire::Stacks,
        budget: &mut Budget,
        out: &mut VecDeque<Record>,
    ) -> Result<(), ReadError> {
        let rows = stacks.callers.iter().zip(&stacks.frame);
        for (id, (&back, &frame)) in (stacks.first..=u64::MAX).zip(rows) {
            budget.spend(0)?;
            let callers = match id.checked_sub(back) {
                _ if back == 0 => None,
                Some(callers) => Some(self.stack(callers, out)?),
                None => Some(self.lost_stack(out)?),
            };
            let frame = match self.frames.get(frame.into()) {
                Some(number) => FrameId(number),
                None => self.lost_frame(out)?,
            };
            if self.stacks.define(id)? {
                out.push_back(Record::Stack { callers, frame });
            }
        }
        Ok(())
    }

    /// The stack that the file calls `id`.
    pub fn stack(&mut self, id: u64, out: &mut VecDeque<Record>) -> Result<StackId, ReadError> {
        match self.stacks.get(id) {
            Some(number) => Ok(StackId(number)),
            None => self.lost_stack(out),
        }
    }

    /// Whether anything referred to a frame or stack that the file does not define.
    pub fn any_lost(&self) -> bool {
        self.lost_frame.is_some()
    }

    fn frame_at(&self, frames: &wire::Frames, row: usize) -> Option<Frame> {
        let string = |column: &[u64]| {
            let number = self.strings.get(*column.get(row)?)?;
            Some(self.text[number as usize].clone())
        };
        let flags = frames.flags[row];
        let line = frames.line.get(row).and_then(|line| line.checked_sub(1));
        Some(Frame {
            kind: match flags & wire::Frames::KIND_MASK {
                wire::Frames::KIND_PYTHON => FrameKind::Python,
                wire::Frames::KIND_NATIVE => FrameKind::Native,
                wire::Frames::KIND_INLINED => FrameKind::Inlined,
                _ => FrameKind::Marker,
            },
            name: string(&frames.name)?,
            library: string(&frames.library),
            file: string(&frames.file),
            line: line.and_then(|line| line.try_into().ok()),
            plumbing: flags & wire::Frames::PLUMBING != 0,
        })
    }

    fn lost_frame(&mut self, out: &mut VecDeque<Record>) -> Result<FrameId, ReadError> {
        if let Some(frame) = self.lost_frame {
            return Ok(frame);
        }
        out.push_back(Record::Frame(Frame::marker(LOST)));
        Ok(*self.lost_frame.insert(FrameId(self.frames.fresh()?)))
    }

    fn lost_stack(&mut self, out: &mut VecDeque<Record>) -> Result<StackId, ReadError> {
        if let Some(stack) = self.lost_stack {
            return Ok(stack);
        }
        let frame = self.lost_frame(out)?;
        out.push_back(Record::Stack {
            callers: None,
            frame,
        });
        Ok(*self.lost_stack.insert(StackId(self.stacks.fresh()?)))
    }
}
