//! Which functions are probed, and where.
//!
//! [`TABLE`] names the functions, [`plan`] finds their probe sites in the bytes of an ELF file,
//! and [`foresee`] guesses which files a program is going to map.

mod code;
mod entry;
mod extents;
mod foresee;
mod forwarder;
mod graph;
mod plan;
mod symtab;
mod table;
#[cfg(test)]
mod tests;
mod x86_64;

pub use foresee::foresee;
pub use plan::{Plan, SiteKind, plan};
pub use table::{Role, TABLE};
use x86_64 as cpu;
