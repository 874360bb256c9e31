//! Turns registers and memory into named stacks.
