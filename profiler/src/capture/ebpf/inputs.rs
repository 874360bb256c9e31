//! Reads the eBPF ring and the side bands, and merges them by time.
//!
//! Whatever caused a record was written before that record's time. So once all sources have been
//! drained, everything up to the instant before the draining began can be given out in order.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use bytemuck::Pod;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use perf_event_open_sys::bindings as perf;
use profiler_common::maps::CallTotals;
use profiler_common::python::Frame;
use profiler_common::records::{self, CodeHead, Inspection, Kind, SampleHead};
use rustc_hash::FxHashMap;

use crate::model::{Address, FileOffset, Pid, Tid, Time};
use crate::sys::perf::SideBand;
use crate::target::{Backing, MappedRange, StackMemory};

pub enum Input {
    Task(Box<records::Task>),
    /// With the new program's arguments.
    Exec(Box<records::Task>, Vec<u8>),
    Sample(Box<RawSample>),
    Code(CodeHead, Vec<u8>),
    Inspection(Box<Inspection>),
    /// Of any process on the node.
    Change(Pid, Change),
    /// This many changes were lost.
    LostChanges(u64),
    /// The map of call totals, as read at this time.
    CallTotals(Time, Vec<(u64, CallTotals)>),
}

pub struct RawSample {
    pub head: SampleHead,
    pub frames: Vec<Frame>,
    pub stack: StackMemory,
}

/// A change in a process's executable mappings.
pub enum Change {
    /// An exec has dropped them all. Those of the new program come next, and only then does the
    /// eBPF side report the exec.
    Cleared,
    Mapped(Tid, MappedRange),
}

pub struct Inputs {
    ring: RingBuf<MapData>,
    side_bands: Vec<SideBand>,
    wakers: Epoll,
    /// By scratch space: the time and the pages of a sample whose end has not come.
    stacks: FxHashMap<u32, (u64, StackMemory)>,
    waiting: Vec<(Time, Input)>,
}

impl Inputs {
    /// The most that is taken from the ring at once, lest a fast writer keep the reader there.
    const MOST_BYTES: usize = 16 << 20;

    pub fn new(ring: RingBuf<MapData>) -> io::Result<Inputs> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let side_bands = (cpus.into_iter().map(SideBand::open)).collect::<io::Result<Vec<_>>>()?;
        let wakers = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for source in side_bands.iter().map(AsFd::as_fd).chain([ring.as_fd()]) {
            let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
            wakers.add(source, EpollEvent::new(flags, 0))?;
        }
        Ok(Inputs {
            ring,
            side_bands,
            wakers,
            stacks: FxHashMap::default(),
            waiting: Vec::new(),
        })
    }

    /// Sleeps until `deadline`, or until something urgent comes.
    pub fn wait(&self, deadline: Time) {
        let deadline = self
            .waiting
            .first()
            .map_or(deadline, |it| it.0.min(deadline));
        let wait = deadline.since(Time::now()) + Duration::from_nanos(999_999);
        let timeout = EpollTimeout::try_from(wait).unwrap_or(EpollTimeout::MAX);
        // A signal only ends the sleep early.
        let _ = self.wakers.wait(&mut [EpollEvent::empty(); 64], timeout);
    }

    pub fn add(&mut self, time: Time, input: Input) {
        self.waiting.push((time, input));
    }

    /// All that is due, in order.
    pub fn take(&mut self) -> Vec<(Time, Input)> {
        let mut horizon = Time::now();
        let mut bytes = 0;
        while let Some(record) = self.ring.next() {
            bytes += record.len();
            if let Some((time, input)) = from_ring(&record, &mut self.stacks) {
                self.waiting.push((time, input));
                if bytes > Self::MOST_BYTES {
                    horizon = horizon.min(time);
                    break;
                }
            }
        }
        for side_band in &mut self.side_bands {
            side_band.drain(|record| self.waiting.extend(from_side_band(record)));
        }
        self.waiting.sort_by_key(|(time, _)| *time);
        let later = self.waiting.partition_point(|(time, _)| *time <= horizon);
        let later = self.waiting.split_off(later);
        std::mem::replace(&mut self.waiting, later)
    }
}

/// The `T` that `bytes` begin with, and the rest.
fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

fn from_ring(
    record: &[u8],
    stacks: &mut FxHashMap<u32, (u64, StackMemory)>,
) -> Option<(Time, Input)> {
    let (time, input) = match split::<u32>(record)?.0 {
        Kind::FOUND | Kind::FORK | Kind::EXIT => {
            let (task, _) = split::<records::Task>(record)?;
            (task.time, Input::Task(Box::new(task)))
        }
        Kind::EXEC => {
            let exec: &records::Exec = bytemuck::try_from_bytes(record).ok()?;
            let arguments = exec.arguments.get(..exec.length as usize)?.to_vec();
            (exec.task.time, Input::Exec(Box::new(exec.task), arguments))
        }
        Kind::STACK_PAGE => {
            let page: &records::StackPage = bytemuck::try_from_bytes(record).ok()?;
            let (time, stack) = stacks.entry(page.scratch).or_default();
            if *time != page.time {
                (*time, *stack) = (page.time, StackMemory::default());
            }
            stack.push(Address(page.address), &page.bytes);
            return None;
        }
        Kind::SAMPLE | Kind::CALL => {
            let (head, frames) = split::<SampleHead>(record)?;
            let stack = stacks.remove(&head.scratch).filter(|it| it.0 == head.time);
            let sample = RawSample {
                head,
                frames: bytemuck::try_cast_slice(frames).ok()?.to_vec(),
                stack: stack.unwrap_or_default().1,
            };
            (head.time, Input::Sample(Box::new(sample)))
        }
        Kind::CODE => {
            let (head, data) = split::<CodeHead>(record)?;
            (head.time, Input::Code(head, data.to_vec()))
        }
        Kind::INSPECTION => {
            let (inspection, _) = split::<Inspection>(record)?;
            (inspection.time, Input::Inspection(Box::new(inspection)))
        }
        _ => return None,
    };
    Some((Time(time), input))
}

/// The layouts are those of `perf_event_open(2)`.
fn from_side_band(record: &[u8]) -> Option<(Time, Input)> {
    let (record, time) = record.split_last_chunk()?;
    let (kind, rest) = split::<u32>(record)?;
    let ([misc, _size], rest) = split::<[u16; 2]>(rest)?;
    let ([pid, tid], rest) = split::<[u32; 2]>(rest)?;
    let input = match kind {
        perf::PERF_RECORD_LOST => Input::LostChanges(split(rest)?.0),
        perf::PERF_RECORD_COMM if u32::from(misc) & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Input::Change(Pid(pid), Change::Cleared)
        }
        perf::PERF_RECORD_MMAP2 => {
            let ([start, length, offset, _device, inode, _generation, _flags], name) =
                split::<[u64; 7]>(rest)?;
            let range = MappedRange {
                addresses: start..start.saturating_add(length),
                offset: FileOffset(offset),
                backing: Backing::new(name.split(|&byte| byte == 0).next()?, inode),
            };
            Input::Change(Pid(pid), Change::Mapped(Tid(tid), range))
        }
        _ => return None,
    };
    Some((Time(u64::from_ne_bytes(*time)), input))
}
