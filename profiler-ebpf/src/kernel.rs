//! Reads the kernel's tasks, and the current task's memory.

use aya_ebpf::helpers::{
    bpf_get_current_task, bpf_ktime_get_ns, bpf_probe_read_kernel_buf, bpf_probe_read_user_buf,
};
use bytemuck::Pod;
use profiler_common::maps::Counter;
use profiler_common::python::Memory;
use profiler_common::records::{Clocks, Context};

use crate::maps::{read_counter, setting};

const PF_EXITING: u32 = 4;
const SIGNAL_GROUP_EXIT: u32 = 4;
const LONGEST_INSTRUCTION: u64 = 15;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// The memory of the current task. A page that is not present cannot be read.
pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the helper checks the source, and writes no more than `into` holds.
        unsafe { bpf_probe_read_user_buf(address as *const u8, into) }.is_ok()
    }

    #[inline(always)]
    fn pointer(&mut self, base: u64, offset: u32) -> u64 {
        read_user_word(base.wrapping_add(offset.into()))
    }
}

/// Not inlined, since it has many uses and the verifier checks each copy.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_user_word(address: u64) -> u64 {
    let mut word = 0u64;
    // The helper leaves it zero if it fails.
    UserMemory.read(address, bytemuck::bytes_of_mut(&mut word));
    word
}

/// Zeroes `into` if the memory cannot be read.
#[inline(always)]
fn read_into<T: Pod>(base: u64, offset: u32, into: &mut T) {
    let address = base.wrapping_add(offset.into());
    // SAFETY: the helper checks the source, and writes no more than `into` holds.
    let _ =
        unsafe { bpf_probe_read_kernel_buf(address as *const u8, bytemuck::bytes_of_mut(into)) };
}

#[inline(always)]
pub fn read<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = T::zeroed();
    read_into(base, offset, &mut value);
    value
}

/// The address of a `task_struct`. Reading one that has been freed gives nonsense, and no harm.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Task {
        // SAFETY: the helper takes no arguments.
        Task(unsafe { bpf_get_current_task() })
    }

    /// Its id in the capture's PID namespace.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        let level = read_counter(Counter::PidLevel) as u32;
        let ids: u64 = read(self.0, setting!(kernel.task_thread_pid));
        if read::<u32>(ids, setting!(kernel.pid_level)) < level {
            return 0;
        }
        let entry = level * setting!(kernel.upid_size);
        read(ids, setting!(kernel.pid_numbers) + entry)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        Task(read(self.0, setting!(kernel.task_group_leader))).tid()
    }

    #[inline(always)]
    pub fn parent(self) -> Task {
        Task(read(self.0, setting!(kernel.task_real_parent)))
    }

    #[inline(always)]
    pub fn pid_level(self) -> u32 {
        let ids = read(self.0, setting!(kernel.task_thread_pid));
        read(ids, setting!(kernel.pid_level))
    }

    #[inline(always)]
    pub fn kernel_stack(self) -> u64 {
        read(self.0, setting!(kernel.task_stack))
    }

    #[inline(always)]
    pub fn mm(self) -> u64 {
        read(self.0, setting!(kernel.task_mm))
    }

    /// What the threads of one process share.
    #[inline(always)]
    pub fn group(self) -> u64 {
        read(self.0, setting!(kernel.task_signal))
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        read::<u32>(self.0, setting!(kernel.task_flags)) & PF_EXITING != 0
    }

    /// Of an exiting task: whether no thread of its process is left.
    #[inline(always)]
    pub fn is_last(self) -> bool {
        read::<u32>(self.group(), setting!(kernel.signal_live)) == 0
    }

    #[inline(always)]
    pub fn is_group_exit(self) -> bool {
        read::<u32>(self.group(), setting!(kernel.signal_flags)) & SIGNAL_GROUP_EXIT != 0
    }

    #[inline(always)]
    pub fn wait_status(self) -> u32 {
        if self.is_group_exit() {
            read(self.group(), setting!(kernel.signal_group_exit_code))
        } else {
            read(self.0, setting!(kernel.task_exit_code))
        }
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        // An `int` in some kernels and a byte in others.
        read::<u8>(self.0, setting!(kernel.task_on_cpu)) != 0
    }

    #[inline(always)]
    pub fn is_asleep(self) -> bool {
        read::<u32>(self.0, setting!(kernel.task_state)) != 0
    }

    #[inline(always)]
    pub fn blocks(self) -> u64 {
        read(self.0, setting!(kernel.task_voluntary_switches))
    }

    #[inline(always)]
    pub fn switches(self) -> u64 {
        let preemptions = read(self.0, setting!(kernel.task_involuntary_switches));
        self.blocks().wrapping_add(preemptions)
    }

    #[inline(always)]
    fn run_delay(self) -> u64 {
        match setting!(kernel.task_run_delay) {
            0 => 0,
            offset => read(self.0, offset),
        }
    }

    #[inline(always)]
    pub fn clocks(self, into: &mut Clocks) {
        into.cpu = read(self.0, setting!(kernel.task_runtime));
        into.run_delay = self.run_delay();
        into.blocks = self.blocks();
        into.switches = self.switches();
    }

    #[inline(always)]
    pub fn name(self, into: &mut [u8; 16]) {
        read_into(self.0, setting!(kernel.task_comm), into);
    }

    /// Where it was in user space when it last entered the kernel.
    #[inline(always)]
    pub fn context(self, into: &mut Context) {
        let offset = read_counter(Counter::RegistersOffset) as u32;
        read_into(self.kernel_stack(), offset, &mut into.registers);
        into.thread_pointer = read(self.0, setting!(kernel.task_fs_base));
        into.start_stack = read(self.mm(), setting!(kernel.mm_start_stack));

        let bit = setting!(kernel.task_in_execve);
        let in_exec = read::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0;
        into.flags =
            u64::from(in_exec) * Context::IN_EXEC + u64::from(self.is_exiting()) * Context::EXITING;

        // The kernel runs a probed instruction from a copy, which has no unwind data.
        let utask = setting!(kernel.task_utask);
        if utask != 0 {
            let utask: u64 = read(self.0, utask);
            if utask != 0 {
                let copy: u64 = read(utask, setting!(kernel.utask_xol_vaddr));
                let progress = into.registers.rip.wrapping_sub(copy);
                if copy != 0 && progress <= LONGEST_INSTRUCTION {
                    let original: u64 = read(utask, setting!(kernel.utask_vaddr));
                    into.registers.rip = original.wrapping_add(progress);
                }
            }
        }
    }
}
