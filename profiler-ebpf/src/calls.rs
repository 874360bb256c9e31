//! Counts and times probed calls. One program serves every entry and exit, so that a file needs
//! only one link.
//!
//! Totals are kept in a map, so a full ring loses no call. Their key tells apart the places that
//! a thread calls from, and stacks are sent for as many calls as the allowance covers.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_get_prandom_u32};
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use aya_log_ebpf::debug;
use profiler_common::maps::{CallTotals, Counter, Site};
use profiler_common::mix;
use profiler_common::python::Memory;
use profiler_common::records::{Kind, SavedRegisters};

use crate::kernel::{Task, UserMemory, now};
use crate::maps::{
    self, CALLS, INTERPRETERS, OpenCall, SITES, Thread, add, count, read_counter, reload,
    ring_is_below, setting, value,
};
use crate::sample::{scratch_index, send_sample};

/// A thread may take this many nanoseconds' worth of stacks in advance.
const ADVANCE: u64 = 2_000_000_000;
/// Beyond that, the chance of a stack halves with each so many more.
const STACKS_PER_HALVING: u64 = 8;

#[inline(always)]
fn registers(context: &ProbeContext) -> &SavedRegisters {
    // SAFETY: the context of a uprobe program is the thread's `pt_regs`.
    unsafe { &*context.as_ptr().cast() }
}

#[uprobe]
fn probe(context: ProbeContext) -> u32 {
    let Some(thread) = maps::thread(Task::current().0) else {
        return 0;
    };
    // SAFETY: the helper takes this program's context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    match value(SITES.get_ptr_mut(cookie as u32)) {
        Some(site) => entered(&context, thread, site),
        None => returned(&context, thread),
    }
    0
}

#[inline(always)]
fn entered(context: &ProbeContext, thread: &mut Thread, site: &Site) {
    let registers = registers(context);
    let stack_pointer = reload(&registers.rsp).wrapping_add(site.pushed.into());
    let return_address = UserMemory.pointer(stack_pointer, 0);
    let text_start = reload(&registers.rip).wrapping_sub(site.text_before);
    if return_address.wrapping_sub(text_start) < site.text_length {
        return;
    }

    let mut key = mix(mix(thread.serial, thread.image), site.row.into());
    if read_counter(Counter::CoarseCalls) == 0 {
        key = mix(mix(key, return_address), stack_pointer);
        key = mix(key, python_place(thread));
    }
    let Some(totals) = totals(key, thread, site.row) else {
        count(Counter::LostCalls);
        debug!(context, "no room to count a call of row {}", site.row);
        return;
    };
    totals.count += 1;
    if site.count_only != 0 {
        return;
    }

    let mut start = now();
    if may_take_stack(thread, start, totals.has_stack == 0) && send_call(key) != 0 {
        totals.has_stack = 1;
        let interval = u64::from(setting!(call_stack_interval));
        thread.stacks_paid_until = thread.stacks_paid_until.max(start) + interval;
        start = now();
    }
    open(
        thread,
        OpenCall {
            stack_pointer,
            return_address,
            key,
            start,
        },
    );
}

/// On a `ret` instruction, where the stack pointer is what it was when the function began.
#[inline(always)]
fn returned(context: &ProbeContext, thread: &mut Thread) {
    let stack_pointer = reload(&registers(context).rsp);
    for call in &mut thread.open_calls {
        if call.stack_pointer != stack_pointer {
            continue;
        }
        call.stack_pointer = 0;
        // Otherwise it was left by an exception or a jump, and this is some other call.
        if UserMemory.pointer(stack_pointer, 0) == call.return_address
            && let Some(totals) = value(CALLS.get_ptr_mut(call.key))
        {
            totals.nanoseconds += now().wrapping_sub(call.start);
            totals.timed += 1;
        }
    }
}

/// Differs between the Python instructions that a thread calls from.
#[inline(always)]
fn python_place(thread: &Thread) -> u64 {
    if thread.python_state == 0 {
        return 0;
    }
    let Some(interpreter) = value(INTERPRETERS.get_ptr_mut(thread.image)) else {
        return 0;
    };
    let layout = &interpreter.layout;
    let frame = layout.current_frame(&mut UserMemory, thread.python_state);
    let instruction = UserMemory.pointer(frame, layout.frame_instruction) as u32;
    let code = UserMemory.pointer(frame, layout.frame_code);
    mix(code, instruction.into())
}

#[inline(always)]
fn totals(key: u64, thread: &Thread, row: u32) -> Option<&'static mut CallTotals> {
    value(CALLS.get_ptr_mut(key)).or_else(|| {
        let none = CallTotals {
            thread: thread.serial,
            row,
            ..CallTotals::default()
        };
        let _ = CALLS.insert(key, none, BPF_NOEXIST.into());
        value(CALLS.get_ptr_mut(key))
    })
}

/// Within the allowance every call gets its stack, and beyond it calls picked at random.
#[inline(always)]
fn may_take_stack(thread: &Thread, time: u64, is_new_place: bool) -> bool {
    let overdrawn = thread.stacks_paid_until.saturating_sub(time + ADVANCE);
    let halving = u64::from(setting!(call_stack_interval)) * STACKS_PER_HALVING + 1;
    let halvings = (overdrawn / halving).min(24);
    // SAFETY: the helper takes no arguments.
    let draw = u64::from(unsafe { bpf_get_prandom_u32() });
    let picked = draw & ((1 << halvings) - 1) == 0 || is_new_place && overdrawn < ADVANCE;
    picked && ring_is_below(2)
}

/// Sends the stack of the call that was just counted under `key`. Zero on failure.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_call(key: u64) -> u32 {
    let index = scratch_index(1);
    let (Some(scratch), Some(totals)) = (maps::scratch(index), value(CALLS.get_ptr_mut(key)))
    else {
        return 0;
    };
    // A probe stays on its CPU, but another probe can preempt it there.
    add(&mut scratch.users, 1);
    let mut sent = 0;
    if reload(&scratch.users) == 1 {
        let head = &mut scratch.sample.head;
        (head.kind, head.call_key, head.call) = (Kind::CALL, key, *totals);
        sent = send_sample(index, 0);
    }
    add(&mut scratch.users, -1);
    sent
}

/// Calls need not return: a slot that is no further out than the new call is stale.
#[inline(always)]
fn open(thread: &mut Thread, call: OpenCall) {
    let [outer, middle, inner] = &mut thread.open_calls;
    if outer.stack_pointer <= call.stack_pointer {
        (*outer, middle.stack_pointer, inner.stack_pointer) = (call, 0, 0);
    } else if middle.stack_pointer <= call.stack_pointer {
        (*middle, inner.stack_pointer) = (call, 0);
    } else {
        *inner = call;
    }
}
