//! Exec and attach over SPDY/3.1. The client opens a stream for each channel, and names it in the header `streamtype`.
//!
//! The API server reads some control frames by their type, whatever length they claim. So the client's frames must be
//! exactly as specified, or the two of us could find different frames in the same bytes.

use std::collections::BTreeMap;

use spokegate_types::recording::Channel;

use super::{
    output::{Insertion, Notice, Sink, Undecodable, server_channel},
    spdy_headers::HeaderBlocks,
};

const VERSION: u16 = 3;
const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const SETTINGS: u16 = 4;
const PING: u16 = 6;
const GOAWAY: u16 = 7;
const HEADERS: u16 = 8;
const WINDOW_UPDATE: u16 = 9;
const FLAG_FIN: u8 = 1;

const HEAD_BYTES: usize = 8;
/// kubectl's have about 50.
const MAX_CONTROL_BYTES: usize = 16 * 1024;
/// A session needs five.
const MAX_STREAMS: usize = 32;

pub struct Spdy {
    client: Frames,
    server: Frames,
    /// Of the client. The server's blocks are in a zlib stream of their own, and say nothing of interest.
    blocks: HeaderBlocks,
    streams: BTreeMap<u32, Channel>,
    notice: Option<Notice>,
}

#[derive(Default)]
struct Frames {
    /// The start of the next frame: its head, and the body of a control frame.
    start: Vec<u8>,
    /// The stream of the current data frame, and how many bytes it has yet to carry.
    data: Option<(u32, usize)>,
}

enum Piece<'a> {
    Data(u32, &'a [u8]),
    Control { kind: u16, flags: u8, body: Vec<u8> },
}

impl Frames {
    /// `None` once all of `input` is consumed.
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Piece<'a>>, Undecodable> {
        loop {
            if let Some((stream, left)) = self.data {
                let bytes = take(input, left);
                self.data = (bytes.len() < left).then_some((stream, left - bytes.len()));
                return Ok((!bytes.is_empty()).then_some(Piece::Data(stream, bytes)));
            }
            self.start.extend(take(input, HEAD_BYTES.saturating_sub(self.start.len())));
            let Some(&[a, b, c, d, flags, x, y, z]) = self.start.first_chunk() else { return Ok(None) };
            let length = u32::from_be_bytes([0, x, y, z]) as usize;
            if a & 0x80 == 0 {
                self.start.clear();
                self.data = (length > 0).then_some((u32::from_be_bytes([a, b, c, d]), length));
                continue;
            }
            if u16::from_be_bytes([a & 0x7f, b]) != VERSION || length > MAX_CONTROL_BYTES {
                return Err(Undecodable("a control frame is too long, or of another version"));
            }
            self.start.extend(take(input, HEAD_BYTES + length - self.start.len()));
            if self.start.len() < HEAD_BYTES + length {
                return Ok(None);
            }
            let body = std::mem::take(&mut self.start).split_off(HEAD_BYTES);
            return Ok(Some(Piece::Control { kind: u16::from_be_bytes([c, d]), flags, body }));
        }
    }
}

fn take<'a>(input: &mut &'a [u8], at_most: usize) -> &'a [u8] {
    input.split_off(..at_most.min(input.len())).unwrap_or_default()
}

fn first_word(body: &[u8]) -> Option<u32> {
    body.first_chunk().copied().map(u32::from_be_bytes)
}

impl Spdy {
    pub fn new(notice: Option<Notice>) -> Self {
        let (client, server) = Default::default();
        Self { client, server, blocks: HeaderBlocks::new(), streams: BTreeMap::new(), notice }
    }

    fn channel(&self, stream: u32) -> Option<Channel> {
        self.streams.get(&stream).copied()
    }

    pub fn client(&mut self, mut input: &[u8], sink: Sink) -> Result<(), Undecodable> {
        while let Some(piece) = self.client.next(&mut input)? {
            match piece {
                Piece::Control { kind, body, .. } => self.on_control(kind, &body)?,
                Piece::Data(stream, bytes) => match self.channel(stream) {
                    Some(channel @ (Channel::Stdin | Channel::Resize)) => sink(channel, bytes),
                    Some(_) => {}
                    None => return Err(Undecodable("the client sends data on a stream that it has not opened")),
                },
            }
        }
        Ok(())
    }

    fn on_control(&mut self, kind: u16, body: &[u8]) -> Result<(), Undecodable> {
        let word = first_word(body).unwrap_or_default();
        match (kind, body.len()) {
            (SYN_STREAM, 10..) => {
                let is_new = self.streams.last_key_value().is_none_or(|(last, _)| word > *last);
                if !is_new || word >> 31 != 0 || self.streams.len() >= MAX_STREAMS {
                    return Err(Undecodable("the client opens too many streams, or one out of order"));
                }
                let channel = self.blocks.channel(&body[10..])?;
                self.streams.insert(word, channel.ok_or(Undecodable("a stream is of no known type"))?);
                Ok(())
            }
            // It changes no stream's type, but later blocks depend on it.
            (HEADERS, 4..) => self.blocks.channel(&body[4..]).map(drop),
            (RST_STREAM | GOAWAY | WINDOW_UPDATE, 8) | (PING, 4) => Ok(()),
            (SETTINGS, length) if length as u64 == 4 + 8 * u64::from(word) => Ok(()),
            _ => Err(Undecodable("a control frame is of an unknown type, or has the wrong length")),
        }
    }

    /// The notice follows the frame by which the server accepts its stream.
    pub fn server(&mut self, all: &[u8], sink: Sink) -> Result<Option<Insertion>, Undecodable> {
        let (mut input, mut insertion) = (all, None);
        while let Some(piece) = self.server.next(&mut input)? {
            match piece {
                Piece::Data(stream, bytes) => sink(server_channel(self.channel(stream)), bytes),
                Piece::Control { kind: SYN_REPLY, flags, body } if flags & FLAG_FIN == 0 => {
                    let stream = first_word(&body).unwrap_or_default();
                    let channel = self.channel(stream);
                    if let Some(Notice { line, .. }) = self.notice.take_if(|notice| Some(notice.channel) == channel) {
                        let frame =
                            [&stream.to_be_bytes(), &(line.len() as u32).to_be_bytes(), line.as_bytes()].concat();
                        insertion = Some(Insertion { at: all.len() - input.len(), frame });
                    }
                }
                Piece::Control { .. } => {}
            }
        }
        Ok(insertion)
    }
}
