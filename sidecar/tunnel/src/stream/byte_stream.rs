//! A connection to a managed cluster, as a byte stream over a pipe.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{
    adapters::Socket,
    pipe::{CHUNK, Io, Pipe},
};

/// An open connection to a [`DialTarget`](crate::Target).
pub struct ByteStream {
    pub(super) pipe: Box<dyn Pipe>,
    pub(super) unread: Bytes,
    lease: Option<(CancellationToken, Pin<Box<WaitForCancellationFutureOwned>>)>,
    guards: Vec<Box<dyn Send>>,
}

impl ByteStream {
    pub(crate) fn new(pipe: impl Pipe + 'static) -> Self {
        Self { pipe: Box::new(pipe), unread: Bytes::new(), lease: None, guards: Vec::new() }
    }

    pub(crate) fn over(socket: impl Io + 'static) -> Self {
        Self::new(Socket(socket))
    }

    /// Puts back bytes that were read to choose a route.
    pub(crate) fn starting_with(mut self, unread: Bytes) -> Self {
        self.unread = unread;
        self
    }

    /// Breaks the channel when `lease` is cancelled.
    pub(crate) fn until(mut self, lease: CancellationToken) -> Self {
        self.lease = Some((lease.clone(), Box::pin(lease.cancelled_owned())));
        self
    }

    /// Keeps `guard` for as long as the channel is open.
    pub(crate) fn holding(mut self, guard: impl Send + 'static) -> Self {
        self.guards.push(Box::new(guard));
        self
    }

    pub(super) fn is_cut(&mut self, cx: &mut Context<'_>) -> bool {
        self.lease.as_mut().is_some_and(|(_, cut)| cut.as_mut().poll(cx).is_ready())
    }

    pub(super) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.unread.is_empty() {
            self.pipe.poll_recv(cx)
        } else {
            Poll::Ready(Ok(Some(std::mem::take(&mut self.unread))))
        }
    }
}

impl std::fmt::Debug for ByteStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

fn cut() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the Spoke was deleted, suspended or enrolled anew")
}

impl AsyncRead for ByteStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.is_cut(cx) {
            return Poll::Ready(Err(cut()));
        }
        if let Some(mut chunk) = ready!(self.poll_recv(cx))? {
            buf.put_slice(&chunk.split_to(chunk.len().min(buf.remaining())));
            if !chunk.is_empty() {
                self.unread = chunk;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        // Not `is_cut`: that would take the wake-up from a reader on another task.
        if self.lease.as_ref().is_some_and(|(lease, _)| lease.is_cancelled()) {
            return Poll::Ready(Err(cut()));
        }
        let offered = buf.len().min(CHUNK);
        let mut data = Bytes::copy_from_slice(&buf[..offered]);
        if offered > 0 {
            ready!(self.pipe.poll_send(cx, &mut data))?;
        }
        Poll::Ready(Ok(offered - data.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pipe.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pipe.poll_finish(cx)
    }
}
