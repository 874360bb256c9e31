//! Appends to a recording while the job runs.

use std::io::{self, Write};
use std::mem;

use prost::Message;

use super::encode::{self, Encoder};
use super::{chunk, wire};
use crate::model::{Header, Record};

/// A batch is split once it may take this much, which leaves room for the largest record.
const SPLIT_BYTES: usize = chunk::MAX_BYTES / 2;

/// Writes a recording. Whatever has been flushed can be read, however the writer ends.
pub struct Writer<W: Write> {
    out: W,
    recording: u32,
    sequence: u64,
    encoder: Encoder,
    batch: Vec<wire::Chunk>,
    bytes_written: u64,
}

impl<W: Write> Writer<W> {
    /// Writes the header at once, so that a full disk shows before the job starts.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let header = encode::header(header);
        let mut writer = Writer {
            out,
            recording: crc32fast::hash(&header.encode_to_vec()),
            sequence: 0,
            encoder: Encoder::default(),
            batch: vec![wire::Chunk {
                header: Some(header),
                ..Default::default()
            }],
            bytes_written: 0,
        };
        writer.write_batch(chunk::preamble())?;
        Ok(writer)
    }

    /// Keeps `record` for the next [`flush`](Self::flush).
    pub fn push(&mut self, record: &Record) {
        self.encoder.push(record);
        if self.encoder.size() >= SPLIT_BYTES {
            self.batch.push(self.encoder.take());
        }
    }

    /// Appends what was pushed, if anything, in one write.
    ///
    /// On an error those records are dropped. The writer may go on: a reader finds the later
    /// chunks, and warns of the hole.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.encoder.size() > 0 {
            self.batch.push(self.encoder.take());
        }
        if self.batch.is_empty() {
            return Ok(());
        }
        self.write_batch(Vec::new())
            .inspect_err(|_| self.encoder.forget_strings())
    }

    /// The bytes of all writes that succeeded.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    fn write_batch(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        for mut chunk in mem::take(&mut self.batch) {
            chunk.recording = self.recording;
            chunk.sequence = self.sequence;
            self.sequence += 1;
            chunk::pack(&chunk, &mut bytes)?;
        }
        self.out.write_all(&bytes)?;
        self.out.flush()?;
        self.bytes_written += bytes.len() as u64;
        Ok(())
    }
}
