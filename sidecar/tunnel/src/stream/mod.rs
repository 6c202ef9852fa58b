//! One byte stream to a managed cluster, whatever carries it.
//!
//! Streams move whole chunks, so that a chunk read from a socket is the one that HTTP/2 frames, and
//! an idle stream holds no buffer.

mod pipes;
mod relay;
mod unread;

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use pipes::Socket;
pub(crate) use pipes::{Http2, poll_chunk};
pub(crate) use relay::{Traffic, relay};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
pub use unread::limit_unread;

/// The most that is read, framed and written at once: large enough that system calls are a small
/// part of a download, small enough that a keystroke never waits long behind one. With the
/// 9 bytes of its frame's header it is all that rustls takes at once; any more would be a second write.
pub(crate) const CHUNK: usize = 64 * 1024 - 9;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) trait Pipe: Send {
    /// The next chunk, never empty, or `None` at the end.
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>>;

    /// How much has arrived in this process and waits for `poll_recv`. `cx` is woken when more does.
    fn backlog(&mut self, _: &mut Context<'_>) -> usize {
        0
    }

    /// Takes at least one byte from the front of `data`.
    fn poll_send(&mut self, cx: &mut Context<'_>, data: &mut Bytes) -> Poll<io::Result<()>>;

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Ends the sending half.
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// An open connection to a [`Target`](crate::Target).
pub struct Channel {
    pipe: Box<dyn Pipe>,
    unread: Bytes,
    lease: Option<(CancellationToken, Pin<Box<WaitForCancellationFutureOwned>>)>,
    guards: Vec<Box<dyn Send>>,
}

impl Channel {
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

    fn is_cut(&mut self, cx: &mut Context<'_>) -> bool {
        self.lease.as_mut().is_some_and(|(_, cut)| cut.as_mut().poll(cx).is_ready())
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.unread.is_empty() {
            self.pipe.poll_recv(cx)
        } else {
            Poll::Ready(Ok(Some(std::mem::take(&mut self.unread))))
        }
    }
}

impl std::fmt::Debug for Channel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

fn cut() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the Spoke was deleted, suspended or enrolled anew")
}

impl AsyncRead for Channel {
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

impl AsyncWrite for Channel {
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
