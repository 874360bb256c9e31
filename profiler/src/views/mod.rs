//! What people read in a terminal, and what scripts read instead.

mod calls;
mod escape;
pub mod json;
mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod words;

pub use escape::printable;
pub use words::{counted, frame_text, listed};
