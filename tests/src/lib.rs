//! The harness of the end-to-end tests.
//!
//! A topic is a module of `tests/e2e` that adds its tests to the [`Suite`]. A test gets a [`Test`],
//! asks it for what it needs, and fails by panicking. A need that is missing skips it.
//!
//! ```text
//! pub fn add(suite: &mut Suite) {
//!     suite.on_one_python("names_the_busy_function", names_the_busy_function);
//! }
//!
//! fn names_the_busy_function(t: &Test, python: &Python) -> Outcome {
//!     t.need_root()?;
//!     let run = t.record(&[], python.command().arg(t.workload("split.py")));
//!     assert!(run.folded(&[]).with("sixty").total() > 0);
//!     Ok(())
//! }
//! ```

pub mod cache;
mod compile;
mod folded;
mod job;
mod mpi;
mod needs;
mod profile;
mod python;
mod report;
mod suite;
mod test;
mod user;
mod wait;

pub use folded::{Folded, Stack};
pub use job::{Finished, Job, descendants, is_alive};
pub use mpi::Mpi;
pub use needs::{Nvidia, Outcome, SKIP_LOG, Skip, Torch, program, unit_test};
pub use profile::{Recording, Run};
pub use python::Python;
pub use report::{Call, Process, Quality, Report};
pub use suite::{FULL, Suite};
pub use test::{Gate, Test, checkout};
pub use user::{TEST_USER, User};
pub use wait::{DEADLINE, wait_for, wait_until};
