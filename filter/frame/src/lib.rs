//! A frame is a length of four bytes, big-endian, and that many bytes. An empty frame ends its direction.

/// Appends the frames for `data` to `out`, and then the last frame if `end` is set.
pub fn encode(data: &[u8], end: bool, out: &mut Vec<u8>) {
    for chunk in data.chunks(u32::MAX as usize).chain(end.then_some(&[][..])) {
        out.extend((chunk.len() as u32).to_be_bytes());
        out.extend(chunk);
    }
}

/// A streaming decoder: it buffers nothing, whatever length a frame claims.
#[derive(Clone, Copy, Default)]
pub struct Decoder {
    /// The bytes of the next length that have been read, from 0 to 3.
    length_bytes: u8,
    length: u32,
    /// What is still to come of the current frame.
    remaining: usize,
    has_ended: bool,
}

impl Decoder {
    /// The data in `input`. Whatever follows the last frame is dropped.
    pub fn decode(&mut self, mut input: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(input.len());
        while !self.has_ended {
            let (data, rest) = input.split_at(self.remaining.min(input.len()));
            out.extend(data);
            self.remaining -= data.len();
            let Some((&byte, rest)) = rest.split_first() else { break };
            input = rest;
            self.length = (self.length << 8) | u32::from(byte);
            self.length_bytes = (self.length_bytes + 1) % 4;
            if self.length_bytes == 0 {
                self.remaining = self.length as usize;
                self.has_ended = self.length == 0;
            }
        }
        out
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}
