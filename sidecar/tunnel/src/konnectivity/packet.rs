//! The messages of the gRPC protocol, and one dialled connection as a pipe of them.

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::StreamExt;
use prost::{Enumeration, Message, Oneof};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;
use tonic::Streaming;

use crate::stream::Pipe;

/// Packets queued towards the other side. Beyond that, back-pressure applies.
pub(super) const QUEUE_CAPACITY: usize = 2;

pub(super) const METHOD: &str = "/ProxyService/Proxy";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Kind {
    DialRequest = 0,
    DialResponse = 1,
    CloseRequest = 2,
    CloseResponse = 3,
    Data = 4,
    CloseDial = 5,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Packet {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    #[prost(oneof = "Payload", tags = "2, 3, 4, 5, 6, 7")]
    pub payload: Option<Payload>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Payload {
    #[prost(message, tag = "2")]
    DialRequest(DialRequest),
    #[prost(message, tag = "3")]
    DialResponse(DialResponse),
    #[prost(message, tag = "4")]
    Data(Data),
    #[prost(message, tag = "5")]
    CloseRequest(CloseRequest),
    #[prost(message, tag = "6")]
    CloseResponse(CloseResponse),
    #[prost(message, tag = "7")]
    CloseDial(CloseDial),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DialRequest {
    #[prost(string, tag = "1")]
    pub protocol: String,
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(int64, tag = "3")]
    pub random: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DialResponse {
    #[prost(string, tag = "1")]
    pub error: String,
    #[prost(int64, tag = "2")]
    pub connect_id: i64,
    #[prost(int64, tag = "3")]
    pub random: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Data {
    #[prost(int64, tag = "1")]
    connect_id: i64,
    #[prost(string, tag = "2")]
    error: String,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CloseRequest {
    #[prost(int64, tag = "1")]
    connect_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CloseResponse {
    #[prost(string, tag = "1")]
    error: String,
    #[prost(int64, tag = "2")]
    connect_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CloseDial {
    #[prost(int64, tag = "1")]
    random: i64,
}

impl From<Payload> for Packet {
    fn from(payload: Payload) -> Self {
        let kind = match payload {
            Payload::DialRequest(_) => Kind::DialRequest,
            Payload::DialResponse(_) => Kind::DialResponse,
            Payload::Data(_) => Kind::Data,
            Payload::CloseRequest(_) => Kind::CloseRequest,
            Payload::CloseResponse(_) => Kind::CloseResponse,
            Payload::CloseDial(_) => Kind::CloseDial,
        };
        Self { kind: kind.into(), payload: Some(payload) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Client,
    Server,
}

/// The protocol has no half-close: the end of either direction ends both.
pub(super) struct PacketPipe {
    side: Side,
    connect_id: i64,
    incoming: Streaming<Packet>,
    outgoing: PollSender<Packet>,
    close_received: bool,
    close_sent: bool,
}

impl PacketPipe {
    pub fn new(side: Side, connect_id: i64, incoming: Streaming<Packet>, outgoing: mpsc::Sender<Packet>) -> Self {
        let outgoing = PollSender::new(outgoing);
        Self { side, connect_id, incoming, outgoing, close_received: false, close_sent: false }
    }

    fn poll_send_packet(&mut self, cx: &mut Context<'_>, payload: impl FnOnce() -> Payload) -> Poll<io::Result<()>> {
        let sent = ready!(self.outgoing.poll_reserve(cx)).and_then(|()| self.outgoing.send_item(payload().into()));
        Poll::Ready(sent.map_err(|_| io::ErrorKind::BrokenPipe.into()))
    }
}

impl Pipe for PacketPipe {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        while !self.close_received {
            let packet = ready!(self.incoming.poll_next_unpin(cx)).transpose().map_err(io::Error::other)?;
            match packet.map(|packet| packet.payload) {
                Some(Some(Payload::Data(Data { error, .. }))) if !error.is_empty() => {
                    return Poll::Ready(Err(io::Error::other(error)));
                }
                Some(Some(Payload::Data(Data { connect_id, data, .. }))) => {
                    if connect_id == self.connect_id && !data.is_empty() {
                        return Poll::Ready(Ok(Some(data)));
                    }
                }
                Some(Some(Payload::DialRequest(_))) => return Poll::Ready(Err(io::Error::other("a second dial"))),
                Some(Some(Payload::DialResponse(_)) | None) => {}
                Some(Some(Payload::CloseRequest(_) | Payload::CloseResponse(_) | Payload::CloseDial(_))) | None => {
                    self.close_received = true;
                }
            }
        }
        // The stock client's `Close` blocks until it receives the `CloseResponse`.
        if self.side == Side::Server {
            let _ = ready!(self.poll_finish(cx));
        }
        Poll::Ready(Ok(None))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, data: &mut Bytes) -> Poll<io::Result<()>> {
        if self.close_sent {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let connect_id = self.connect_id;
        let payload = || Payload::Data(Data { connect_id, error: String::new(), data: std::mem::take(data) });
        self.poll_send_packet(cx, payload)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.close_sent {
            let (side, connect_id) = (self.side, self.connect_id);
            ready!(self.poll_send_packet(cx, || match side {
                Side::Client => Payload::CloseRequest(CloseRequest { connect_id }),
                Side::Server => Payload::CloseResponse(CloseResponse { error: String::new(), connect_id }),
            }))?;
            self.close_sent = true;
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_have_the_field_numbers_of_the_protocol() {
        let error = String::new;
        for (payload, bytes) in [
            (
                Payload::DialRequest(DialRequest { protocol: "tcp".into(), address: "a:1".into(), random: 9 }),
                &b"\x12\x0c\x0a\x03tcp\x12\x03a:1\x18\x09"[..],
            ),
            (
                Payload::DialResponse(DialResponse { error: "e".into(), connect_id: 7, random: 9 }),
                b"\x08\x01\x1a\x07\x0a\x01e\x10\x07\x18\x09",
            ),
            (
                Payload::Data(Data { connect_id: 7, error: error(), data: "x".into() }),
                b"\x08\x04\x22\x05\x08\x07\x1a\x01x",
            ),
            (Payload::CloseRequest(CloseRequest { connect_id: 7 }), b"\x08\x02\x2a\x02\x08\x07"),
            (Payload::CloseResponse(CloseResponse { error: error(), connect_id: 7 }), b"\x08\x03\x32\x02\x10\x07"),
            (Payload::CloseDial(CloseDial { random: 9 }), b"\x08\x05\x3a\x02\x08\x09"),
        ] {
            assert_eq!(Packet::from(payload).encode_to_vec(), bytes);
        }
        let drain = Packet::decode(&b"\x08\x06\x42\x00"[..]).unwrap();
        assert!(drain.payload.is_none());
    }
}
