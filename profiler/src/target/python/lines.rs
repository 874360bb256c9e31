//! From a position in bytecode to a line, in the three formats of line table.

#[derive(Debug)]
pub struct Lines {
    minor: u8,
    first_line: i32,
    table: Box<[u8]>,
}

impl Lines {
    pub fn new(minor: u8, first_line: i32, table: Box<[u8]>) -> Lines {
        Lines {
            minor,
            first_line,
            table,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// The line of the instruction at `position`, in bytes. One that the compiler added, such as
    /// the jump at the end of a loop, has none of its own and gets that of the one before it.
    pub fn line_at(&self, position: i64) -> Option<u32> {
        let advance = match self.minor {
            _ if position < 0 => 0,
            ..=9 => self.lnotab(position),
            10 => self.ranges(position)?,
            _ => self.locations(position)?,
        };
        // A module's first instruction is on line 0.
        u32::try_from((i64::from(self.first_line) + advance).max(1)).ok()
    }

    /// Pairs of steps, in the bytecode and in lines, from one line's start to the next.
    fn lnotab(&self, position: i64) -> i64 {
        let (mut start, mut advance) = (0, 0);
        for &[bytes, lines] in self.table.as_chunks().0 {
            start += i64::from(bytes);
            if start > position {
                break;
            }
            advance += i64::from(lines as i8);
        }
        advance
    }

    /// Pairs of a range's length and its step in lines.
    fn ranges(&self, position: i64) -> Option<i64> {
        const NO_LINE: i8 = -128;
        let (mut end, mut advance) = (0, 0);
        for &[bytes, lines] in self.table.as_chunks().0 {
            if lines as i8 != NO_LINE {
                advance += i64::from(lines as i8);
            }
            end += i64::from(bytes);
            if end > position {
                return Some(advance);
            }
        }
        None
    }

    /// Entries of varying length. Only their first byte has its top bit set, and it holds the
    /// entry's form and how many two-byte units it covers.
    fn locations(&self, position: i64) -> Option<i64> {
        let (mut end, mut advance) = (0, 0);
        for entry in self.table.chunk_by(|_, next| next & 0x80 == 0) {
            advance += match entry[0] >> 3 & 0xf {
                one_line @ 10..=12 => i64::from(one_line - 10),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            };
            end += 2 * (i64::from(entry[0] & 7) + 1);
            if end > position {
                return Some(advance);
            }
        }
        None
    }
}

/// Six bits a byte, low ones first, with bit 6 set if more follow. The lowest is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 0x3f) << (6 * index);
        if byte & 0x40 == 0 {
            break;
        }
    }
    if value & 1 == 1 {
        -(value >> 1)
    } else {
        value >> 1
    }
}
