//! Makes snapshots of the kernel side's samples, adding what that could not read.

use profiler_common::PAGE_SIZE;
use profiler_common::records::{Context, Kind};

use super::Capture;
use super::inputs::RawSample;
use super::tree::Process;
use crate::capture::errands::Errands;
use crate::capture::{Event, Purpose, PythonStack, Snapshot};
use crate::model::{Activity, Address, Time};
use crate::target::{ProcessMemory, StackMemory};

impl Capture {
    pub(super) fn sampled(&mut self, sample: RawSample) {
        let RawSample {
            head,
            mut frames,
            stack,
        } = sample;
        let (time, is_call) = (Time(head.time), head.kind == Kind::CALL);
        let Some((thread, process)) = self.tree.thread(head.thread) else {
            self.losses.lost += u64::from(!is_call);
            return;
        };
        if process.held {
            return;
        }
        let python = match head.context.flags & (Context::IN_EXEC | Context::EXITING) {
            0 => process.name_frames(head.python, &mut frames, &mut self.errands),
            _ => Some(PythonStack::default()),
        };
        let Some(python) = python else {
            // The call stays counted, under the stack of another from the same place.
            self.losses.rejected += u64::from(!is_call);
            return;
        };
        let snapshot = |purpose| {
            Event::Stack(Box::new(Snapshot {
                time,
                thread: thread.record.id,
                purpose,
                generated: generated_code(process, &head.context, &mut self.errands),
                context: head.context,
                has_moved: false,
                stack: without_holes(stack, process, &head.context, &mut self.errands),
                space: process.space.clone(),
                python,
            }))
        };
        if is_call {
            let id = thread.record.id;
            (self.calls).sampled(id, head.call_key, head.call, snapshot, &mut self.events);
        } else {
            (self.events).push(snapshot(Purpose::Time(Activity::Running, self.period)));
            thread.has_stack = true;
        }
    }
}

/// eBPF cannot read a page that is swapped out, or that NUMA balancing has made fault. The thread
/// has not touched such a page for long, so it is most likely as it was at the sample.
fn without_holes(
    stack: StackMemory,
    process: &Process,
    context: &Context,
    errands: &mut Errands,
) -> StackMemory {
    let extent = context.stack_extent();
    // The first page may hold only the red zone, and never have been used.
    let mut in_use = (0..extent.pages)
        .map(|page| extent.first_page.wrapping_add(page * PAGE_SIZE as u64))
        .filter(|page| page.wrapping_add(PAGE_SIZE as u64) > context.registers.rsp);
    let is_whole = in_use.all(|page| stack.page(Address(page)).is_some());
    if is_whole || !extent.has_top || context.flags & (Context::IN_EXEC | Context::EXITING) != 0 {
        return stack;
    }
    let (memory, copy) = (ProcessMemory::new(process.any_thread()), stack.clone());
    let fill = move || memory.fill_holes(&copy, extent);
    (errands.run(process.record.id, Errands::SHORT, fill)).unwrap_or(stack)
}

/// Code that was made at run time has no unwind data, and the unwinder reads it instead.
fn generated_code(
    process: &Process,
    context: &Context,
    errands: &mut Errands,
) -> Option<(Address, Vec<u8>)> {
    const BEFORE: u64 = PAGE_SIZE as u64;
    const AFTER: u64 = 8 * PAGE_SIZE as u64;
    let at = context.registers.rip;
    let mapping = process.space.find(Address(at));
    let within = &mapping.filter(|it| it.module.is_none())?.addresses;
    let start = Address(at.saturating_sub(BEFORE).max(within.start));
    let length = (at.saturating_add(AFTER).min(within.end) - start.0) as usize;
    let memory = ProcessMemory::new(process.any_thread());
    let read = move || memory.bytes(start, length);
    Some((start, errands.run(process.record.id, Errands::SHORT, read)?))
}
