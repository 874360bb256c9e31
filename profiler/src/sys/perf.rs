//! Perf events: a thread's CPU clock, a single uprobe, and the stream of mapping changes.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use profiler_common::PAGE_SIZE;

use crate::model::{FileOffset, Pid, Tid};

fn attributes(kind: u32, config: u32) -> perf_event_attr {
    perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config: config.into(),
        ..Default::default()
    }
}

/// # Safety
///
/// Any address in `attributes` must be valid for what the event does with it.
unsafe fn open(attributes: &mut perf_event_attr, task: i32, cpu: i32) -> io::Result<OwnedFd> {
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the caller vouches for the attributes, and nothing else owns the new descriptor.
    unsafe {
        let descriptor = Errno::result(perf_event_open(attributes, task, cpu, -1, flags))?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// Runs `program` each time that the thread, or one that descends from it, has used `period`
/// nanoseconds of CPU time. With `from_exec` the clock starts at the thread's next exec.
pub fn cpu_clock(
    thread: Tid,
    period: u64,
    from_exec: bool,
    program: BorrowedFd,
) -> io::Result<OwnedFd> {
    let mut clock = attributes(
        bindings::PERF_TYPE_SOFTWARE,
        bindings::PERF_COUNT_SW_TASK_CLOCK,
    );
    clock.__bindgen_anon_1.sample_period = period;
    clock.set_inherit(1);
    clock.set_disabled(1);
    clock.set_enable_on_exec(from_exec.into());
    // SAFETY: the attributes hold no address, and neither request takes one.
    unsafe {
        let event = open(&mut clock, thread.0 as i32, -1)?;
        let program = program.as_raw_fd() as u32;
        Errno::result(ioctls::SET_BPF(event.as_raw_fd(), program))?;
        if !from_exec {
            Errno::result(ioctls::ENABLE(event.as_raw_fd(), 0))?;
        }
        Ok(event)
    }
}

/// A uprobe for one process. It must never be inherited: that makes the process's forks fail.
pub(super) fn uprobe(path: &CStr, offset: FileOffset, pid: Pid) -> io::Result<OwnedFd> {
    let kind = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let mut probe = attributes(kind.trim().parse().map_err(io::Error::other)?, 0);
    probe.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    probe.__bindgen_anon_4.probe_offset = offset.0;
    // SAFETY: the path outlives the call.
    unsafe { open(&mut probe, pid.0 as i32, -1) }
}

/// The kernel's records of executable mappings and of execs on one CPU, of all processes.
pub struct SideBand {
    event: OwnedFd,
    /// A control page, then the ring.
    memory: MmapRaw,
    record: Vec<u8>,
}

impl SideBand {
    const RING_SIZE: usize = 64 * PAGE_SIZE;

    /// Each record ends with its time, on `CLOCK_MONOTONIC`.
    pub fn open(cpu: u32) -> io::Result<SideBand> {
        let mut dummy = attributes(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY);
        dummy.sample_type = bindings::PERF_SAMPLE_TIME.into();
        dummy.set_sample_id_all(1);
        dummy.set_use_clockid(1);
        dummy.clockid = libc::CLOCK_MONOTONIC;
        dummy.set_mmap(1);
        dummy.set_mmap2(1);
        dummy.set_comm(1);
        dummy.set_comm_exec(1);
        dummy.set_watermark(1);
        dummy.__bindgen_anon_2.wakeup_watermark = 1;
        // SAFETY: the attributes hold no address.
        let event = unsafe { open(&mut dummy, -1, cpu as i32) }?;
        let memory = (MmapOptions::new().len(PAGE_SIZE + Self::RING_SIZE)).map_raw(&event)?;
        Ok(SideBand {
            event,
            memory,
            record: Vec::new(),
        })
    }

    /// Gives `each` the records that have come, with their headers.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let control = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page is that struct, for as long as `memory` lives, and the kernel
        // reads and writes these two aligned fields whole.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            self.copy(position, 8);
            let size = u16::from_ne_bytes([self.record[6], self.record[7]]).max(8);
            self.copy(position, size.into());
            each(&self.record);
            position += u64::from(size);
        }
        tail.store(end, Ordering::Release);
    }

    /// Copies a record, which may wrap around the ring's end.
    fn copy(&mut self, position: u64, size: usize) {
        let start = position as usize % Self::RING_SIZE;
        let first = size.min(Self::RING_SIZE - start);
        self.record.clear();
        for (offset, length) in [(start, first), (0, size - first)] {
            // SAFETY: both parts lie within the ring, which is longer than any record, and the
            // kernel does not write between the tail and the head.
            self.record.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(PAGE_SIZE + offset), length)
            });
        }
    }
}

impl AsFd for SideBand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
