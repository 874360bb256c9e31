//! An ELF file that a process maps, held open so that it outlives its path and the process.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use memmap2::Mmap;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::elf::Elf;
use super::python::Python;
use super::{Backing, MappedRange, ProcessMemory};
use crate::model::{Address, Tid};
use crate::sys::{map_file, release_pages};

/// Tells files apart, and a file from what it was before it was overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileKey {
    device: u64,
    inode: u64,
    size: u64,
    modified: SystemTime,
}

impl FileKey {
    pub fn of(file: &File) -> Option<FileKey> {
        let it = file.metadata().ok()?;
        Some(FileKey {
            device: it.dev(),
            inode: it.ino(),
            size: it.size(),
            modified: it.modified().ok()?,
        })
    }

    pub fn is_modified_since(&self, time: SystemTime) -> bool {
        self.modified >= time
    }

    /// Whether both are of one file, at whatever times.
    pub fn is_same_file(&self, other: &FileKey) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

pub struct Module {
    /// No other module of this run has it.
    pub id: u64,
    /// As the process knows it.
    pub path: PathBuf,
    pub file: File,
    pub key: FileKey,
    /// The root folder of the process, if that could be had, for finding debug files.
    pub root: Option<File>,
    pub python: Option<Python>,
    bytes: Mmap,
}

impl Module {
    /// `None` unless it is an ELF file for this CPU.
    pub fn new(file: File, path: PathBuf, root: Option<File>) -> Option<Module> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let bytes = map_file(&file).ok()?;
        let python = Python::detect(&Elf::parse(&bytes)?, &path);
        Some(Module {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            path,
            key: FileKey::of(&file)?,
            file,
            root,
            python,
            bytes,
        })
    }

    /// The code that the kernel maps into every process, copied from this one.
    pub fn vdso() -> Option<Module> {
        let own = Tid(std::process::id());
        let mut ranges = MappedRange::all(own).ok()?.into_iter();
        let range = ranges.find(|it| it.backing == Backing::Vdso)?.addresses;
        let length = (range.end - range.start) as usize;
        let bytes = ProcessMemory::new(own).bytes(Address(range.start), length);
        Module::new(in_memory(&bytes[..])?, "[vdso]".into(), None)
    }

    /// The same from a copy in memory, which neither holds on to the file nor changes with it.
    pub fn detached(self) -> Option<Module> {
        let copy = Module::new(in_memory(&self.file)?, self.path, self.root)?;
        Some(Module {
            key: self.key,
            ..copy
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn release_pages(&self) {
        release_pages(&self.bytes);
    }

    /// `None` only if the file has been overwritten.
    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.bytes)
    }
}

fn in_memory(mut bytes: impl Read) -> Option<File> {
    let mut file = File::from(memfd_create("module", MFdFlags::MFD_CLOEXEC).ok()?);
    io::copy(&mut bytes, &mut file).ok()?;
    Some(file)
}

/// Opens a file that the job may have chosen. A device or a FIFO is refused without being opened,
/// which could block or have effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let handle = (OpenOptions::new().read(true))
        .custom_flags(libc::O_PATH)
        .open(path)?;
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}
