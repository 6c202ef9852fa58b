//! A connection to a managed cluster, as a byte stream over a pipe.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{
    adapters::Socket,
    pipe::{CHUNK_SIZE, Io, Pipe},
};

/// An open connection to a [`DialTarget`](crate::DialTarget).
pub struct ByteStream {
    pub(super) pipe: Box<dyn Pipe>,
    pub(super) buffered: Bytes,
    revocation: Option<(CancellationToken, Pin<Box<WaitForCancellationFutureOwned>>)>,
    guards: Vec<Box<dyn Send>>,
}

impl ByteStream {
    pub(crate) fn new(pipe: impl Pipe + 'static) -> Self {
        Self { pipe: Box::new(pipe), buffered: Bytes::new(), revocation: None, guards: Vec::new() }
    }

    pub(crate) fn over(socket: impl Io + 'static) -> Self {
        Self::new(Socket(socket))
    }

    /// Returns when data has arrived, or the stream has ended or failed. The data stays for the next read.
    pub(crate) async fn readable(&mut self) {
        if let Ok(Some(chunk)) = poll_fn(|cx| self.poll_recv(cx)).await {
            self.buffered = chunk;
        }
    }

    /// Fails reads and writes once `revocation` is cancelled.
    pub(crate) fn revoked_by(mut self, revocation: CancellationToken) -> Self {
        self.revocation = Some((revocation.clone(), Box::pin(revocation.cancelled_owned())));
        self
    }

    /// Keeps `guard` for as long as the stream is open.
    pub(crate) fn with_guard(mut self, guard: impl Send + 'static) -> Self {
        self.guards.push(Box::new(guard));
        self
    }

    pub(super) fn is_revoked(&mut self, cx: &mut Context<'_>) -> bool {
        self.revocation.as_mut().is_some_and(|(_, cancelled)| cancelled.as_mut().poll(cx).is_ready())
    }

    pub(super) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.buffered.is_empty() {
            self.pipe.poll_recv(cx)
        } else {
            Poll::Ready(Ok(Some(std::mem::take(&mut self.buffered))))
        }
    }
}

impl std::fmt::Debug for ByteStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ByteStream").finish_non_exhaustive()
    }
}

fn revoked_error() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the Spoke was deleted, suspended or enrolled anew")
}

impl AsyncRead for ByteStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.is_revoked(cx) {
            return Poll::Ready(Err(revoked_error()));
        }
        if let Some(mut chunk) = ready!(self.poll_recv(cx))? {
            buf.put_slice(&chunk.split_to(chunk.len().min(buf.remaining())));
            if !chunk.is_empty() {
                self.buffered = chunk;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        // Not `is_revoked`: that would replace the waker of a reader on another task.
        if self.revocation.as_ref().is_some_and(|(revocation, _)| revocation.is_cancelled()) {
            return Poll::Ready(Err(revoked_error()));
        }
        let offered = buf.len().min(CHUNK_SIZE);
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
