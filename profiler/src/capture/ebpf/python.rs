//! One process's interpreter, and the names of its code.

use std::sync::Arc;

use profiler_common::python::{Findings, Frame, Interpreter, Memory};
use profiler_common::records::CodeHead;
use rustc_hash::FxHashMap;

use super::tree::Process;
use crate::capture::errands::Errands;
use crate::capture::{PythonFrame, PythonStack};
use crate::model::Address;
use crate::target::ProcessMemory;
use crate::target::python::Code;

/// An interpreter that a process has mapped and xprof can read.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub interpreter: Interpreter,
    pub minor: u8,
    pub version: Option<String>,
}

#[derive(Default)]
pub struct Interpreters {
    pub chosen: Option<Candidate>,
    /// Whether there are several, of which none has been seen running.
    pub undecided: bool,
    /// By key.
    codes: FxHashMap<u64, Arc<Code>>,
    /// Those that the kernel side sent without their lines.
    partial: FxHashMap<u64, Arc<Code>>,
    bytes: usize,
}

impl Interpreters {
    /// A job may make code without end. What is dropped and still needed is read again.
    const MOST_BYTES: usize = 16 << 20;

    /// What a forked child starts with.
    pub fn inherited(&self) -> Interpreters {
        Interpreters {
            chosen: self.chosen.clone(),
            undecided: self.undecided,
            ..Interpreters::default()
        }
    }

    pub fn receive(&mut self, head: &CodeHead, data: &[u8]) {
        let minor = self.chosen.as_ref().map(|it| it.minor);
        if let Some(code) = minor.and_then(|minor| Code::from_record(head, data, minor)) {
            self.count(&code);
            let table = match code.lines {
                Some(_) => &mut self.codes,
                None => &mut self.partial,
            };
            table.insert(head.key, Arc::new(code));
        }
    }

    fn count(&mut self, code: &Code) {
        let lines = code.lines.as_ref().map_or(0, |it| it.len());
        self.bytes += size_of::<Code>() + code.name.len() + code.file.len() + lines;
    }
}

impl Process {
    /// Picks among the interpreters in its mappings the first that is running, or else the first.
    /// Says whether the choice has changed.
    pub fn choose_interpreter(&mut self, errands: &mut Errands) -> bool {
        let mut candidates: Vec<Candidate> = (self.space.iter())
            .filter_map(|mapping| {
                let python = mapping.module.as_ref()?.python.as_ref()?;
                let build = python.build.as_ref().ok()?;
                let interpreter = Interpreter {
                    runtime: build.runtime.wrapping_add(mapping.bias),
                    layout: build.layout,
                };
                Some(Candidate {
                    interpreter,
                    minor: build.minor,
                    version: python.version.clone(),
                })
            })
            .collect();
        candidates.dedup();
        let mut running = None;
        if candidates.len() > 1 {
            let (all, mut memory) = (candidates.clone(), ProcessMemory::new(self.any_thread()));
            running = errands.run(self.record.id, Errands::SHORT, move || {
                all.into_iter().find(|it| {
                    let Interpreter { runtime, layout } = it.interpreter;
                    let first = memory.pointer(runtime, layout.runtime_interpreters);
                    memory.pointer(first, layout.interpreter_threads) != 0
                })
            });
        }
        let running = running.flatten();
        self.python.undecided = candidates.len() > 1 && running.is_none();
        let chosen = (running.or_else(|| self.python.chosen.clone()))
            .filter(|it| candidates.contains(it))
            .or_else(|| candidates.into_iter().next());
        std::mem::replace(&mut self.python.chosen, chosen) != self.python.chosen
    }

    /// Names the frames of a walk, reading from the process what the kernel side has not sent.
    /// `None` if the walk was torn, or a frame's code is nowhere to be had.
    pub fn name_frames(
        &mut self,
        findings: Findings,
        frames: &mut [Frame],
        errands: &mut Errands,
    ) -> Option<PythonStack> {
        if findings.outcome == Findings::TORN {
            return None;
        }
        self.find_missing_keys(frames, errands)?;
        self.read_missing_code(frames, errands);
        let name = |frame: &Frame| {
            Some(PythonFrame {
                code: self.python.codes.get(&frame.key)?.clone(),
                position: frame.position,
                anchor: (frame.anchor != 0).then_some(Address(frame.anchor)),
            })
        };
        let frames = frames.iter().map(name).collect::<Option<_>>();
        if self.python.bytes > Interpreters::MOST_BYTES {
            self.python = self.python.inherited();
        }
        Some(PythonStack {
            frames: frames?,
            is_unread: findings.outcome == Findings::NOT_WALKED,
            is_anchored: (self.python.chosen.as_ref()).is_some_and(|it| it.minor >= 11),
            cut: findings.outcome == Findings::CUT,
            holds_gil: findings.holds_gil != 0,
        })
    }

    /// Code that the kernel side could not read is on a page that has long lain untouched, and so
    /// belongs to a call that goes on for long.
    fn find_missing_keys(&self, frames: &mut [Frame], errands: &mut Errands) -> Option<()> {
        let codes = Vec::from_iter(frames.iter().filter(|it| it.key == 0).map(|it| it.code));
        if codes.is_empty() {
            return Some(());
        }
        let (layout, image) = (self.python.chosen.as_ref()?.interpreter.layout, self.image);
        let mut memory = ProcessMemory::new(self.any_thread());
        let keys = errands.run(self.record.id, Errands::SHORT, move || {
            let key = |code| Code::key(&mut memory, &layout, image, code);
            codes.into_iter().map(key).collect::<Option<Vec<_>>>()
        });
        for (frame, key) in frames.iter_mut().filter(|it| it.key == 0).zip(keys??) {
            frame.key = key;
        }
        Some(())
    }

    fn read_missing_code(&mut self, frames: &[Frame], errands: &mut Errands) {
        let is_missing = |frame: &&Frame| !self.python.codes.contains_key(&frame.key);
        let mut missing: Vec<Frame> = frames.iter().filter(is_missing).copied().collect();
        let Some(chosen) = self.python.chosen.as_ref().filter(|_| !missing.is_empty()) else {
            return;
        };
        missing.sort_unstable_by_key(|frame| frame.key);
        missing.dedup_by_key(|frame| frame.key);
        let keys: Vec<u64> = missing.iter().map(|frame| frame.key).collect();
        let (layout, minor, image) = (chosen.interpreter.layout, chosen.minor, self.image);
        let mut memory = ProcessMemory::new(self.any_thread());
        let read = errands.run(self.record.id, Errands::SHORT, move || {
            let read = |frame| Code::read(&mut memory, &layout, minor, image, frame);
            missing.iter().map(read).collect::<Vec<_>>()
        });
        let mut read = read.into_iter().flatten();
        for key in keys {
            let code = read.next().flatten().inspect(|it| self.python.count(it));
            let partial = self.python.partial.remove(&key);
            if let Some(code) = code.map(Arc::new).or(partial) {
                self.python.codes.insert(key, code);
            }
        }
    }
}
