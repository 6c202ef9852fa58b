//! The format between the Envoys: raw deflate (RFC 1951) that is flushed after each chunk and has no final block.

use std::fmt;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

/// The most that the hub inflates a body by. Envoy hands a filter at most 256 KiB at once, so a stream whose reader has
/// stalled holds about as much as an uncompressed one. Kubernetes objects shrink by 10 to 20.
pub const MAX_RATIO: usize = 32;
/// The agent pads each block of this size that would pass [`MAX_RATIO`], so the hub never cuts its answers.
const BLOCK_BYTES: usize = 64 << 10;
/// What any part of a body may inflate to beyond the ratio: it may begin and end within a block.
pub const BURST_BYTES: usize = 2 * BLOCK_BYTES;
/// How far back deflate can refer.
const WINDOW_BYTES: usize = 32 << 10;
const EMPTY_STORED_BLOCK: [u8; 5] = [0, 0, 0, 0xff, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Ratio,
    Length,
    Malformed,
    Deflate,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio => write!(f, "it inflates to more than {MAX_RATIO} times its size"),
            Self::Length => f.write_str("it does not have the length that the agent stated"),
            Self::Malformed => f.write_str("it is not in the agents' format"),
            Self::Deflate => f.write_str("deflate failed"),
        }
    }
}

/// Between chunks it holds only the window. A compressor takes ten times that, and a watch is idle for most of its life.
#[derive(Default)]
pub struct Deflater {
    window: Vec<u8>,
}

impl Deflater {
    /// The result inflates to all of `chunk`, so no event of a watch waits for the next.
    pub fn deflate(&mut self, chunk: &[u8]) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        if chunk.is_empty() {
            return Ok(output);
        }
        let mut compressor = Compress::new(Compression::default(), false);
        if !self.window.is_empty() {
            compressor.set_dictionary(&self.window).map_err(|_| Error::Deflate)?;
        }
        for block in chunk.chunks(BLOCK_BYTES) {
            let (start, taken) = (output.len(), compressor.total_in());
            // More than deflate's worst case, so one call takes the block and flushes it.
            output.reserve(block.len() + block.len() / 4 + 64);
            compressor.compress_vec(block, &mut output, FlushCompress::Sync).map_err(|_| Error::Deflate)?;
            if compressor.total_in() - taken != block.len() as u64 || output.len() == output.capacity() {
                return Err(Error::Deflate);
            }
            while (output.len() - start) * MAX_RATIO < block.len() {
                output.extend(EMPTY_STORED_BLOCK);
            }
        }
        let newer = last(chunk, WINDOW_BYTES);
        self.window = [last(&self.window, WINDOW_BYTES - newer.len()), newer].concat();
        Ok(output)
    }
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    bytes.get(bytes.len().saturating_sub(count)..).unwrap_or_default()
}

/// Its input comes from a managed cluster, which the hub does not trust.
pub struct Inflater {
    /// Made for the first chunk, since many watches never get one.
    decompressor: Option<Decompress>,
    /// A token bucket, so that data which inflates little earns no right to inflate more later.
    burst_left: usize,
}

impl Default for Inflater {
    fn default() -> Self {
        Self { decompressor: None, burst_left: BURST_BYTES }
    }
}

impl Inflater {
    pub fn inflate(&mut self, mut chunk: &[u8]) -> Result<Vec<u8>, Error> {
        let limit = chunk.len().saturating_mul(MAX_RATIO).saturating_add(self.burst_left);
        let decompressor = self.decompressor.get_or_insert_with(|| Decompress::new(false));
        let mut output = Vec::new();
        loop {
            output.reserve_exact(output.len().max(WINDOW_BYTES).min(limit + 1 - output.len()));
            let before = decompressor.total_in();
            let status = decompressor.decompress_vec(chunk, &mut output, FlushDecompress::Sync);
            chunk = chunk.get((decompressor.total_in() - before) as usize..).unwrap_or_default();
            match status {
                Err(_) | Ok(Status::StreamEnd) => return Err(Error::Malformed),
                Ok(_) if output.len() > limit => return Err(Error::Ratio),
                Ok(_) if output.len() == output.capacity() => {}
                Ok(_) if chunk.is_empty() => break,
                Ok(_) => return Err(Error::Malformed),
            }
        }
        self.burst_left = BURST_BYTES.min(limit - output.len());
        Ok(output)
    }
}
