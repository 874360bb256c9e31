//! Keeps the set of followed threads, from the first ones through every fork, exec and exit.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use bytemuck::Zeroable;
use profiler_common::maps::Counter;
use profiler_common::mix;
use profiler_common::python::Memory;
use profiler_common::records::{self, Exec, Kind};

use crate::kernel::{self, Task, UserMemory, now};
use crate::maps::{
    self, INTERPRETERS, QUIETLY, SEEDS, THREADS, Thread, URGENTLY, count, counter, reload, send,
    setting, value,
};

/// Visits every task, and follows those of the processes in `SEEDS`. Runs before any other
/// program has a thread to work on.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn seed(context: *const [u64; 2]) -> i32 {
    calibrate();
    // The context's second field. Read this way it is a plain number to the verifier.
    let task = Task(kernel::read(context as u64, 8));
    if task.0 == 0 {
        return 0;
    }
    let Some(&mut image) = value(SEEDS.get_ptr_mut(task.pid())) else {
        return 0;
    };
    if maps::thread(task.0).is_some() {
        return 0;
    }
    let Some(thread) = follow(task, image) else {
        return 0;
    };
    // Asked only now, so that either this or `exited` sees the other's work.
    if task.is_exiting() {
        let _ = THREADS.remove(task.0);
    } else {
        report(Kind::FOUND, task, thread, 0, QUIETLY);
    }
    0
}

/// Learns from the capture's own task what BTF does not say.
#[inline(always)]
fn calibrate() {
    let own = Task::current();
    if let Some(level) = counter(Counter::PidLevel) {
        *level = own.pid_level().into();
    }
    // SAFETY: the second helper takes what the first one gives.
    let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64;
    // The verifier allows no arithmetic on this pointer, but does on a copy of its bytes.
    let registers: u64 = kernel::read(&raw const registers as u64, 0);
    if let Some(offset) = counter(Counter::RegistersOffset) {
        *offset = registers.wrapping_sub(own.kernel_stack());
    }
}

/// A number that no other thread or image has.
#[inline(always)]
fn fresh_id(task: Task) -> u64 {
    mix(mix(0, task.0), now())
}

#[inline(always)]
fn follow(task: Task, image: u64) -> Option<&'static mut Thread> {
    let thread = Thread {
        serial: fresh_id(task),
        image,
        ..Thread::zeroed()
    };
    if THREADS.insert(task.0, thread, BPF_NOEXIST.into()).is_err() {
        count(Counter::LostEvents);
        return None;
    }
    maps::thread(task.0)
}

#[inline(always)]
fn describe(record: &mut records::Task, kind: u32, task: Task, thread: &Thread) {
    record.kind = kind;
    record.pid = task.pid();
    record.tid = task.tid();
    record.ppid = task.parent().pid();
    record.status = task.wait_status();
    record.shares_memory = (task.mm() == Task::current().mm()).into();
    record.is_group_exit = task.is_group_exit().into();
    record.time = now();
    record.task = task.0;
    record.thread = thread.serial;
    record.image = thread.image;
    task.clocks(&mut record.clocks);
    task.name(&mut record.name);
}

#[inline(always)]
fn report(kind: u32, task: Task, thread: &Thread, creator: u32, flags: u64) {
    let sent = send(flags, |record: &mut records::Task| {
        describe(record, kind, task, thread);
        record.creator = creator;
        true
    });
    if !sent {
        count(Counter::LostEvents);
    }
}

/// `sched_process_fork(parent, child)`, before the child first runs.
#[raw_tracepoint]
fn forked(context: RawTracePointContext) -> i32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let Some(creator) = maps::thread(parent.0) else {
        return 0;
    };
    let mut image = creator.image;
    let is_process = child.group() != parent.group();
    if is_process {
        image = fresh_id(child);
        if let Some(interpreter) = value(INTERPRETERS.get_ptr_mut(creator.image)) {
            let _ = INTERPRETERS.insert(image, interpreter, 0);
        }
    }
    let Some(thread) = follow(child, image) else {
        warn!(&context, "no room to follow thread {}", child.tid());
        return 0;
    };
    // A new process may need probes, and until it has them its calls are missed.
    let flags = if is_process { URGENTLY } else { QUIETLY };
    report(Kind::FORK, child, thread, parent.pid(), flags);
    0
}

/// `sched_process_exec`, when the new program is mapped and the other threads are gone.
#[raw_tracepoint]
fn executed(_context: RawTracePointContext) -> i32 {
    let task = Task::current();
    let Some(thread) = maps::thread(task.0) else {
        return 0;
    };
    let _ = INTERPRETERS.remove(thread.image);
    thread.image = fresh_id(task);
    thread.python_state = 0;
    for call in &mut thread.open_calls {
        call.stack_pointer = 0;
    }
    let sent = send(URGENTLY, |record: &mut Exec| {
        describe(&mut record.task, Kind::EXEC, task, thread);
        let start: u64 = kernel::read(task.mm(), setting!(kernel.mm_arg_start));
        let end: u64 = kernel::read(task.mm(), setting!(kernel.mm_arg_end));
        record.length = end.wrapping_sub(start).min(record.arguments.len() as u64);
        let read = (record.arguments.get_mut(..reload(&record.length) as usize))
            .is_some_and(|arguments| UserMemory.read(start, arguments));
        if !read {
            record.length = 0;
        }
        true
    });
    if !sent {
        count(Counter::LostEvents);
    }
    0
}

/// `sched_process_exit`, for each thread. It stays in `THREADS` until it is freed.
#[raw_tracepoint]
fn exited(_context: RawTracePointContext) -> i32 {
    let task = Task::current();
    let Some(thread) = maps::thread(task.0) else {
        return 0;
    };
    let is_last = task.is_last();
    let flags = if is_last { URGENTLY } else { QUIETLY };
    report(Kind::EXIT, task, thread, 0, flags);
    if is_last {
        let _ = INTERPRETERS.remove(thread.image);
    }
    0
}
