//! xprof: a profiler for Python, CUDA and MPI jobs that stays outside the process.
//!
//! The command line is the product's interface, so this library exports nothing but its entry
//! point. Data flows one way, and a stage never imports a later one:
//!
//! ```text
//! capture -> resolve -> recording -> analysis -> views, export
//! ```

mod analysis;
mod capture;
mod cli;
mod export;
mod model;
mod pipeline;
mod probes;
mod recording;
mod resolve;
mod supervisor;
mod sys;
mod target;
mod views;

pub use cli::main;
