//! Looks at threads that are not running, without waking or stopping them.
//!
//! These programs are attached to nothing. The capture runs them with `BPF_PROG_RUN`, so they
//! cost the job nothing and their work does not grow with the node's other tasks.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::maps::ROSTER_LEN;
use profiler_common::records::{Inspection, Kind};

use crate::kernel::{Task, now};
use crate::maps::{self, QUIETLY, ROSTERS, send, value};

/// `inspect(roster)`: reports on the tasks of that roster, up to its first zero.
#[raw_tracepoint]
fn inspect(context: RawTracePointContext) -> i32 {
    let Some(roster) = value(ROSTERS.get_ptr_mut(context.arg(0))) else {
        return 0;
    };
    for index in 0..ROSTER_LEN {
        if inspect_task(roster[index]) == 0 {
            break;
        }
    }
    0
}

/// Gives zero for the task zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn inspect_task(task: u64) -> u32 {
    if task == 0 {
        return 0;
    }
    let task = Task(task);
    let thread = maps::thread(task.0);
    let switches = task.switches();
    let blocked = task.is_blocked();
    let mark = if blocked { switches + 1 } else { 0 };
    let state = match &thread {
        None => Inspection::GONE,
        Some(thread) if blocked && thread.reported == mark => return 1,
        Some(_) if blocked => Inspection::BLOCKED,
        Some(_) => Inspection::ACTIVE,
    };
    let sent = send(QUIETLY, |record: &mut Inspection| {
        record.kind = Kind::INSPECTION;
        record.state = state;
        record.time = now();
        record.task = task.0;
        task.clocks(&mut record.clocks);
        // The count from before the registers were read, so that `has_not_run` covers them too.
        record.clocks.switches = switches;
        task.name(&mut record.name);
        if blocked {
            task.context(&mut record.context);
        }
        true
    });
    if let (true, Some(thread)) = (sent, thread) {
        thread.reported = mark;
    }
    1
}

/// `has_not_run(task, switches)`: 1 if the task has not been on a CPU since it had that count.
/// aya's macro for such programs would drop the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn has_not_run(&[task, switches]: &[u64; 2]) -> i32 {
    let task = Task(task);
    i32::from(!task.is_on_cpu() && task.switches() == switches)
}
