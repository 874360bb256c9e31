//! The `bpf` system call, for what aya 0.14 cannot do.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};
use bytemuck::Pod;

/// Lets aya keep a plain type in a map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises no padding and that any bytes are valid, as aya asks.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub(super) fn blank_attributes() -> bpf_attr {
    // SAFETY: it is a union of plain numbers, and the kernel wants what is unused to be zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// Each address in `attributes` must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<libc::c_long> {
    let (attributes, size) = (std::ptr::from_mut(attributes), size_of::<bpf_attr>());
    // SAFETY: `attributes` has that size, and the caller vouches for what it points to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size) };
    Ok(nix::errno::Errno::result(result)?)
}

/// # Safety
///
/// As for [`bpf`], and `command` must be one that gives a new descriptor.
pub(super) unsafe fn create(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and nothing else owns the new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)? as i32)) }
}

/// Every entry of a hash map, in a few calls rather than two for each.
pub fn hash_entries<K: Pod, V: Pod>(
    map: &aya::maps::HashMap<aya::maps::MapData, Plain<K>, Plain<V>>,
) -> io::Result<Vec<(K, V)>> {
    use aya::maps::IterableMap;
    use std::os::fd::AsFd;

    const BATCH: usize = 512;
    let descriptor: BorrowedFd = map.map().fd().as_fd();
    let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
    let mut entries = Vec::new();
    let mut bucket = 0u64;
    loop {
        let mut attributes = blank_attributes();
        let position = &raw mut bucket as u64;
        attributes.batch.map_fd = descriptor.as_raw_fd() as u32;
        attributes.batch.in_batch = position;
        attributes.batch.out_batch = position;
        attributes.batch.keys = keys.as_mut_ptr() as u64;
        attributes.batch.values = values.as_mut_ptr() as u64;
        attributes.batch.count = BATCH as u32;
        // SAFETY: aya has checked that the map's keys and values have the sizes of `K` and `V`,
        // both arrays hold `count` of them, and a hash map's position takes four bytes.
        let is_last = match unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes) } {
            Ok(_) => false,
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
            Err(error) => return Err(error),
        };
        // SAFETY: this is the member that was filled in above.
        let count = unsafe { attributes.batch.count } as usize;
        entries.extend(keys.iter().copied().zip(values.iter().copied()).take(count));
        if is_last {
            return Ok(entries);
        }
    }
}
