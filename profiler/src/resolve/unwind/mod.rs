//! Follows a native stack to its root, on a copy of its bytes and with no need for frame pointers.
//!
//! Where a function has no unwind data (hand-written assembly, generated code) its caller is
//! guessed: first by reading the code ahead to its `ret`, then by scanning the stack. A guess
//! counts only if the stack leads from it to the root.

mod rules;
mod scan;
#[cfg(test)]
mod tests;
mod x86_64;

use std::ops::Range;

use profiler_common::records::Context;

pub use self::rules::Rules;
use self::x86_64 as cpu;
use super::modules::Modules;
use crate::model::{Address, Unwound};
use crate::target::{AddressSpace, Register, Registers, StackMemory};

const MOST_FRAMES: usize = 8192;
/// How many frames one stack may cost, those of guesses that come to nothing included.
const MOST_STEPS: usize = 4 * MOST_FRAMES;
const MOST_GUESSES: usize = 8;
/// The entry point of the dynamic loader has no unwind data, and a frame no larger than this.
const ENTRY_FRAME: u64 = 64;

/// What there is to unwind.
pub struct Thread<'a> {
    pub context: &'a Context,
    pub stack: &'a StackMemory,
    pub space: &'a AddressSpace,
    /// Code that no file holds, and its address.
    pub generated: Option<(Address, &'a [u8])>,
}

impl<'a> Thread<'a> {
    /// The code from `address` on, as far as it is known.
    fn code(&self, address: Address) -> Option<&'a [u8]> {
        let mapping = self.space.find(address)?;
        if let Some(module) = &mapping.module {
            return module.elf()?.code(mapping.own_address(address));
        }
        let (start, bytes) = self.generated?;
        bytes.get(usize::try_from(address.0.checked_sub(start.0)?).ok()?..)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeFrame {
    /// Within the instruction that runs, or that makes the call.
    pub address: Address,
    /// The part of the stack that is this frame's. Empty if its caller is unknown.
    pub stack: Range<u64>,
    /// Whether its caller was guessed.
    pub guessed: bool,
}

/// The state of one frame.
#[derive(Clone, Copy)]
struct Cursor {
    registers: Registers,
    /// Whether its instruction pointer is a return address, and so just past the call.
    has_called: bool,
}

impl Cursor {
    fn caller(registers: Registers) -> Cursor {
        Cursor {
            registers,
            has_called: true,
        }
    }

    fn address(&self) -> Address {
        let address = self.registers.instruction().0;
        Address(address.wrapping_sub(self.has_called.into()))
    }
}

enum Step {
    Caller(Cursor),
    /// The unwind data say that there is no caller.
    Root,
    NoUnwindData,
    /// They need a register or a part of the stack that is not there.
    Failed,
}

/// The frames, innermost first. There is at least one.
pub fn unwind(thread: &Thread, modules: &mut Modules) -> (Vec<NativeFrame>, Unwound) {
    let mut start = Cursor {
        registers: Registers::from(&thread.context.registers),
        has_called: false,
    };
    let mut walk = Walk {
        thread,
        modules,
        frames: Vec::with_capacity(64),
        steps: 0,
    };
    if thread.context.flags & Context::PAST_BREAKPOINT != 0 {
        let past = start;
        let breakpoint = past.registers.instruction().0.wrapping_sub(1);
        start.registers.set(Register::RIP, Some(breakpoint));
        if walk.follow(start, 0) {
            return (walk.frames, Unwound::Whole);
        }
        walk.frames.clear();
        start = past;
    }
    let unwound = match walk.follow(start, MOST_GUESSES) {
        false => Unwound::Truncated,
        true if walk.frames.iter().any(|it| it.guessed) => Unwound::Scanned,
        true => Unwound::Whole,
    };
    (walk.frames, unwound)
}

struct Walk<'a> {
    thread: &'a Thread<'a>,
    modules: &'a mut Modules,
    frames: Vec<NativeFrame>,
    steps: usize,
}

impl Walk<'_> {
    /// Adds the frames from `cursor` on, and says whether they reach the root.
    fn follow(&mut self, mut cursor: Cursor, guesses: usize) -> bool {
        loop {
            let stack_pointer = cursor.registers.stack_pointer().0;
            self.frames.push(NativeFrame {
                address: cursor.address(),
                stack: stack_pointer..stack_pointer,
                guessed: false,
            });
            self.steps += 1;
            if self.frames.len() >= MOST_FRAMES || self.steps >= MOST_STEPS {
                return false;
            }
            match self.step(&cursor) {
                Step::Caller(caller) if self.thread.space.find(caller.address()).is_some() => {
                    self.end_frame(&caller, false);
                    cursor = caller;
                }
                Step::Caller(_) | Step::Failed => return false,
                Step::Root => return true,
                Step::NoUnwindData => {
                    let is_entry =
                        stack_pointer.abs_diff(self.thread.context.start_stack) <= ENTRY_FRAME;
                    return is_entry || guesses > 0 && self.guess(&cursor, guesses - 1);
                }
            }
        }
    }

    fn step(&mut self, cursor: &Cursor) -> Step {
        let mapping = self.thread.space.find(cursor.address());
        let Some((mapping, module)) = mapping.and_then(|it| Some((it, it.module.as_ref()?))) else {
            return Step::NoUnwindData;
        };
        let address = mapping.own_address(cursor.address());
        (self.modules.get(module).rules).step(address, &cursor.registers, self.thread.stack)
    }

    fn end_frame(&mut self, caller: &Cursor, guessed: bool) {
        if let Some(frame) = self.frames.last_mut() {
            frame.stack.end = caller.registers.stack_pointer().0;
            frame.guessed = guessed;
        }
    }

    fn guess(&mut self, cursor: &Cursor, guesses: usize) -> bool {
        let thread = self.thread;
        let code = |address| thread.code(address);
        for caller in cpu::Returns::new(cursor.registers, &code, thread.stack) {
            let follows_call = scan::call_before(thread, caller.instruction()).is_some();
            // The code of a generated caller may not have been copied.
            let mapping = thread.space.find(caller.instruction());
            let is_plausible = follows_call || mapping.is_some_and(|it| it.module.is_none());
            if is_plausible && self.attempt(cursor, Cursor::caller(caller), guesses) {
                return true;
            }
        }
        let candidates = scan::candidates(thread, cursor, self.modules);
        (candidates.into_iter()).any(|it| self.attempt(cursor, Cursor::caller(it), guesses))
    }

    /// Keeps the frames from `caller` on only if they reach the root.
    fn attempt(&mut self, callee: &Cursor, caller: Cursor, guesses: usize) -> bool {
        let is_above = caller.registers.stack_pointer() > callee.registers.stack_pointer();
        if !is_above || self.steps >= MOST_STEPS {
            return false;
        }
        let depth = self.frames.len();
        self.end_frame(&caller, true);
        let is_rooted = self.follow(caller, guesses);
        if !is_rooted {
            self.frames.truncate(depth);
            self.end_frame(callee, false);
            // Searching costs far more than a step.
            self.steps += 64;
        }
        is_rooted
    }
}
