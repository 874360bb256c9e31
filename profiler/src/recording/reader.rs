//! Reads a recording a chunk at a time, trusting nothing in it.

use std::io::Read;

use super::chunk::Scanner;
use super::decode::{self, Decoder};
use super::{ReadError, wire};
use crate::model::{Header, Record};

/// What was wrong with a file. Known once all of its records have been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The chunk that ends the recording is not there.
    pub cut: bool,
    /// Chunks that are damaged or absent, and were followed by a whole one.
    pub missing_chunks: u64,
    /// Bytes that belong to no whole chunk of this recording.
    pub skipped_bytes: u64,
    /// Frames, stacks, threads or processes were used whose definition is not there.
    pub lost_names: bool,
}

/// Keeps memory in proportion to the size of the file, however well that compresses.
pub(super) struct Budget {
    spent: u64,
    allowed: u64,
}

impl Budget {
    const AT_START: u64 = 256 << 20;
    /// Far above what real recordings need.
    const PER_FILE_BYTE: u64 = 1000;
    /// About what an entry of a table takes, less its text.
    const PER_ENTRY: u64 = 200;

    /// Accounts for one more entry that is kept, with `text` bytes of text.
    pub fn spend(&mut self, text: usize) -> Result<(), ReadError> {
        self.spent += Self::PER_ENTRY + text as u64;
        if self.spent > self.allowed {
            return Err(ReadError::Implausible);
        }
        Ok(())
    }
}

/// Gives the records of every whole chunk of a file.
///
/// They keep the model's promise even if the file does not: every id is defined before it is
/// used, if need be as a `[lost]` frame or an `[unknown]` thread or process.
pub struct Reader<R> {
    scanner: Scanner<R>,
    decoder: Decoder,
    budget: Budget,
    header: Option<Header>,
    /// The recording and the sequence number of the last chunk that was taken.
    last: Option<(u32, u64)>,
    /// Where that chunk ends.
    taken_up_to: u64,
    damage: Damage,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, ReadError> {
        let scanner = Scanner::new(input)?;
        let mut reader = Reader {
            taken_up_to: scanner.position(),
            scanner,
            decoder: Decoder::default(),
            budget: Budget {
                spent: 0,
                allowed: 0,
            },
            header: None,
            last: None,
            damage: Damage {
                cut: true,
                ..Damage::default()
            },
        };
        if !reader.read_chunk()? {
            return Err(ReadError::NoWholeChunk);
        }
        Ok(reader)
    }

    /// `None` if the first chunk is damaged.
    pub fn header(&self) -> Option<&Header> {
        self.header.as_ref()
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, ReadError> {
        while self.decoder.records.is_empty() && self.read_chunk()? {}
        Ok(self.decoder.records.pop_front())
    }

    /// Tells the reader that its caller keeps one more entry of its own, with `text` bytes of
    /// text. Fails once there are more than a real recording of this size could give.
    pub fn account(&mut self, text: usize) -> Result<(), ReadError> {
        self.budget.spend(text)
    }

    pub fn damage(&self) -> Damage {
        Damage {
            lost_names: self.decoder.any_lost(),
            ..self.damage
        }
    }

    fn read_chunk(&mut self) -> Result<bool, ReadError> {
        while let Some((start, mut chunk)) = self.scanner.next_chunk()? {
            let Some(missing) = self.chunks_missing_before(&chunk) else {
                continue;
            };
            self.damage.missing_chunks += missing;
            self.damage.skipped_bytes += start - self.taken_up_to;
            self.damage.cut &= chunk.end.is_none();
            self.taken_up_to = self.scanner.position();
            if self.last.is_none() {
                self.header = chunk.header.take().map(decode::header);
            }
            self.last = Some((chunk.recording, chunk.sequence));
            self.budget.allowed = Budget::AT_START + Budget::PER_FILE_BYTE * self.taken_up_to;
            self.decoder.chunk(chunk, &mut self.budget)?;
            return Ok(true);
        }
        self.damage.skipped_bytes += self.scanner.position() - self.taken_up_to;
        self.taken_up_to = self.scanner.position();
        Ok(false)
    }

    /// `None` for a chunk that is repeated or another recording's.
    fn chunks_missing_before(&self, chunk: &wire::Chunk) -> Option<u64> {
        match self.last {
            None => Some(chunk.sequence),
            Some((recording, _)) if recording != chunk.recording => None,
            Some((_, sequence)) => chunk.sequence.checked_sub(sequence)?.checked_sub(1),
        }
    }
}
