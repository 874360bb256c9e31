//! Foreign formats, one file each.

pub mod flamegraph;
pub mod folded;
pub mod pprof;
#[cfg(test)]
mod tests;
