//! Tests on small libraries that are built from source, and on the real ones.

mod entries;
mod exits;
mod files;
mod fixture;
mod foresight;
mod real;
mod variants;
