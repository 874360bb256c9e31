//! An MPI that is linked into the program, and so known only from its `.symtab`.

use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use crate::target::elf::{Elf, Symbol};

pub struct StaticMpi<'a> {
    by_name: FxHashMap<&'a [u8], Symbol>,
    /// The extent of every function. A static program may have no index of its unwind data.
    pub extents: Vec<Range<u64>>,
}

impl<'a> StaticMpi<'a> {
    /// `None` if the symbol table is missing, or names nothing of MPI.
    pub fn read(file: &Elf<'a>) -> Option<StaticMpi<'a>> {
        let sections = file.header.sections(LE, file.bytes).ok()?;
        let table = sections.symbols(LE, file.bytes, elf::SHT_SYMTAB).ok()?;
        let names = sections.section(table.string_section()).ok()?;
        memchr::memmem::find(names.data(LE, file.bytes).ok()?, b"PMPI_")?;

        let mut found = StaticMpi {
            by_name: FxHashMap::default(),
            extents: Vec::new(),
        };
        for entry in table.iter() {
            let Some(symbol) = Symbol::defined_by(entry) else {
                continue;
            };
            if symbol.kind == elf::STT_FUNC && symbol.size > 0 {
                found.extents.push(symbol.extent());
            }
            if let Ok(name) = table.symbol_name(LE, entry) {
                found.by_name.insert(name, symbol);
            }
        }
        Some(found)
    }

    pub fn get(&self, name: &str) -> Option<Symbol> {
        self.by_name.get(name.as_bytes()).copied()
    }

    /// The file offsets from the first function of MPI's C interface to the last. The linker
    /// keeps the members of an archive together, so the program's own code lies outside.
    /// `None` where `main` shows that it has not.
    pub fn text(&self, file: &Elf) -> Option<Range<u64>> {
        let span = (self.by_name.iter())
            .filter(|(name, symbol)| symbol.kind == elf::STT_FUNC && is_c_binding(name))
            .map(|(_, symbol)| symbol.extent())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        if (self.get("main")).is_some_and(|main| span.contains(&main.address)) {
            return None;
        }
        Some(file.code_offset(span.start)?.0..file.code_offset(span.end.checked_sub(1)?)?.0 + 1)
    }
}

/// Whether this is a name like `PMPI_Send`: not Fortran's `PMPI_SEND` or `PMPI_Send_f08`, whose
/// calls are the user's, nor `PMPI_Send.cold`, which the linker puts elsewhere.
fn is_c_binding(name: &[u8]) -> bool {
    name.starts_with(b"PMPI_")
        && name.iter().any(u8::is_ascii_lowercase)
        && !name.contains(&b'.')
        && !name.ends_with(b"_f")
        && !name.ends_with(b"_f08")
}
