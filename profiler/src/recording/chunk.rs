//! The bytes around the messages: the start of the file, and the envelope of each chunk.

use std::io::{self, Read};

use prost::Message;

use super::{ReadError, wire};

const MAGIC: [u8; 8] = *b"\x89XPROF\r\n";
/// Raised only for a change that an older reader would misread.
pub const VERSION: u32 = 1;

/// Begins each chunk, so that the next one can be found after damage.
const SYNC: [u8; 4] = *b"\xc7xpc";
/// The most that a chunk's message may take, packed or not.
pub const MAX_BYTES: usize = 1 << 20;

const PREAMBLE_BYTES: usize = 12;
const ENVELOPE_BYTES: usize = 12;
const READ_BYTES: usize = 64 << 10;
const ZSTD_LEVEL: i32 = 3;

/// The first bytes of a recording.
pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Appends `chunk`, compressed and in its envelope, to `out`.
pub fn pack(chunk: &wire::Chunk, out: &mut Vec<u8>) -> io::Result<()> {
    let payload = zstd::bulk::compress(&chunk.encode_to_vec(), ZSTD_LEVEL)?;
    wrap(&payload, out);
    Ok(())
}

/// Appends `payload` in its envelope to `out`.
pub fn wrap(payload: &[u8], out: &mut Vec<u8>) {
    out.extend(SYNC);
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(crc32fast::hash(payload).to_le_bytes());
    out.extend(payload);
}

/// Whether `input` begins as a recording of any version does.
pub fn is_recording(mut input: impl Read) -> bool {
    let mut start = [0; MAGIC.len()];
    input.read_exact(&mut start).is_ok() && start == MAGIC
}

/// Finds the whole chunks of a file, and passes over everything else.
pub struct Scanner<R> {
    input: R,
    /// `buffer[at..]` has been read but not consumed.
    buffer: Vec<u8>,
    at: usize,
    at_end: bool,
    consumed: u64,
    decompressor: zstd::bulk::Decompressor<'static>,
    message: Vec<u8>,
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut scanner = Scanner {
            input,
            buffer: Vec::new(),
            at: 0,
            at_end: false,
            consumed: 0,
            decompressor: zstd::bulk::Decompressor::new()?,
            message: Vec::with_capacity(MAX_BYTES),
        };
        let start = scanner.peek(PREAMBLE_BYTES)?;
        if start.is_empty() {
            return Err(ReadError::Empty);
        }
        if !start.iter().zip(MAGIC).all(|(byte, magic)| *byte == magic) {
            return Err(ReadError::NotARecording);
        }
        match word(start, MAGIC.len()) {
            Some(VERSION) => scanner.consume(PREAMBLE_BYTES),
            Some(version) => return Err(ReadError::Version(version)),
            None => return Err(ReadError::NoWholeChunk),
        }
        Ok(scanner)
    }

    /// How far into the file the scanner has come.
    pub fn position(&self) -> u64 {
        self.consumed
    }

    /// The next whole chunk, and the position at which it begins.
    pub fn next_chunk(&mut self) -> io::Result<Option<(u64, wire::Chunk)>> {
        while !self.peek(1)?.is_empty() {
            let position = self.consumed;
            if let Some(chunk) = self.chunk_here()? {
                return Ok(Some((position, chunk)));
            }
            if self.consumed == position {
                let rest = &self.buffer[self.at + 1..];
                self.consume(1 + memchr::memchr(SYNC[0], rest).unwrap_or(rest.len()));
            }
        }
        Ok(None)
    }

    /// Consumes a chunk whose checksum is right, even if it then cannot be decoded.
    fn chunk_here(&mut self) -> io::Result<Option<wire::Chunk>> {
        let envelope = self.peek(ENVELOPE_BYTES)?;
        let (Some(length), Some(checksum)) = (word(envelope, 4), word(envelope, 8)) else {
            return Ok(None);
        };
        if !envelope.starts_with(&SYNC) || length as usize > MAX_BYTES {
            return Ok(None);
        }
        let size = ENVELOPE_BYTES + length as usize;
        if self.peek(size)?.len() < size {
            return Ok(None);
        }
        let payload = &self.buffer[self.at + ENVELOPE_BYTES..self.at + size];
        if crc32fast::hash(payload) != checksum {
            return Ok(None);
        }
        // This fails rather than outgrow the capacity of `message`.
        let unpacked = self
            .decompressor
            .decompress_to_buffer(payload, &mut self.message);
        self.consume(size);
        Ok(unpacked
            .ok()
            .and_then(|_| wire::Chunk::decode(&self.message[..]).ok()))
    }

    /// The next `size` bytes, or fewer at the end of the file.
    fn peek(&mut self, size: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.at < size && !self.at_end {
            self.buffer.drain(..self.at);
            self.at = 0;
            let wanted = size.max(READ_BYTES);
            let mut input = self.input.by_ref().take(wanted as u64);
            self.at_end = input.read_to_end(&mut self.buffer)? < wanted;
        }
        let rest = &self.buffer[self.at..];
        Ok(&rest[..size.min(rest.len())])
    }

    fn consume(&mut self, size: usize) {
        self.at += size;
        self.consumed += size as u64;
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
