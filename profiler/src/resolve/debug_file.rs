//! Finds the debug data that were split off a file, where the job's own tools would look.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::target::elf::Elf;
use crate::target::{Module, open_regular};

const DEBUG_FOLDER: &str = "usr/lib/debug";

pub fn has_dwarf(file: &Elf) -> bool {
    file.section(".debug_info").is_some()
}

/// A file with the module's build id, or with the checksum that its debug link gives.
pub fn find(module: &Module) -> Option<Module> {
    let file = module.elf()?;
    let (id, link) = (build_id(&file), debug_link(&file));
    let mut places = Vec::new();
    if let Some([first, rest @ ..]) = id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    let folder = module
        .path
        .parent()
        .and_then(|it| it.strip_prefix("/").ok());
    if let (Some((name, _)), Some(folder)) = (link, folder) {
        places.push(folder.join(name));
        places.push(folder.join(".debug").join(name));
        places.push(Path::new(DEBUG_FOLDER).join(folder).join(name));
    }

    let belongs = |candidate: &Module| {
        let other = candidate.elf().filter(has_dwarf)?;
        match id.zip(build_id(&other)) {
            Some((ours, theirs)) => Some(ours == theirs),
            None => Some(link?.1 == crc32fast::hash(candidate.bytes())),
        }
    };
    let root = (module.root.as_ref()).map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let roots = root.into_iter().map(PathBuf::from).chain(["/".into()]);
    roots
        .flat_map(|root| places.iter().map(move |place: &PathBuf| root.join(place)))
        .filter_map(|path| Module::new(open_regular(&path).ok()?, path, None))
        .find(|candidate| belongs(candidate) == Some(true))
}

fn build_id<'a>(file: &Elf<'a>) -> Option<&'a [u8]> {
    // A note's three lengths and its name, "GNU".
    const HEADER: usize = 16;
    file.section(".note.gnu.build-id")?.1.get(HEADER..)
}

/// The section holds a file name, padding, and a checksum.
fn debug_link<'a>(file: &Elf<'a>) -> Option<(&'a OsStr, u32)> {
    let (name, checksum) = file.section(".gnu_debuglink")?.1.split_last_chunk()?;
    let name = Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?));
    Some((name.file_name()?, u32::from_le_bytes(*checksum)))
}
