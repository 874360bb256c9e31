//! Names one snapshot: unwinds it, interleaves the Python frames, and looks up symbols.

use std::rc::Rc;

use profiler_common::records::Context;
use rustc_hash::FxHashMap;

use super::interleave::{Piece, interleave};
use super::intern::Interner;
use super::modules::Modules;
use super::unwind::{self, NativeFrame, Thread};
use super::{plumbing, symbols};
use crate::capture::{PythonFrame, Snapshot};
use crate::model::{Frame, FrameId, FrameKind, Record, StackId, Unwound};
use crate::target::Mapping;

#[derive(Default)]
pub struct Stacks {
    modules: Modules,
    interner: Interner,
    /// By module, address in it, and whether it is known to be plumbing. Outermost first.
    native: FxHashMap<(u64, u64, bool), Rc<[FrameId]>>,
    /// By code and position.
    python: FxHashMap<(u64, i64), FrameId>,
}

impl Stacks {
    const MOST_CACHED: usize = 100_000;

    /// `probed` names the function whose entry the thread is at.
    pub fn name(
        &mut self,
        snapshot: &Snapshot,
        probed: Option<&str>,
        records: &mut Vec<Record>,
    ) -> (StackId, Unwound) {
        if let Some(marker) = outside_any_program(&snapshot.context) {
            return (self.marker(marker, records), Unwound::Whole);
        }
        let thread = Thread {
            context: &snapshot.context,
            stack: &snapshot.stack,
            space: &snapshot.space,
            generated: (snapshot.generated.as_ref()).map(|(start, bytes)| (*start, &bytes[..])),
        };
        let (native, mut unwound) = unwind::unwind(&thread, &mut self.modules);
        let mapping = |frame: &NativeFrame| snapshot.space.find(frame.address);
        let is_eval = |frame: &NativeFrame| {
            mapping(frame).is_some_and(|it| self.modules.is_eval(it, frame.address))
        };
        let is_rooted = unwound != Unwound::Truncated;
        let (pieces, is_whole) = interleave(&native, is_rooted, &snapshot.python, is_eval);

        let mut frames = Vec::with_capacity(pieces.len() + 8);
        if !is_whole {
            unwound = Unwound::Truncated;
            frames.push(
                self.interner
                    .frame(Frame::marker(Frame::TRUNCATED), records),
            );
        }
        let outermost = native.iter().rev().map(mapping);
        let mut start_up = if is_whole {
            plumbing::start_up(outermost)
        } else {
            0
        };
        for piece in pieces {
            match (piece, probed) {
                (Piece::Native(0), Some(function)) => {
                    let frame = symbols::bare(function.to_owned(), mapping(&native[0]));
                    frames.push(self.interner.frame(frame, records));
                }
                (Piece::Native(index), _) => {
                    let frame = &native[index];
                    frames.extend(&*self.native(frame, mapping(frame), start_up > 0, records));
                    start_up = start_up.saturating_sub(1);
                }
                (Piece::Python(index), _) => {
                    frames.extend(self.python(&snapshot.python.frames[index], records));
                }
            }
        }
        (self.stack(&frames, records), unwound)
    }

    /// The stack that is nothing but a marker.
    pub fn marker(&mut self, name: &str, records: &mut Vec<Record>) -> StackId {
        let frame = self.interner.frame(Frame::marker(name), records);
        self.stack(&[frame], records)
    }

    /// The stack of calls to `function` of which none had its stack taken.
    pub fn unknown_caller(&mut self, function: &str, records: &mut Vec<Record>) -> StackId {
        let function = symbols::bare(function.to_owned(), None);
        let frames = [Frame::marker(Frame::TRUNCATED), function];
        let frames = frames.map(|frame| self.interner.frame(frame, records));
        self.stack(&frames, records)
    }

    /// Keeps the caches within bounds.
    pub fn trim(&mut self) {
        self.modules.trim();
        if self.native.len() > Self::MOST_CACHED {
            self.native.clear();
        }
        if self.python.len() > Self::MOST_CACHED {
            self.python.clear();
        }
    }

    /// `frames` are outermost first, and there is at least one.
    fn stack(&mut self, frames: &[FrameId], records: &mut Vec<Record>) -> StackId {
        let below = |callers, &frame| Some(self.interner.stack(callers, frame, records));
        frames.iter().fold(None, below).unwrap_or_default()
    }

    fn native(
        &mut self,
        frame: &NativeFrame,
        mapping: Option<&Mapping>,
        is_start_up: bool,
        records: &mut Vec<Record>,
    ) -> Rc<[FrameId]> {
        let Some((mapping, module)) = mapping.and_then(|it| Some((it, it.module.as_ref()?))) else {
            let frame = symbols::without_module(frame.address, mapping);
            return Rc::new([self.interner.frame(frame, records)]);
        };
        let address = mapping.own_address(frame.address);
        let key = (module.id, address, is_start_up);
        let found = self.native.entry(key).or_insert_with(|| {
            let mut frames = self.modules.frames(module, address);
            let is_plumbing = is_start_up || plumbing::is_plumbing(module, &frames[0].name);
            frames.iter_mut().for_each(|it| it.plumbing = is_plumbing);
            (frames
                .into_iter()
                .map(|it| self.interner.frame(it, records)))
            .collect()
        });
        found.clone()
    }

    fn python(&mut self, frame: &PythonFrame, records: &mut Vec<Record>) -> Option<FrameId> {
        let PythonFrame { code, position, .. } = frame;
        if code.is_shim() {
            return None;
        }
        Some(*self.python.entry((code.id, *position)).or_insert_with(|| {
            let frame = Frame {
                kind: FrameKind::Python,
                name: code.name.clone(),
                library: None,
                file: Some(code.file.clone()),
                line: code.lines.as_ref().and_then(|it| it.line_at(*position)),
                plumbing: false,
            };
            self.interner.frame(frame, records)
        }))
    }
}

/// The marker for a thread whose registers belong to no program that it has mapped.
fn outside_any_program(context: &Context) -> Option<&'static str> {
    if context.flags & Context::EXITING != 0 {
        Some("[exit]")
    } else if context.flags & Context::IN_EXEC != 0 {
        Some("[exec]")
    } else if context.registers.rip == 0 && context.registers.rsp == 0 {
        // Such as io_uring's workers.
        Some("[kernel thread]")
    } else {
        None
    }
}
