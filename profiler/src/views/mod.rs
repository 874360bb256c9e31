//! What people read in a terminal.

mod escape;

pub use escape::printable;
