//! Exec and attach over WebSocket. The first byte of a message is its channel, and under base64 that is a digit.

use std::io::Cursor;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use spokegate_types::recording::{Channel, Encoding};
use tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

use super::output::{Insertion, Notice, Sink, Undecodable, server_channel};

const CHANNELS: [Channel; 5] = [Channel::Stdin, Channel::Stdout, Channel::Stderr, Channel::Error, Channel::Resize];
/// In version 5, a message on this channel closes the one that it names.
const CLOSE_CHANNEL: u8 = 255;
/// As lenient as Go's.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub struct WebSocket {
    client: Direction,
    server: Direction,
    notice: Option<Notice>,
}

struct Direction {
    encoding: Encoding,
    is_client: bool,
    /// The bytes of the next frame's header so far.
    head: Vec<u8>,
    payload: Option<Payload>,
    /// `None` until the message's first byte.
    channel: Option<u8>,
    /// Fewer than four characters, which have yet to be decoded.
    base64: Vec<u8>,
    has_continued: bool,
}

struct Payload {
    left: u64,
    /// Rotated, so that its first byte is for the next one.
    mask: Option<[u8; 4]>,
    is_data: bool,
}

impl WebSocket {
    pub fn new(encoding: Encoding, notice: Option<Notice>) -> Self {
        let direction = |is_client| Direction {
            encoding,
            is_client,
            head: Vec::new(),
            payload: None,
            channel: None,
            base64: Vec::new(),
            has_continued: false,
        };
        Self { client: direction(true), server: direction(false), notice }
    }

    pub fn has_fragmented_input(&self) -> bool {
        self.client.has_continued
    }

    pub fn client(&mut self, input: &[u8], sink: Sink) -> Result<(), Undecodable> {
        self.client.decode(input, sink)
    }

    pub fn server(&mut self, input: &[u8], sink: Sink) -> Result<Option<Insertion>, Undecodable> {
        self.server.decode(input, sink)?;
        Ok(self.notice.take().map(|notice| Insertion { at: 0, frame: frame(self.server.encoding, &notice) }))
    }
}

fn frame(encoding: Encoding, Notice { channel, line }: &Notice) -> Vec<u8> {
    let (kind, payload) = match encoding {
        Encoding::Binary => (Data::Binary, [&[*channel as u8], line.as_bytes()].concat()),
        Encoding::Base64 => (Data::Text, format!("{}{}", *channel as u8, BASE64.encode(line)).into()),
    };
    let mut frame = Vec::new();
    // Writing to a `Vec` cannot fail.
    let _ =
        FrameHeader { opcode: OpCode::Data(kind), ..FrameHeader::default() }.format(payload.len() as u64, &mut frame);
    [frame, payload].concat()
}

impl Direction {
    fn decode(&mut self, mut input: &[u8], sink: Sink) -> Result<(), Undecodable> {
        while let Some((&byte, after)) = input.split_first() {
            let Some(mut payload) = self.payload.take() else {
                self.head.push(byte);
                input = after;
                self.parse_head()?;
                continue;
            };
            let (bytes, rest) = input.split_at(payload.left.min(input.len() as u64) as usize);
            match &mut payload.mask {
                _ if !payload.is_data => {}
                Some(mask) => {
                    let unmasked: Vec<u8> =
                        bytes.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key).collect();
                    mask.rotate_left(bytes.len() % 4);
                    self.on_data(&unmasked, sink)?;
                }
                None => self.on_data(bytes, sink)?,
            }
            payload.left -= bytes.len() as u64;
            (self.payload, input) = ((payload.left > 0).then_some(payload), rest);
        }
        Ok(())
    }

    fn parse_head(&mut self) -> Result<(), Undecodable> {
        let parsed = FrameHeader::parse(&mut Cursor::new(&self.head));
        let Some((header, length)) = parsed.map_err(|_| Undecodable("a frame has an unknown opcode"))? else {
            return Ok(());
        };
        self.head.clear();
        // The API server ignores the highest bit of a length, and so would find other frames than we do.
        if header.rsv1 || header.rsv2 || header.rsv3 || length >> 63 != 0 {
            return Err(Undecodable("a frame has a reserved bit set"));
        }
        let OpCode::Data(kind) = header.opcode else {
            self.payload = (length > 0).then_some(Payload { left: length, mask: None, is_data: false });
            return Ok(());
        };
        // The API server takes each fragment for a message, against RFC 6455. So a client's fragment continues only a
        // message of standard input, and is recorded if either reading makes it input.
        let may_continue = !self.is_client || (self.encoding == Encoding::Binary && self.channel == Some(0));
        if kind != Data::Continue || !may_continue {
            self.channel = None;
            self.base64.clear();
        } else {
            self.has_continued |= length > 0;
        }
        self.payload = (length > 0).then_some(Payload { left: length, mask: header.mask, is_data: true });
        Ok(())
    }

    fn on_data(&mut self, bytes: &[u8], sink: Sink) -> Result<(), Undecodable> {
        let (number, bytes) = match (self.channel, bytes) {
            (Some(number), _) => (number, bytes),
            (None, [digit, rest @ ..]) if self.encoding == Encoding::Base64 => (digit.wrapping_sub(b'0'), rest),
            (None, [number, rest @ ..]) => (*number, rest),
            (None, []) => return Ok(()),
        };
        self.channel = Some(number);
        let channel = match (CHANNELS.get(usize::from(number)).copied(), self.is_client) {
            (Some(channel @ (Channel::Stdin | Channel::Resize)), true) => channel,
            (channel, false) if number != CLOSE_CHANNEL => server_channel(channel),
            _ => return Ok(()),
        };
        match self.encoding {
            Encoding::Binary => sink(channel, bytes),
            Encoding::Base64 => sink(channel, &self.decode_base64(bytes)?),
        }
        Ok(())
    }

    /// One group at a time, so that the result does not depend on where the text is split.
    fn decode_base64(&mut self, text: &[u8]) -> Result<Vec<u8>, Undecodable> {
        let mut decoded = Vec::with_capacity(text.len());
        for &character in text.iter().filter(|character| !matches!(character, b'\r' | b'\n')) {
            self.base64.push(character);
            if self.base64.len() == 4 {
                BASE64.decode_vec(&self.base64, &mut decoded).map_err(|_| Undecodable("a message is not base64"))?;
                self.base64.clear();
            }
        }
        Ok(decoded)
    }
}
