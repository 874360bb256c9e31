//! Searches the stack for the return address of a function whose code gave no way to it.
//!
//! Dead calls leave return addresses behind, so the words are ranked by whether the call before
//! them can have led to the function.

use super::cpu::{self, Call};
use super::{Cursor, Thread};
use crate::model::Address;
use crate::resolve::modules::Modules;
use crate::target::{Register, Registers};

const MOST_BYTES: u64 = 128 << 10;
const MOST_WORDS: usize = 32;
/// A function with no unwind data has no known end.
const LONGEST_FUNCTION: u64 = 1 << 20;
/// How many words below the return address may be the caller's saved frame pointer.
const PUSHES: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The call goes to code without unwind data, shortly before the function's instruction.
    Good,
    Unknown,
    /// It goes elsewhere, and only a tail call can have led on from there.
    Poor,
}

/// The call that ends at `address`, if there is one.
pub fn call_before(thread: &Thread, address: Address) -> Option<Call> {
    let start = (1..=cpu::LONGEST_CALL).rev().find_map(|length| {
        let start = Address(address.0.checked_sub(length)?);
        thread.code(start)?.get(..length as usize)
    });
    cpu::call_at_end(start?, address)
}

/// The callers that the function at `cursor` may have, the likeliest first.
pub fn candidates(thread: &Thread, cursor: &Cursor, modules: &mut Modules) -> Vec<Registers> {
    let bottom = cursor.registers.stack_pointer().0;
    let top = thread.stack.end().0.min(bottom.saturating_add(MOST_BYTES));
    let words = (bottom..top).step_by(8).filter_map(|slot| {
        let address = Address(thread.stack.word(slot)?);
        thread.space.find(address)?;
        let call = call_before(thread, address)?;
        let fit = fit(thread, call, cursor.address(), modules);
        (fit == Fit::Good || is_described(thread, address, modules)).then_some((fit, slot, address))
    });
    let mut words: Vec<_> = words.take(MOST_WORDS).collect();
    words.sort();

    let mut candidates = Vec::new();
    for (_, slot, address) in words {
        let mut caller = cursor.registers.callee_saved();
        caller.set(Register::RIP, Some(address.0));
        caller.set(Register::RSP, Some(slot + 8));
        candidates.push(caller);
        // The function may be using the frame pointer, and have pushed its caller's.
        let pushed = (1..=PUSHES).filter_map(|it| thread.stack.word(slot.checked_sub(8 * it)?));
        for frame_pointer in pushed.filter(|it| (slot..thread.stack.end().0).contains(it)) {
            caller.set(Register::RBP, Some(frame_pointer));
            candidates.push(caller);
        }
    }
    candidates
}

fn fit(thread: &Thread, call: Call, callee: Address, modules: &mut Modules) -> Fit {
    let Call::Direct(target) = call else {
        return Fit::Unknown;
    };
    let mapping = thread.space.find(callee);
    if thread.code(target).is_some_and(cpu::is_linkage_stub) {
        // It leads to a named function, which generated code is not.
        let is_in_file = mapping.is_some_and(|it| it.module.is_some());
        return if is_in_file { Fit::Unknown } else { Fit::Poor };
    }
    let is_near = mapping.is_some_and(|it| it.addresses.contains(&target.0))
        && callee.0.wrapping_sub(target.0) < LONGEST_FUNCTION;
    if is_near && !is_described(thread, target, modules) {
        Fit::Good
    } else {
        Fit::Poor
    }
}

fn is_described(thread: &Thread, address: Address, modules: &mut Modules) -> bool {
    thread.space.find(address).is_some_and(|mapping| {
        let rules = mapping.module.as_ref().map(|it| &modules.get(it).rules);
        (rules.and_then(|it| it.function_around(mapping.own_address(address)))).is_some()
    })
}
