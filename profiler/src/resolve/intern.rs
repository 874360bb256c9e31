//! Gives each distinct frame and stack its id, and defines it in the recording at first use.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::model::{Frame, FrameId, Record, StackId};

#[derive(Default)]
pub struct Interner {
    frames: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<(Option<StackId>, FrameId), StackId>,
    frames_defined: u32,
    stacks_defined: u32,
}

impl Interner {
    /// Beyond these the tables start afresh, and what comes again is defined again.
    const MOST_FRAMES: usize = 50_000;
    const MOST_STACKS: usize = 900_000;

    pub fn frame(&mut self, frame: Frame, records: &mut Vec<Record>) -> FrameId {
        if self.frames.len() == Self::MOST_FRAMES {
            self.frames.clear();
        }
        match self.frames.entry(frame) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                records.push(Record::Frame(new.key().clone()));
                self.frames_defined += 1;
                *new.insert(FrameId(self.frames_defined - 1))
            }
        }
    }

    /// The stack `callers` with `frame` below it.
    pub fn stack(
        &mut self,
        callers: Option<StackId>,
        frame: FrameId,
        records: &mut Vec<Record>,
    ) -> StackId {
        if self.stacks.len() == Self::MOST_STACKS {
            self.stacks.clear();
        }
        *self.stacks.entry((callers, frame)).or_insert_with(|| {
            records.push(Record::Stack { callers, frame });
            self.stacks_defined += 1;
            StackId(self.stacks_defined - 1)
        })
    }
}
