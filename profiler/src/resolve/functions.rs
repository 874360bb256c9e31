//! A file's function symbols, by address.
//!
//! The index holds no names, and is built without touching them: in a large framework they are
//! tens of megabytes.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::SymbolTable;

use crate::target::elf::Elf;

/// A symbol's address, and its index in its table.
type Entry = (u64, u32);

/// One for each of `.dynsym` and `.symtab`, ordered.
#[derive(Default)]
pub struct Functions([Box<[Entry]>; 2]);

const TABLES: [u32; 2] = [elf::SHT_DYNSYM, elf::SHT_SYMTAB];
/// How far back to look for a function that spans labels of its own.
const MOST_LABELS: usize = 64;

impl Functions {
    pub fn new(file: &Elf) -> Functions {
        Functions(TABLES.map(|kind| {
            let table = file.symbols(kind).unwrap_or_default();
            let mut entries: Box<[Entry]> = (table.iter().zip(0..))
                .filter(|(it, _)| it.st_shndx.get(LE) != elf::SHN_UNDEF && is_code(it.st_type()))
                .map(|(it, index)| (it.st_value.get(LE), index))
                .collect();
            entries.sort_unstable();
            entries
        }))
    }

    /// The symbol of the function that holds `address`. One that gives its size is believed, and
    /// one that does not only if it is no earlier than `earliest`.
    pub fn name<'a>(&self, file: &Elf<'a>, address: u64, earliest: u64) -> Option<&'a [u8]> {
        let [exported, all] = [0, 1].map(|at| {
            let before = self.0[at].partition_point(|it| it.0 <= address);
            (file.symbols(TABLES[at]), &self.0[at][..before])
        });
        // `.dynsym` lacks most functions, so nothing can be told from a gap in it.
        let nearest = all.1.last().map(|it| it.0).filter(|&it| it >= earliest);
        let is_sized = |start: u64, size| address - start < size;
        best(&exported, is_sized)
            .or_else(|| best(&all, is_sized))
            .or_else(|| best(&all, |start, size| size == 0 && Some(start) == nearest))
    }
}

/// Assembly often gives its functions no type.
fn is_code(kind: u8) -> bool {
    matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE)
}

/// Of a function's aliases, the one that a program would call it by.
fn best<'a>(
    (table, before): &(Option<SymbolTable<'a, FileHeader64<LE>>>, &[Entry]),
    holds: impl Fn(u64, u64) -> bool,
) -> Option<&'a [u8]> {
    let table = table.as_ref()?;
    let underscores = |name: &[u8]| name.iter().take_while(|&&it| it == b'_').count();
    // Fortran's compilers differ, so libraries export `SGEMM` beside `sgemm`.
    let is_shouted = |name: &[u8]| !name.iter().any(u8::is_ascii_lowercase);
    (before.iter().rev().take(MOST_LABELS))
        .filter_map(|&(start, index)| Some((start, table.symbols().get(index as usize)?)))
        .filter(|(start, symbol)| holds(*start, symbol.st_size.get(LE)))
        .filter_map(|(start, symbol)| Some((start, table.symbol_name(LE, symbol).ok()?)))
        .filter(|(_, name)| !name.is_empty())
        .min_by_key(|&(start, name)| {
            (
                !start,
                underscores(name),
                is_shouted(name),
                name.len(),
                name,
            )
        })
        .map(|(_, name)| name)
}
