//! Reading a large file without copying it.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// The bytes of `file`, of which only the pages that are touched are read.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and its bytes are parsed as untrusted, with every access
    // checked against a length that cannot change. If the file is cut short meanwhile, SIGBUS
    // ends this process, as it does any that has the library loaded.
    unsafe { Mmap::map(file) }
}
