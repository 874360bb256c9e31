//! Finds the unwind data for an address.

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, ParsedEhFrameHdr, UnwindSection,
};

use super::elf::Elf;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A file's `.eh_frame`.
pub struct UnwindData<'a> {
    pub frames: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    frames_address: u64,
    index: Index<'a>,
}

enum Index<'a> {
    InFile(ParsedEhFrameHdr<Bytes<'a>>),
    /// The first address and the offset of each entry, in order. Static programs have no index.
    Built(Vec<(u64, usize)>),
}

impl<'a> UnwindData<'a> {
    pub fn find(file: &Elf<'a>) -> Option<UnwindData<'a>> {
        Self::indexed(file).or_else(|| Self::unindexed(file))
    }

    fn indexed(file: &Elf<'a>) -> Option<UnwindData<'a>> {
        let address = file.segment_address(object::elf::PT_GNU_EH_FRAME)?;
        let bytes = file.data(address)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let index = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
        index.table()?;
        let frames_address = index.eh_frame_ptr().direct().ok()?;
        Some(UnwindData {
            frames: EhFrame::new(file.data(frames_address)?, LittleEndian),
            bases: bases.set_eh_frame(frames_address),
            frames_address,
            index: Index::InFile(index),
        })
    }

    fn unindexed(file: &Elf<'a>) -> Option<UnwindData<'a>> {
        let (frames_address, bytes) = file.section(".eh_frame")?;
        let frames = EhFrame::new(bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(frames_address);
        let mut index = Vec::new();
        let mut entries = frames.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        Some(UnwindData {
            frames,
            bases,
            frames_address,
            index: Index::Built(index),
        })
    }

    /// The entry that covers `address`.
    pub fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let offset = match &self.index {
            Index::InFile(index) => {
                let entry = index.table()?.lookup(address, &self.bases).ok()?;
                entry.direct().ok()?.checked_sub(self.frames_address)? as usize
            }
            Index::Built(index) => {
                let before = index.partition_point(|&(start, _)| start <= address);
                index[..before].last()?.1
            }
        };
        (self.frames)
            .fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()
            .filter(|entry| entry.contains(address))
    }
}
