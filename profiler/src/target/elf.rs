//! An ELF file as the loader sees it: segments, the dynamic section and its hash tables.
//!
//! Only [`Elf::section`] and [`Elf::symbols`] need section headers, which a file may lack.
//! Addresses are the file's own, before relocation.

use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, GnuHashHeader, ProgramHeader64, Rela64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SymbolTable};
use object::{LittleEndian as LE, Pod, ReadRef, U32, U64};

use crate::model::FileOffset;

const MACHINE: u16 = elf::EM_X86_64;
/// The relocations that put the address of a named function into a slot.
const SLOT_RELOCATIONS: [u32; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];
/// Longer hash chains than this come only from a damaged table.
const LONGEST_CHAIN: usize = 4096;

/// Something that the file defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// One of the `STT_` constants.
    pub kind: u8,
}

impl Symbol {
    pub fn defined_by(entry: &Sym64<LE>) -> Option<Symbol> {
        (entry.st_shndx.get(LE) != elf::SHN_UNDEF).then(|| Symbol {
            address: entry.st_value.get(LE),
            size: entry.st_size.get(LE),
            kind: entry.st_type(),
        })
    }

    pub fn extent(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// What the loader puts into a slot of the global offset table.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub name: &'a [u8],
    /// The file's own symbol of that name, which is used unless another file interposes.
    pub own: Option<Symbol>,
}

impl Binding<'_> {
    /// Where the code is, if it is a plain function of this file.
    pub fn function(&self) -> Option<u64> {
        (self.own.filter(|it| it.kind == elf::STT_FUNC)).map(|it| it.address)
    }
}

pub struct Elf<'a> {
    pub bytes: &'a [u8],
    pub header: &'a FileHeader64<LE>,
    segments: &'a [ProgramHeader64<LE>],
    dynamic: &'a [Dyn64<LE>],
    symbols: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Elf<'a> {
    /// `None` for anything but a program or shared library for this CPU.
    pub fn parse(bytes: &'a [u8]) -> Option<Elf<'a>> {
        let header = FileHeader64::<LE>::parse(bytes).ok()?;
        let loadable = matches!(header.e_type(LE), elf::ET_DYN | elf::ET_EXEC);
        if !header.is_little_endian() || header.e_machine(LE) != MACHINE || !loadable {
            return None;
        }
        let segments = header.program_headers(LE, bytes).ok()?;
        let dynamic = segments.iter().find_map(|it| it.dynamic(LE, bytes).ok()?);
        let mut file = Elf {
            bytes,
            header,
            segments,
            dynamic: dynamic.unwrap_or_default(),
            symbols: &[],
            strings: &[],
        };
        file.symbols = file.table(elf::DT_SYMTAB).unwrap_or_default();
        file.strings = file.table(elf::DT_STRTAB).unwrap_or_default();
        Some(file)
    }

    pub fn is_program(&self) -> bool {
        // Older linkers do not flag a position-independent program, but give only it DT_DEBUG.
        self.header.e_type(LE) == elf::ET_EXEC
            || (self.values(elf::DT_FLAGS_1)).any(|flags| flags & u64::from(elf::DF_1_PIE) != 0)
            || self.values(elf::DT_DEBUG).next().is_some()
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &'a ProgramHeader64<LE>> {
        self.segments.iter().filter(move |it| it.p_type(LE) == kind)
    }

    /// Where the first segment of this `PT_` type is.
    pub fn segment_address(&self, kind: u32) -> Option<u64> {
        self.segments(kind).next().map(|it| it.p_vaddr(LE))
    }

    /// The offsets from `address` to the end of its segment, if that has all these `PF_` flags.
    fn locate(&self, address: u64, flags: u32) -> Option<Range<usize>> {
        let (segment, within) = self.segments(elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(LE))?;
            (within < segment.p_filesz(LE)).then_some((segment, within))
        })?;
        let (start, size) = segment.file_range(LE);
        let end = usize::try_from(start.checked_add(size)?).ok()?;
        (segment.p_flags(LE) & flags == flags && end <= self.bytes.len())
            .then(|| (start + within) as usize..end)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn data(&self, address: u64) -> Option<&'a [u8]> {
        self.bytes.get(self.locate(address, 0)?)
    }

    /// As [`Elf::data`], in an executable segment.
    pub fn code(&self, address: u64) -> Option<&'a [u8]> {
        self.bytes.get(self.locate(address, elf::PF_X)?)
    }

    pub fn code_offset(&self, address: u64) -> Option<FileOffset> {
        Some(FileOffset(self.locate(address, elf::PF_X)?.start as u64))
    }

    /// The file offsets that the executable segments span.
    pub fn text(&self) -> Range<u64> {
        self.segments(elf::PT_LOAD)
            .filter(|segment| segment.p_flags(LE) & elf::PF_X != 0)
            .map(|segment| segment.file_range(LE))
            .map(|(start, size)| start..start.saturating_add(size))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default()
    }

    /// The address of the code at the start of these mapped offsets of the file. That may lie
    /// just before its segment, since mappings are whole pages.
    pub fn mapped_address(&self, mapped: Range<u64>) -> Option<u64> {
        let segment = self.segments(elf::PT_LOAD).find(|segment| {
            let (start, size) = segment.file_range(LE);
            let overlaps = start < mapped.end && mapped.start < start.saturating_add(size);
            overlaps && segment.p_flags(LE) & elf::PF_X != 0
        })?;
        let shift = segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE));
        Some(mapped.start.wrapping_add(shift))
    }

    /// The address and bytes of the section with this name.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let sections = self.header.sections(LE, self.bytes).ok()?;
        let (_, section) = sections.section_by_name(LE, name.as_bytes())?;
        Some((section.sh_addr(LE), section.data(LE, self.bytes).ok()?))
    }

    /// The symbol table of this `SHT_` type, which is empty if the file has none.
    pub fn symbols(&self, kind: u32) -> Option<SymbolTable<'a, FileHeader64<LE>>> {
        let sections = self.header.sections(LE, self.bytes).ok()?;
        sections.symbols(LE, self.bytes, kind).ok()
    }

    fn values(&self, tag: i64) -> impl Iterator<Item = u64> {
        (self.dynamic.iter())
            .take_while(|entry| entry.tag(LE) != elf::DT_NULL)
            .filter(move |entry| entry.tag(LE) == tag)
            .map(|entry| entry.val(LE))
    }

    fn table(&self, tag: i64) -> Option<&'a [u8]> {
        self.data(self.values(tag).next()?)
    }

    fn string(&self, offset: u64) -> Option<&'a [u8]> {
        let end = self.strings.len() as u64;
        self.strings.read_bytes_at_until(offset..end, 0).ok()
    }

    /// The strings of the dynamic entries with this `DT_` tag.
    pub fn strings(&self, tag: i64) -> impl Iterator<Item = &'a [u8]> {
        self.values(tag).filter_map(|offset| self.string(offset))
    }

    fn symbol(&self, index: u32) -> Option<(&'a [u8], &'a Sym64<LE>)> {
        let entry: &Sym64<LE> = nth(self.symbols, index.into())?;
        Some((self.string(entry.st_name.get(LE).into())?, entry))
    }

    /// Every version of `name` that the file exports.
    pub fn exports(&self, name: &str) -> Vec<Symbol> {
        let chain = match self.table(elf::DT_GNU_HASH) {
            Some(table) => gnu_chain(table, elf::gnu_hash(name.as_bytes())),
            None => (self.table(elf::DT_HASH))
                .and_then(|table| sysv_chain(table, elf::hash(name.as_bytes()))),
        };
        (chain.into_iter().flatten())
            .filter_map(|index| self.symbol(index))
            .filter(|(found, _)| *found == name.as_bytes())
            .filter_map(|(_, entry)| Symbol::defined_by(entry))
            .collect()
    }

    /// The slots that the loader fills by name, each with its address.
    pub fn bindings(&self) -> impl Iterator<Item = (u64, Binding<'a>)> {
        let tables = [
            (elf::DT_JMPREL, elf::DT_PLTRELSZ),
            (elf::DT_RELA, elf::DT_RELASZ),
        ];
        let relocations = tables.into_iter().filter_map(|(table, size)| {
            let count = self.values(size).next()? as usize / size_of::<Rela64<LE>>();
            self.table(table)?
                .read_slice_at::<Rela64<LE>>(0, count)
                .ok()
        });
        relocations
            .flatten()
            .filter(|it| SLOT_RELOCATIONS.contains(&it.r_type(LE, false)))
            .filter_map(|it| {
                let (name, entry) = self.symbol(it.r_sym(LE, false))?;
                let own = Symbol::defined_by(entry);
                Some((it.r_offset.get(LE), Binding { name, own }))
            })
    }
}

fn nth<T: Pod>(array: &[u8], index: u64) -> Option<&T> {
    array.read_at(index * size_of::<T>() as u64).ok()
}

fn word(array: &[u8], index: u64) -> Option<u32> {
    nth::<U32<LE>>(array, index).map(|word| word.get(LE))
}

/// The indices of the symbols with this hash. `object` can search the two kinds of table only by
/// way of section headers, and stops at a name's first version.
fn gnu_chain(table: &[u8], hash: u32) -> Option<Vec<u32>> {
    let header: &GnuHashHeader<LE> = nth(table, 0)?;
    let filter = header.bloom_count.get(LE) as usize * size_of::<U64<LE>>();
    let words = table.get(size_of_val(header) + filter..)?;
    let buckets = header.bucket_count.get(LE);
    let first = word(words, hash.checked_rem(buckets)?.into()).filter(|&index| index != 0)?;
    let mut indices = Vec::new();
    for index in (first..u32::MAX).take(LONGEST_CHAIN) {
        let position = index.checked_sub(header.symbol_base.get(LE))?;
        let value = word(words, u64::from(buckets) + u64::from(position))?;
        if value | 1 == hash | 1 {
            indices.push(index);
        }
        if value & 1 == 1 {
            break;
        }
    }
    Some(indices)
}

/// The indices of the symbols in this hash's bucket.
fn sysv_chain(table: &[u8], hash: u32) -> Option<Vec<u32>> {
    let buckets = word(table, 0)?;
    let first = word(table, 2 + u64::from(hash.checked_rem(buckets)?));
    let next = |&index: &u32| word(table, 2 + u64::from(buckets) + u64::from(index));
    let chain = std::iter::successors(first, next).take_while(|&index| index != 0);
    Some(chain.take(LONGEST_CHAIN).collect())
}
