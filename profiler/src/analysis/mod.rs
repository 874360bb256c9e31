//! Totals over recordings.

mod calls;
mod hotspots;
mod load;
mod profile;
mod stacks;
mod sum;
#[cfg(test)]
mod tests;
mod time;
mod tree;
mod waits;

pub use calls::{CallTotal, Doubt, call_totals};
pub use hotspots::{Hotspot, Hotspots};
pub use load::{Input, LoadError, find, load};
pub use profile::{Process, Profile, Thread, UnknownPid};
pub use stacks::{Detail, Row, Stacks, Weight};
pub use time::{Micros, Times};
pub use tree::{Label, Node, Step, Tree};
pub use waits::waits;
