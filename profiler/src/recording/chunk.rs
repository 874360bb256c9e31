//! The bytes around the messages: the start of the file, and the envelope of each chunk.

use std::io;

use prost::Message;

use super::wire;

const MAGIC: [u8; 8] = *b"\x89XPROF\r\n";
/// Raised only for a change that an older reader would misread.
pub const VERSION: u32 = 1;

/// Begins each chunk, so that the next one can be found after damage.
const SYNC: [u8; 4] = *b"\xc7xpc";
/// The most that a chunk's message may take, packed or not.
pub const MAX_BYTES: usize = 1 << 20;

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
