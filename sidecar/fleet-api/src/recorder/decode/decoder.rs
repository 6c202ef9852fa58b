//! Picks the decoder for what client and server have agreed on.

use http::{HeaderMap, HeaderValue, header};
use spokegate_types::recording::Encoding;

use super::{
    output::{Insertion, Notice, Sink, Undecodable},
    spdy::Spdy,
    websocket::WebSocket,
};

pub enum Decoder {
    WebSocket(WebSocket),
    Spdy(Spdy),
}

impl Decoder {
    /// `response` has the headers of the 101.
    pub fn negotiated(response: &HeaderMap, notice: Option<Notice>) -> Result<Self, Undecodable> {
        let value = |name: &str| response.get(name).map_or(&[][..], HeaderValue::as_bytes);
        let encoding = |name| Encoding::of(value(name)).ok_or(Undecodable("its subprotocol is unknown"));
        match &value(header::UPGRADE.as_str()).to_ascii_lowercase()[..] {
            b"websocket" if !value("sec-websocket-extensions").is_empty() => {
                Err(Undecodable("it uses a WebSocket extension"))
            }
            b"websocket" => Ok(Self::WebSocket(WebSocket::new(encoding("sec-websocket-protocol")?, notice))),
            b"spdy/3.1" => encoding("x-stream-protocol-version").map(|_| Self::Spdy(Spdy::new(notice))),
            _ => Err(Undecodable("it is neither WebSocket nor SPDY/3.1")),
        }
    }

    /// Whether some of what was taken for input may not have been.
    pub fn has_ambiguous_input(&self) -> bool {
        matches!(self, Self::WebSocket(decoder) if decoder.has_fragmented_input())
    }

    /// After an error in either direction, the decoder is of no further use.
    pub fn client(&mut self, input: &[u8], sink: Sink) -> Result<(), Undecodable> {
        match self {
            Self::WebSocket(decoder) => decoder.client(input, sink),
            Self::Spdy(decoder) => decoder.client(input, sink),
        }
    }

    pub fn server(&mut self, input: &[u8], sink: Sink) -> Result<Option<Insertion>, Undecodable> {
        match self {
            Self::WebSocket(decoder) => decoder.server(input, sink),
            Self::Spdy(decoder) => decoder.server(input, sink),
        }
    }
}
