//! Code objects: telling them apart, and finding their text.

use bytemuck::{Pod, Zeroable};

use super::{ABSENT, Layout, Memory, Object};
use crate::{PAGE_SIZE, mix, opaque};

/// The code object that was read last.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CodeObject {
    address: u64,
    fields: Object,
    spare: Object,
}

/// Two keys for a code object. Neither is that of an earlier object at the same address.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// From its fields alone.
    pub shallow: u64,
    /// Also from its text, where the fields are not enough and the text could be read.
    pub key: u64,
}

/// Where the characters of a `str`, or the bytes of a `bytes`, lie.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    pub address: u64,
    /// In bytes.
    pub length: u64,
    /// Bytes per character: 1, 2 or 4.
    pub width: u32,
}

impl CodeObject {
    /// How much of each text goes into a key, besides its length and hash.
    const TEXT_IN_KEY: u64 = 64;
    /// The most that a string's or a bytes object's header takes, in a version without
    /// `code_version`, and the least that either has been allocated.
    const TEXT_HEADER: u64 = 48;
    /// Where their length is. A reference count and a type come before it.
    const FIRST_IN_KEY: u64 = 16;

    #[inline(always)]
    pub fn load(&mut self, memory: &mut impl Memory, layout: &Layout, address: u64) -> bool {
        let loaded = self.fields.load(memory, address, layout.code_size);
        self.address = if loaded { address } else { 0 };
        loaded
    }

    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline(always)]
    pub(super) fn word(&self, offset: u32) -> u64 {
        self.fields.word(offset)
    }

    #[inline(always)]
    pub fn first_line(&self, layout: &Layout) -> i32 {
        self.fields.int(layout.code_first_line) as i32
    }

    /// The keys of this object in the address space `image`.
    #[inline(always)]
    pub fn identify(&mut self, memory: &mut impl Memory, layout: &Layout, image: u64) -> Identity {
        let name = self.word(layout.code_name);
        let file = self.word(layout.code_file);
        let lines = self.word(layout.code_lines);
        let mut shallow = mix(mix(image, self.address), self.first_line(layout) as u64);
        shallow = mix(mix(mix(shallow, name), file), lines);
        if layout.code_version != ABSENT {
            let key = mix(shallow, self.fields.int(layout.code_version).into());
            return Identity { shallow: key, key };
        }
        // The allocator hands a new function the addresses of a dead one, strings included.
        let mut key = shallow;
        let read = self.mix_text(memory, layout, name, layout.string_ascii_data, &mut key)
            && self.mix_text(memory, layout, file, layout.string_ascii_data, &mut key)
            && self.mix_text(memory, layout, lines, layout.bytes_data, &mut key);
        Identity {
            shallow,
            key: if read { key } else { shallow },
        }
    }

    /// Both `str` and `bytes` have their length at the same offset.
    #[inline(always)]
    fn mix_text(
        &mut self,
        memory: &mut impl Memory,
        layout: &Layout,
        object: u64,
        data: u32,
        key: &mut u64,
    ) -> bool {
        // One read, which must not run off the page, since the object may be shorter.
        let on_page = PAGE_SIZE as u64 - object % PAGE_SIZE as u64;
        let size = on_page.clamp(Self::TEXT_HEADER, Self::TEXT_HEADER + Self::TEXT_IN_KEY);
        if !self.spare.load(memory, object, size as u32) {
            return false;
        }
        let length = self.spare.word(layout.string_length);
        let end = length.saturating_add(data.into()).min(size);
        // What follows the text is some other object's, and changes.
        let last = self.spare.word(end as u32) & !(u64::MAX << (end % 8 * 8));
        *key = mix(*key, last);
        // Unrolled, this loop would take most of the 512 bytes of stack that eBPF has.
        let mut at = Self::FIRST_IN_KEY;
        while at < opaque(Self::TEXT_HEADER + Self::TEXT_IN_KEY) && at + 8 <= opaque(end) {
            *key = mix(*key, self.spare.word(at as u32));
            at += 8;
        }
        true
    }

    #[inline(always)]
    pub fn name(&mut self, memory: &mut impl Memory, layout: &Layout) -> Option<Text> {
        self.string(memory, layout, self.word(layout.code_name))
    }

    #[inline(always)]
    pub fn file(&mut self, memory: &mut impl Memory, layout: &Layout) -> Option<Text> {
        self.string(memory, layout, self.word(layout.code_file))
    }

    #[inline(always)]
    pub fn lines(&mut self, memory: &mut impl Memory, layout: &Layout) -> Option<Text> {
        let object = self.word(layout.code_lines);
        self.spare
            .load(memory, object, layout.bytes_data)
            .then(|| Text {
                address: object.wrapping_add(layout.bytes_data.into()),
                length: self.spare.word(layout.bytes_length),
                width: 1,
            })
    }

    #[inline(always)]
    fn string(&mut self, memory: &mut impl Memory, layout: &Layout, object: u64) -> Option<Text> {
        if !self.spare.load(memory, object, layout.string_ascii_data) {
            return None;
        }
        let state = self.spare.int(layout.string_state) >> (layout.string_kind_bit % 32);
        let (width, compact, ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let address = match (compact, ascii) {
            (true, true) => object.wrapping_add(layout.string_ascii_data.into()),
            (true, false) => object.wrapping_add(layout.string_other_data.into()),
            (false, _) => memory.pointer(object, layout.string_other_data),
        };
        let characters = self.spare.word(layout.string_length);
        Some(Text {
            address,
            length: characters.wrapping_mul(width.into()),
            width,
        })
    }
}
