//! Finds out whether the link under a tunnel is slow, and keeps the sender's buffers short on one that is.
//!
//! All streams of a tunnel share the buffers below HTTP/2. At 20 Mbit/s, a download that fills those of a fast link
//! would hold a keystroke back for over 100 ms.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use h2::{Ping, PingPong};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_rustls::{client, server};

use crate::stream::{CHUNK_SIZE, Io};

/// Above any round trip within a cloud region.
pub(crate) const SLOW_ROUND_TRIP: Duration = Duration::from_millis(20);
/// A busy process delays some round trips, so a link is slow only if this many in a row are.
pub(crate) const SLOW_SAMPLES: u8 = 4;
/// The pauses before later samples, in seconds. They outlast a hub's overload when a whole fleet reconnects.
const RECHECKS: [u64; 5] = [2, 8, 32, 128, 512];

const FRAME_HEADER_SIZE: usize = 9;
/// With its header, an HTTP/2 frame of this size takes 3 ms at 20 Mbit/s.
const SLOW_FRAME_SIZE: usize = 8 * 1024 - FRAME_HEADER_SIZE;

/// Whether one tunnel's link is slow. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Link(Arc<AtomicBool>);

impl Link {
    pub fn set_slow(&self, is_slow: bool) {
        self.0.store(is_slow, Ordering::Relaxed);
    }

    /// The most that one stream sends before the others get a turn.
    pub fn frame_size(&self) -> usize {
        if self.0.load(Ordering::Relaxed) { SLOW_FRAME_SIZE } else { CHUNK_SIZE }
    }

    pub fn sizing<T: SendBuffer>(&self, io: T) -> SizedForLink<T> {
        SizedForLink { io, link: self.clone(), frame_size: CHUNK_SIZE }
    }
}

/// For a tunnel whose handshake was slow. Reports once that its link is slow, and ends at the first sample that is not.
pub(crate) async fn measure(pings: &Mutex<PingPong>, report: impl Fn(bool)) {
    let pauses = std::iter::repeat_n(0, SLOW_SAMPLES.into()).chain(RECHECKS);
    for (sample, pause) in (1..).zip(pauses) {
        sleep(Duration::from_secs(pause)).await;
        let (mut pings, start) = (pings.lock().await, Instant::now());
        if pings.ping(Ping::opaque()).await.is_err() {
            return;
        }
        if start.elapsed() < SLOW_ROUND_TRIP {
            return report(false);
        }
        if sample == SLOW_SAMPLES {
            report(true);
        }
    }
}

/// A layer of a tunnel's connection that buffers what is sent.
pub(crate) trait SendBuffer: Io {
    fn resize(&mut self, frame_size: usize);

    fn poll_write_on_slow_link(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write_vectored(cx, bufs)
    }
}

impl SendBuffer for TcpStream {
    fn resize(&mut self, frame_size: usize) {
        limit_unsent(self, frame_size);
    }

    /// Linux checks its limit of unsent bytes only when it starts a socket buffer, and would fill the last up to 64 KiB.
    /// `MSG_EOR` ends that buffer.
    #[cfg(target_os = "linux")]
    fn poll_write_on_slow_link(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        use nix::libc::{MSG_EOR, MSG_NOSIGNAL};
        loop {
            std::task::ready!(self.poll_write_ready(cx))?;
            let send = || SockRef::from(&*self).send_vectored_with_flags(bufs, MSG_EOR | MSG_NOSIGNAL);
            match self.try_io(tokio::io::Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }
}

impl<T: Io> SendBuffer for client::TlsStream<T> {
    fn resize(&mut self, frame_size: usize) {
        self.get_mut().1.set_buffer_limit(Some(frame_size + FRAME_HEADER_SIZE));
    }
}

impl<T: Io> SendBuffer for server::TlsStream<T> {
    fn resize(&mut self, frame_size: usize) {
        self.get_mut().1.set_buffer_limit(Some(frame_size + FRAME_HEADER_SIZE));
    }
}

/// Keeps unsent data in HTTP/2, which interleaves streams, rather than in the kernel's FIFO. Best effort.
pub(crate) fn limit_unsent(tcp: &TcpStream, frame_size: usize) {
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(tcp).set_tcp_notsent_lowat(2 * frame_size as u32);
}

/// Resizes its layer at the next write when the link turns out to be slow, or not.
pub(crate) struct SizedForLink<T> {
    io: T,
    link: Link,
    frame_size: usize,
}

impl<T: Io> AsyncRead for SizedForLink<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<T: SendBuffer> AsyncWrite for SizedForLink<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { io, link, frame_size } = &mut *self;
        if std::mem::replace(frame_size, link.frame_size()) != *frame_size {
            io.resize(*frame_size);
        }
        if *frame_size == CHUNK_SIZE {
            Pin::new(io).poll_write_vectored(cx, bufs)
        } else {
            io.poll_write_on_slow_link(cx, bufs)
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
