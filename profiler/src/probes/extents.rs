//! Where functions begin and end, by their symbols and by `.eh_frame`.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, ParsedEhFrameHdr};
use gimli::{EhFrameOffset, UnwindSection};

use super::elf::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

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
        self.unwind.as_ref()?.around(address)
    }
}

struct UnwindData<'a> {
    index: ParsedEhFrameHdr<Bytes<'a>>,
    frames: EhFrame<Bytes<'a>>,
    frames_address: u64,
    bases: BaseAddresses,
}

impl<'a> UnwindData<'a> {
    fn find(file: &Elf<'a>) -> Option<UnwindData<'a>> {
        let address = file.segment_address(object::elf::PT_GNU_EH_FRAME)?;
        let bytes = file.data(address)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let index = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
        let frames_address = index.eh_frame_ptr().direct().ok()?;
        Some(UnwindData {
            index,
            frames: EhFrame::new(file.data(frames_address)?, LittleEndian),
            frames_address,
            bases: bases.set_eh_frame(frames_address),
        })
    }

    fn around(&self, address: u64) -> Option<Range<u64>> {
        let entry = self.index.table()?.lookup(address, &self.bases).ok()?;
        let offset = entry.direct().ok()?.checked_sub(self.frames_address)?;
        let offset = EhFrameOffset(offset as usize);
        let entry = (self.frames)
            .fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset)
            .ok()?;
        Some(entry.initial_address()..entry.end_address()).filter(|it| it.contains(&address))
    }
}
