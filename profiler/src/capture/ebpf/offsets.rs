//! Reads where the running kernel keeps its fields from its BTF.

use btf_rs::{Backend, Btf, Struct, Type};
use profiler_common::settings::KernelOffsets;

use crate::capture::Error;

const PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn read() -> Result<KernelOffsets, Error> {
    // Older kernels do not let the file be mapped.
    let btf = Btf::from_file_with_backend(PATH, Backend::Mmap).or_else(|_| Btf::from_file(PATH));
    let btf = btf.map_err(|error| {
        Error::Other(format!(
            "cannot read the kernel's type information from {PATH} ({error}); xprof needs \
             Linux 5.15 or later, built with CONFIG_DEBUG_INFO_BTF, and /sys mounted"
        ))
    })?;
    offsets(&btf).map_err(|what| {
        Error::Other(format!(
            "this kernel has no {what}; xprof needs Linux 5.15 or later for x86-64, with SMP"
        ))
    })
}

fn offsets(btf: &Btf) -> Result<KernelOffsets, String> {
    let named = |name: &str| {
        let types = btf.resolve_types_by_name(name).unwrap_or_default();
        let mut structs = types.into_iter().filter_map(|it| match it {
            Type::Struct(it) => Some(it),
            _ => None,
        });
        structs.next().ok_or_else(|| format!("struct {name}"))
    };
    let bits = |of: &Struct, path: &str| {
        field(btf, of, path).ok_or_else(|| format!("field {path} where xprof looks for it"))
    };
    let bytes = |of: &Struct, path: &str| bits(of, path).map(|bits| bits / 8);
    let (task, mm) = (named("task_struct")?, named("mm_struct")?);
    let (signal, pid) = (named("signal_struct")?, named("pid")?);
    let utask = |path| bytes(&named("uprobe_task")?, path);
    let utask =
        (|| Ok::<_, String>((bytes(&task, "utask")?, utask("vaddr")?, utask("xol_vaddr")?)))();
    let (task_utask, utask_vaddr, utask_xol_vaddr) = utask.unwrap_or_default();
    Ok(KernelOffsets {
        task_state: bytes(&task, "__state")?,
        task_on_cpu: bytes(&task, "on_cpu")?,
        task_flags: bytes(&task, "flags")?,
        task_stack: bytes(&task, "stack")?,
        task_mm: bytes(&task, "mm")?,
        task_signal: bytes(&task, "signal")?,
        task_comm: bytes(&task, "comm")?,
        task_exit_code: bytes(&task, "exit_code")?,
        task_real_parent: bytes(&task, "real_parent")?,
        task_group_leader: bytes(&task, "group_leader")?,
        task_thread_pid: bytes(&task, "thread_pid")?,
        task_fs_base: bytes(&task, "thread.fsbase")?,
        task_runtime: bytes(&task, "se.sum_exec_runtime")?,
        task_run_delay: bytes(&task, "sched_info.run_delay").unwrap_or(0),
        task_voluntary_switches: bytes(&task, "nvcsw")?,
        task_involuntary_switches: bytes(&task, "nivcsw")?,
        task_in_execve: bits(&task, "in_execve")?,
        task_utask,
        utask_vaddr,
        utask_xol_vaddr,
        mm_start_stack: bytes(&mm, "start_stack")?,
        mm_arg_start: bytes(&mm, "arg_start")?,
        mm_arg_end: bytes(&mm, "arg_end")?,
        signal_live: bytes(&signal, "live")?,
        signal_flags: bytes(&signal, "flags")?,
        signal_group_exit_code: bytes(&signal, "group_exit_code")?,
        pid_level: bytes(&pid, "level")?,
        pid_numbers: bytes(&pid, "numbers")?,
        upid_size: named("upid")?.size() as u32,
    })
}

/// The offset in bits of a dotted path, looking through members that have no name.
fn field(btf: &Btf, of: &Struct, path: &str) -> Option<u32> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    of.members.iter().find_map(|member| {
        let name = btf.resolve_name(member).unwrap_or_default();
        let inner = match (name.as_str(), rest) {
            ("", _) => path,
            (name, _) if name != first => return None,
            (_, "") => return Some(member.bit_offset()),
            (_, rest) => rest,
        };
        let (Type::Struct(within) | Type::Union(within)) = btf.resolve_chained_type(member).ok()?
        else {
            return None;
        };
        Some(member.bit_offset() + field(btf, &within, inner)?)
    })
}
