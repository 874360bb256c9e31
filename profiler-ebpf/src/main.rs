//! The eBPF programs of xprof. They only read the job: none writes its memory or signals it.
//!
//! Functions marked `#[unsafe(no_mangle)]` that are not programs are global functions to the
//! verifier, which checks each once instead of once for every call in a loop. They can take and
//! return only numbers, so they find their state in a map.

#![no_std]
#![no_main]
#![allow(internal_features, reason = "core has no atomic addition for BPF")]
#![feature(core_intrinsics)]

mod calls;
mod inspect;
mod kernel;
mod lifecycle;
mod maps;
mod python;
mod sample;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

/// The kernel lends its memory-reading helpers only to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
