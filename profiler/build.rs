//! Refuses to build with an eBPF object that is older than its sources.

#[path = "ebpf/sources.rs"]
mod sources;

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let workspace = Path::new("..");
    for path in sources::CRATES.into_iter().chain([sources::HASH_FILE]) {
        println!("cargo::rerun-if-changed={}", workspace.join(path).display());
    }
    if fs::read_to_string(workspace.join(sources::HASH_FILE))? != sources::hash(workspace)? {
        println!("cargo::error=the eBPF object is older than its sources; run `cargo xtask ebpf`");
    }
    Ok(())
}
