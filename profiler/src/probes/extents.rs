//! Where functions begin and end, by their symbols and by `.eh_frame`.

use std::ops::Range;

use crate::target::eh_frame::UnwindData;
use crate::target::elf::Elf;

pub struct Extents<'a> {
    /// Ordered by their start.
    symbols: Vec<Range<u64>>,
    unwind: Option<UnwindData<'a>>,
}

impl<'a> Extents<'a> {
    pub fn new(file: &Elf<'a>, mut symbols: Vec<Range<u64>>) -> Extents<'a> {
        symbols.retain(|extent| !extent.is_empty());
        symbols.sort_by_key(|extent| (extent.start, extent.end));
        let unwind = UnwindData::find(file);
        Extents { symbols, unwind }
    }

    /// The function, or the cold part of one, that holds `address`. Where both sources know it,
    /// this is what they agree on.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let before = self.symbols.partition_point(|it| it.start <= address);
        let symbol = (self.symbols[..before].last()).filter(|it| it.contains(&address));
        (symbol.cloned().into_iter())
            .chain(self.described(address))
            .reduce(|a, b| a.start.max(b.start)..a.end.min(b.end))
    }

    /// The range of the unwind data that cover `address`.
    pub fn described(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.unwind.as_ref()?.entry(address)?;
        Some(entry.initial_address()..entry.end_address())
    }
}
