//! Takes the current thread's registers, native stack and Python frames, all of one instant.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::maps::{Counter, SCRATCHES_PER_CPU};
use profiler_common::python::{Frame, Memory};
use profiler_common::records::{Context, Kind, SampleHead, SavedRegisters, StackPage};
use profiler_common::{PAGE_SIZE, StackExtent};

use crate::kernel::{Task, UserMemory, now};
use crate::maps::{self, QUIETLY, URGENTLY, count, reload, ring_is_below, send, send_prefix};
use crate::python;

const BREAKPOINT: u8 = 0xcc;

/// The kernel's `struct bpf_perf_event_data`.
#[repr(C)]
struct ClockTick {
    registers: SavedRegisters,
    period: u64,
}

/// The index of one of this CPU's scratch spaces: 0 for samples, 1 for probes.
#[inline(always)]
pub fn scratch_index(which: u32) -> u32 {
    // SAFETY: the helper takes no arguments.
    (unsafe { bpf_get_smp_processor_id() }) * SCRATCHES_PER_CPU + which
}

/// Runs each time a thread has used another period of CPU time.
#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    // SAFETY: this is the context of a perf event program.
    let tick = unsafe { &*context.as_ptr().cast::<ClockTick>() };
    let Some(thread) = maps::thread(Task::current().0) else {
        return 0;
    };
    // A thread that began during an attach can have two clocks, whose periods differ.
    let period = reload(&tick.period);
    if thread.period == 0 {
        thread.period = period;
    } else if thread.period != period {
        return 0;
    }
    let index = scratch_index(0);
    let Some(scratch) = maps::scratch(index) else {
        return 0;
    };
    scratch.sample.head.kind = Kind::SAMPLE;
    let in_kernel = reload(&tick.registers.cs) & 3 == 0;
    if !ring_is_below(3) || send_sample(index, in_kernel.into()) == 0 {
        count(Counter::LostSamples);
    }
    0
}

/// Completes and sends the sample whose kind is set in the scratch space. Zero on failure.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_sample(index: u32, maybe_trapped: u32) -> u32 {
    let task = Task::current();
    let (Some(scratch), Some(thread)) = (maps::scratch(index), maps::thread(task.0)) else {
        return 0;
    };
    let head = &mut scratch.sample.head;
    head.scratch = index;
    head.time = now();
    head.thread = thread.serial;
    task.context(&mut head.context);
    if maybe_trapped != 0 {
        let mut before = [0];
        if UserMemory.read(head.context.registers.rip.wrapping_sub(1), &mut before)
            && before == [BREAKPOINT]
        {
            head.context.flags |= Context::PAST_BREAKPOINT;
        }
    }
    send_stack(index);
    python::walk_python(index);

    let frames = reload(&scratch.sample.head.python.frames) as usize;
    let length = size_of::<SampleHead>() + frames * size_of::<Frame>();
    // Waking the reader costs as much as the sample, so it comes by itself unless it is late.
    let flags = if ring_is_below(1) { QUIETLY } else { URGENTLY };
    send_prefix(&scratch.sample, length, flags).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_stack(index: u32) -> u32 {
    let Some(scratch) = maps::scratch(index) else {
        return 0;
    };
    let head = &scratch.sample.head;
    let extent = head.context.stack_extent();
    let mut sent = 0;
    for page in 0..StackExtent::MAX_PAGES {
        if page >= reload(&extent.pages) {
            break;
        }
        let address = extent.first_page + page * PAGE_SIZE as u64;
        sent += send_stack_page(index, head.time, address);
    }
    sent
}

/// Page by page, because one absent page would fail a longer read.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_stack_page(index: u32, time: u64, address: u64) -> u32 {
    send(QUIETLY, |page: &mut StackPage| {
        page.kind = Kind::STACK_PAGE;
        page.scratch = index;
        page.time = time;
        page.address = address;
        UserMemory.read(address, &mut page.bytes)
    })
    .into()
}
