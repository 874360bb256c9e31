//! Reading a large file without copying it.

use std::fs::File;
use std::io;

use memmap2::{Mmap, UncheckedAdvice};

/// The bytes of `file`, of which only the pages that are touched are read.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and its bytes are parsed as untrusted, with every access
    // checked against a length that cannot change. If the file is cut short meanwhile, SIGBUS
    // ends this process, which harms no job.
    unsafe { Mmap::map(file) }
}

/// Takes the pages that were touched out of this process's resident size. They stay in the page
/// cache, and come back when they are touched again.
pub fn release_pages(mapped: &Mmap) {
    // SAFETY: a shared, read-only mapping of a file has the same bytes afterwards.
    let _ = unsafe { mapped.unchecked_advise(UncheckedAdvice::DontNeed) };
}
