//! The C library's allocator.

/// Gives free memory back to the system, which glibc does by itself only at the heap's end.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only memory that is not in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
