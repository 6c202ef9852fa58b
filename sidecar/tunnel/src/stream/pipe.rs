//! The chunk-oriented transport under a [`ByteStream`](super::ByteStream).

use std::{
    io,
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

/// The most that is read, framed and written at once: large enough that system calls are a small
/// part of a download, small enough that a keystroke never waits long behind one. With the
/// 9 bytes of its frame's header it is all that rustls takes at once; any more would be a second write.
pub(crate) const CHUNK_SIZE: usize = 64 * 1024 - 9;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) trait Pipe: Send {
    /// The next chunk, never empty, or `None` at the end.
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>>;

    /// Bytes received and buffered for `poll_recv`. `cx` is woken when more arrive.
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
