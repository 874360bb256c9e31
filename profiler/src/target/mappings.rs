//! The executable mappings of a process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Module, open_regular};
use crate::model::{Address, FileOffset, Tid};

/// An executable mapping as the kernel describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedRange {
    pub addresses: Range<u64>,
    pub offset: FileOffset,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    File { path: PathBuf, inode: u64 },
    Vdso,
    Anonymous,
}

impl Backing {
    pub fn new(name: &[u8], inode: u64) -> Backing {
        match name {
            b"[vdso]" => Backing::Vdso,
            _ if inode == 0 => Backing::Anonymous,
            _ => {
                let path = name.strip_suffix(b" (deleted)").unwrap_or(name);
                let path = OsStr::from_bytes(path).into();
                Backing::File { path, inode }
            }
        }
    }
}

impl MappedRange {
    /// Those that the thread's process has now. Paths need not be UTF-8.
    pub fn all(thread: Tid) -> io::Result<Vec<MappedRange>> {
        let maps = fs::read(format!("/proc/{thread}/maps"))?;
        let lines = maps.split(|&byte| byte == b'\n');
        Ok(lines.filter_map(MappedRange::parse).collect())
    }

    /// From a line of `/proc/PID/maps`, if it is executable.
    pub fn parse(line: &[u8]) -> Option<MappedRange> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        field().filter(|rights| rights.contains('x'))?;
        let offset = FileOffset(hex(field()?)?);
        let (_device, inode) = (field()?, field()?.parse().ok()?);
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        Some(MappedRange {
            addresses: hex(start)?..hex(end)?,
            offset,
            backing: Backing::new(name, inode),
        })
    }

    /// The very file that is mapped, even if it was deleted or lies in a container.
    pub fn open(&self, thread: Tid) -> io::Result<File> {
        let mut failure = io::ErrorKind::NotFound.into();
        let Backing::File { path, inode } = &self.backing else {
            return Err(failure);
        };
        let Range { start, end } = self.addresses;
        let within = path.strip_prefix("/").unwrap_or(path);
        let ways = [
            format!("/proc/{thread}/map_files/{start:x}-{end:x}").into(),
            Path::new(&format!("/proc/{thread}/root")).join(within),
            // The process may be gone already.
            path.clone(),
        ];
        // Overlays and subvolumes report a different device here than there.
        let is_it = |file: &File| file.metadata().is_ok_and(|it| it.ino() == *inode);
        for way in ways {
            match open_regular(&way) {
                Ok(file) if is_it(&file) => return Ok(file),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => failure = error,
                _ => {}
            }
        }
        Err(failure)
    }
}

/// An executable mapping, and the code in it.
#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// What to take off an address to get the module's own; without one, the offset in the file.
    pub bias: u64,
    pub module: Option<Arc<Module>>,
    /// Of any file behind it, readable or not.
    pub path: Option<Arc<Path>>,
}

impl Mapping {
    pub fn new(range: &MappedRange, module: Option<Arc<Module>>) -> Mapping {
        let Range { start, end } = range.addresses;
        let offsets = range.offset.0..range.offset.0.saturating_add(end.saturating_sub(start));
        let own_start = (module.as_ref()).and_then(|it| it.elf()?.mapped_address(offsets));
        Mapping {
            addresses: start..end,
            bias: start.wrapping_sub(own_start.unwrap_or(range.offset.0)),
            module: module.filter(|_| own_start.is_some()),
            path: match &range.backing {
                Backing::File { path, .. } => Some(path.as_path().into()),
                Backing::Vdso | Backing::Anonymous => None,
            },
        }
    }

    pub fn own_address(&self, address: Address) -> u64 {
        address.0.wrapping_sub(self.bias)
    }
}

/// The kernel does not report unmapping, so a mapping stays until another takes its place.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Ordered and disjoint.
    mappings: Vec<Mapping>,
}

impl AddressSpace {
    pub fn find(&self, address: Address) -> Option<&Mapping> {
        let index = (self.mappings).partition_point(|it| it.addresses.end <= address.0);
        (self.mappings.get(index)).filter(|it| it.addresses.contains(&address.0))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter()
    }

    pub fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.addresses;
        if start >= end {
            return;
        }
        let first = (self.mappings).partition_point(|it| it.addresses.end <= start);
        let last = (self.mappings).partition_point(|it| it.addresses.start < end);
        let covered = &self.mappings[first..last];
        let part = |old: &Mapping, addresses: Range<u64>| {
            (!addresses.is_empty()).then(|| Mapping {
                addresses,
                ..old.clone()
            })
        };
        let before = (covered.first()).and_then(|old| part(old, old.addresses.start..start));
        let after = (covered.last()).and_then(|old| part(old, end..old.addresses.end));
        let parts = [before, Some(new), after].into_iter().flatten();
        self.mappings.splice(first..last, parts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        for (addresses, bias) in [(10..50, 1), (60..70, 2), (20..30, 3), (45..65, 4)] {
            let (module, path) = (None, None);
            space.insert(Mapping {
                addresses,
                bias,
                module,
                path,
            });
        }
        let found =
            [9, 10, 20, 30, 44, 45, 64, 65, 70].map(|at| Some(space.find(Address(at))?.bias));
        let expected = [0, 1, 3, 1, 1, 4, 4, 2, 0].map(|bias| (bias != 0).then_some(bias));
        assert_eq!(found, expected);
    }

    #[test]
    fn a_path_may_hold_spaces_and_odd_bytes_and_be_deleted() {
        let line = b"7f00-7f80 r-xp 00002000 fe:00 77     /a b/\xff.so (deleted)";
        let path = OsStr::from_bytes(b"/a b/\xff.so").into();
        let expected = MappedRange {
            addresses: 0x7f00..0x7f80,
            offset: FileOffset(0x2000),
            backing: Backing::File { path, inode: 77 },
        };
        assert_eq!(MappedRange::parse(line), Some(expected));
        assert_eq!(MappedRange::parse(b"7f00-7f80 rw-p 0 00:00 0"), None);
    }
}
