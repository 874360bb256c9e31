//! Looks at threads that are not running, without waking or stopping them.
//!
//! `inspect` and `has_not_run` are attached to nothing. The capture runs them with
//! `BPF_PROG_RUN`, so they cost the job nothing and their work does not grow with the node's
//! other tasks.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::maps::ROSTER_LEN;
use profiler_common::records::{Inspection, Kind};

use crate::kernel::{Task, now};
use crate::maps::{self, QUIETLY, ROSTERS, THREADS, send, value};

/// `inspect(roster)`: reports on those tasks of that roster that have changed.
#[raw_tracepoint]
fn inspect(context: RawTracePointContext) -> i32 {
    let roster = context.arg(0);
    for index in 0..ROSTER_LEN as u32 {
        if inspect_task(roster, index) == 0 {
            break;
        }
    }
    0
}

/// Gives zero at the end of the roster.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn inspect_task(roster: u32, index: u32) -> u32 {
    let Some(roster) = value(ROSTERS.get_ptr_mut(roster)) else {
        return 0;
    };
    let entry = &mut roster[index as usize % ROSTER_LEN];
    let task = Task(entry.task);
    if task.0 == 0 {
        return 0;
    }
    let mark = task.blocks() + 1;
    if entry.reported == mark && task.is_asleep() {
        return 1;
    }
    // Before the look-up, so that a fork which reuses the address comes later than a `GONE`.
    let time = now();
    let report = |state, switches| report(task, time, state, switches);
    let Some(thread) = maps::thread(task.0) else {
        report(Inspection::GONE, 0);
        return 1;
    };
    // From before the state and the registers are read, so that `has_not_run` covers them too.
    let switches = task.switches();
    // A new task is neither running nor asleep, and has never been switched out.
    if !task.is_asleep() || task.is_on_cpu() || switches == 0 {
        report(Inspection::ACTIVE, 0);
        thread.reported = 0;
    } else if thread.reported != mark && report(Inspection::BLOCKED, switches) {
        thread.reported = mark;
    }
    entry.reported = thread.reported;
    1
}

/// `sched_process_free(task)`. An exit still takes CPU time after its own tracepoint, and the
/// scheduler adds a task's last slice only when it leaves the CPU.
#[raw_tracepoint]
fn freed(context: RawTracePointContext) -> i32 {
    let task = Task(context.arg(0));
    if maps::thread(task.0).is_some() {
        report(task, now(), Inspection::FREED, 0);
        let _ = THREADS.remove(task.0);
    }
    0
}

#[inline(always)]
fn report(task: Task, time: u64, state: u32, switches: u64) -> bool {
    send(QUIETLY, |record: &mut Inspection| {
        record.kind = Kind::INSPECTION;
        record.state = state;
        record.time = time;
        record.task = task.0;
        task.clocks(&mut record.clocks);
        if state == Inspection::BLOCKED {
            record.clocks.switches = switches;
            task.context(&mut record.context);
        }
        task.name(&mut record.name);
        true
    })
}

/// `has_not_run(task, switches)`: 1 if the task has not been on a CPU since it had that count.
/// aya's macro for such programs would drop the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn has_not_run(&[task, switches]: &[u64; 2]) -> i32 {
    let task = Task(task);
    i32::from(!task.is_on_cpu() && task.switches() == switches)
}
