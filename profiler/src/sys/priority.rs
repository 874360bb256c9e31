//! Scheduling priority.

/// Lets the calling thread have a CPU promptly on a node that is full, if that is allowed.
///
/// It is for threads that do little, but for which a delay means missed calls and names.
pub fn hurry() {
    const NICENESS: i32 = -10;
    // SAFETY: it takes no pointers. On Linux, 0 names the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
}
