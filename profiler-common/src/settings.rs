//! What the user side fixes before it loads the programs.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub kernel: KernelOffsets,
    pub ring_size: u32,
    /// A thread's probed calls get one stack per this many nanoseconds, in the long run.
    pub call_stack_interval: u32,
}

/// Where this kernel keeps things, in bytes from the start of the struct that the name begins
/// with. Rust has no CO-RE, so the user side reads them from BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelOffsets {
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_flags: u32,
    pub task_stack: u32,
    pub task_mm: u32,
    pub task_signal: u32,
    pub task_comm: u32,
    pub task_exit_code: u32,
    pub task_real_parent: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_fs_base: u32,
    pub task_runtime: u32,
    /// Zero in a kernel without `CONFIG_SCHED_INFO`.
    pub task_run_delay: u32,
    pub task_voluntary_switches: u32,
    pub task_involuntary_switches: u32,
    /// In bits.
    pub task_in_execve: u32,
    /// Zero in a kernel without `CONFIG_UPROBES`.
    pub task_utask: u32,
    pub utask_vaddr: u32,
    pub utask_xol_vaddr: u32,
    pub mm_start_stack: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub signal_live: u32,
    pub signal_flags: u32,
    pub signal_group_exit_code: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
}
