//! [`Pipe`] implementations for sockets and HTTP/2 streams.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use h2::{RecvStream, SendStream};

use super::pipe::{CHUNK_SIZE, Io, Pipe};
use crate::link::Link;

/// A read below this is copied out, so that a queue of keystrokes does not pin a whole chunk each.
const COPY_THRESHOLD: usize = CHUNK_SIZE / 8;
/// Memory overhead of a queued chunk, in bytes.
const CHUNK_OVERHEAD: usize = 64;

/// Holds a buffer only if there is data to read. Returns an empty chunk at EOF.
pub(crate) fn poll_chunk(io: &mut impl Io, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
    let mut buffer = BytesMut::with_capacity(CHUNK_SIZE);
    let read = ready!(tokio_util::io::poll_read_buf(Pin::new(io), cx, &mut buffer))?;
    Poll::Ready(Ok(if read < COPY_THRESHOLD { Bytes::copy_from_slice(&buffer) } else { buffer.freeze() }))
}

pub(crate) struct Socket<T>(pub T);

impl<T: Io> Pipe for Socket<T> {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        Poll::Ready(match ready!(poll_chunk(&mut self.0, cx)) {
            Ok(chunk) => Ok(Some(chunk).filter(|chunk| !chunk.is_empty())),
            // A server that closes with unread input sends RST. Its last response must still be delivered.
            Err(e) if matches!(e.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => Ok(None),
            Err(e) => Err(e),
        })
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, data: &mut Bytes) -> Poll<io::Result<()>> {
        let written = ready!(Pin::new(&mut self.0).poll_write(cx, data))?;
        data.advance(written);
        Poll::Ready(if written == 0 { Err(ErrorKind::WriteZero.into()) } else { Ok(()) })
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

pub(crate) struct Http2 {
    send: SendStream<Bytes>,
    recv: RecvStream,
    finished: bool,
    /// Taken from `recv` to be counted. Flow-control capacity is released only when a chunk is dequeued.
    queue: VecDeque<Bytes>,
    queued: usize,
    /// What follows the queue, once `recv` has ended.
    end: Option<io::Result<()>>,
    /// Set for a stream of a tunnel.
    link: Option<Link>,
}

impl Http2 {
    pub fn new(send: SendStream<Bytes>, recv: RecvStream) -> Self {
        Self { send, recv, finished: false, queue: VecDeque::new(), queued: 0, end: None, link: None }
    }

    pub fn on_link(self, link: Option<Link>) -> Self {
        Self { link, ..self }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            return Poll::Ready(match ready!(self.recv.poll_data(cx)) {
                Some(Ok(chunk)) if chunk.is_empty() => continue,
                Some(Ok(chunk)) => Ok(Some(chunk)),
                Some(Err(e)) if e.is_reset() && e.reason() == Some(h2::Reason::NO_ERROR) => Ok(None),
                Some(Err(e)) => Err(io::Error::other(e)),
                None => Ok(None),
            });
        }
    }
}

impl Pipe for Http2 {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let chunk = match self.queue.pop_front() {
            Some(chunk) => {
                self.queued -= chunk.len() + CHUNK_OVERHEAD;
                chunk
            }
            None if let Some(end) = &mut self.end => return Poll::Ready(std::mem::replace(end, Ok(())).map(|()| None)),
            None => {
                self.queue.shrink_to_fit();
                let Some(chunk) = ready!(self.poll_data(cx))? else { return Poll::Ready(Ok(None)) };
                chunk
            }
        };
        // This fails only on a stream that is gone, which the next read reports.
        let _ = self.recv.flow_control().release_capacity(chunk.len());
        Poll::Ready(Ok(Some(chunk)))
    }

    fn backlog(&mut self, cx: &mut Context<'_>) -> usize {
        while self.end.is_none()
            && let Poll::Ready(next) = self.poll_data(cx)
        {
            match next {
                Ok(Some(chunk)) => {
                    self.queued += chunk.len() + CHUNK_OVERHEAD;
                    let chunk = if chunk.len() < COPY_THRESHOLD { Bytes::copy_from_slice(&chunk) } else { chunk };
                    self.queue.push_back(chunk);
                }
                end => self.end = Some(end.map(drop)),
            }
        }
        self.queued
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, data: &mut Bytes) -> Poll<io::Result<()>> {
        // Reserve only for pending data: capacity held by an idle stream is unavailable to the others.
        self.send.reserve_capacity(data.len());
        while self.send.capacity() == 0 {
            ready!(self.send.poll_capacity(cx)).ok_or(ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
        }
        let frame_size = self.link.as_ref().map_or(CHUNK_SIZE, Link::frame_size);
        let chunk = data.split_to(data.len().min(self.send.capacity()).min(frame_size));
        Poll::Ready(self.send.send_data(chunk, false).map_err(io::Error::other))
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::replace(&mut self.finished, true) {
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(self.send.send_data(Bytes::new(), true).map_err(io::Error::other))
    }
}
