//! The hash that ties the committed eBPF object to its sources. The build script and
//! `cargo xtask ebpf` both include this file.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// Relative to the root of the workspace, as is [`HASH_FILE`].
pub const CRATES: [&str; 2] = ["profiler-common", "profiler-ebpf"];
pub const HASH_FILE: &str = "profiler/ebpf/sources.sha256";

/// What [`HASH_FILE`] holds if the object is up to date.
pub fn hash(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for name in CRATES {
        files.push(Path::new(name).join("Cargo.toml"));
        list(workspace, &Path::new(name).join("src"), &mut files)?;
    }
    files.sort();
    let mut hasher = Sha256::new();
    for file in files {
        hasher.update(file.as_os_str().as_encoded_bytes());
        hasher.update(Sha256::digest(fs::read(workspace.join(file))?));
    }
    let digits = hasher.finalize().into_iter().map(|it| format!("{it:02x}"));
    Ok(digits.chain(["\n".to_owned()]).collect())
}

fn list(workspace: &Path, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(workspace.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list(workspace, &path, files)?;
        } else if path.extension().is_some_and(|it| it == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
