//! What is known of a process.
