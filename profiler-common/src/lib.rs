//! What the kernel side and the user side of xprof share.
//!
//! Everything here is also compiled to eBPF, where a reachable panic does not pass the verifier
//! and a function cannot return an aggregate. Hence the masked indices and `#[inline(always)]`.

#![no_std]

pub mod maps;
pub mod python;
pub mod records;
pub mod settings;

pub const PAGE_SIZE: usize = 4096;

/// Folds `value` into the hash `state`. Spreads well, and is no defence against an adversary.
#[inline(always)]
pub const fn mix(state: u64, value: u64) -> u64 {
    let product = (state ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// `value`, of which the compiler then knows nothing. So it cannot drop a bound that it has proved
/// needless and the verifier has not.
#[inline(always)]
pub fn opaque<T: Copy>(value: T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(&value) }
}

/// The part of a thread's stack that is worth copying, in whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackExtent {
    pub first_page: u64,
    pub pages: u64,
    /// Whether the pages end at the stack's top, or within the stack, so that all exist.
    pub has_top: bool,
}

impl StackExtent {
    /// 512 KiB: before 3.11 each Python call also takes about 500 bytes of the C stack.
    pub const MAX_PAGES: u64 = 128;
    const PAGES_WITHOUT_TOP: u64 = 16;
    /// A top further away than this belongs to some other stack.
    const LARGEST_STACK: u64 = 256 << 20;
    /// Registers that an epilogue has popped are still described as saved, below the pointer.
    const RED_ZONE: u64 = 128;

    /// The main thread's stack ends at `start_stack`. The C library puts any other thread's
    /// control block, which `thread_pointer` names, at the top of that thread's stack.
    #[inline(always)]
    pub fn new(stack_pointer: u64, start_stack: u64, thread_pointer: u64) -> Self {
        let page = PAGE_SIZE as u64;
        let first_page = stack_pointer.saturating_sub(Self::RED_ZONE) & !(page - 1);
        let to_top = start_stack
            .wrapping_sub(first_page)
            .min(thread_pointer.wrapping_sub(first_page));
        let has_top = to_top <= Self::LARGEST_STACK;
        let pages = if has_top {
            (to_top / page + 1).min(Self::MAX_PAGES)
        } else {
            Self::PAGES_WITHOUT_TOP
        };
        Self {
            first_page,
            pages,
            has_top,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StackExtent;

    #[test]
    fn the_copy_ends_at_the_nearer_top_above_the_stack_pointer() {
        let (main, thread) = (0x7ffc_0000_5008, 0x7f00_0000_96c0);
        let extent = |sp| {
            let StackExtent {
                first_page, pages, ..
            } = StackExtent::new(sp, main, thread);
            (first_page, pages)
        };
        assert_eq!(extent(0x7ffc_0000_3800), (0x7ffc_0000_3000, 3));
        assert_eq!(extent(0x7f00_0000_9010), (0x7f00_0000_8000, 2));
        assert_eq!(extent(0x7ffb_ff00_0800).1, StackExtent::MAX_PAGES);
        assert_eq!(extent(0x5555_0000_0800).1, StackExtent::PAGES_WITHOUT_TOP);
    }
}
