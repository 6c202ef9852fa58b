//! TCP and HTTP/2 settings, and dead-connection detection, for tunnels and peer links.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use spokegate_api::Address;
use spokegate_supervisor::lookup_host;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep, sleep_until},
};

use crate::{
    link,
    stream::{CHUNK_SIZE, Io, poll_chunk},
};

/// Both sides, and every NAT and load balancer between them, see traffic at this interval. Only the dialling side sends
/// PINGs, and none while other traffic flows both ways, such as the PINGs of Envoy's own connections.
const PING_INTERVAL: Duration = Duration::from_secs(7);
/// Two missed PINGs, and still within the 15 s in which a dead connection must be detected.
const IDLE_TIMEOUT: Duration = Duration::from_secs(14);

/// The HTTP/2 maximum. If stalled streams exhausted it, they would block all others.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// Bytes that one stream may queue for sending.
const SEND_BUFFER: usize = 4 * CHUNK_SIZE;
/// Our own requests have a few short headers.
const MAX_HEADER_LIST_SIZE: u32 = 8 * 1024;
/// Bounds the bookkeeping for unread tiny frames, which no window counts.
const SMALL_FRAME_BUDGET: usize = 128 << 20;

/// Connections to one cluster from one replica. Ordinary requests share a few; each exec or
/// port-forward takes one. A flood to one cluster must leave descriptors for the others.
pub(crate) const MAX_STREAMS: usize = 2048;

/// The window of each stream, which is also what a stalled one holds in memory. It is sized to the
/// path: three times what 20 MB/s keeps in flight, since a window is renewed only when half is used.
pub(crate) fn stream_window(round_trip: Duration) -> u32 {
    ((round_trip.as_secs_f64() * 60e6) as u32).clamp(1 << 20, 8 << 20)
}

macro_rules! with_h2_settings {
    ($builder:expr, $round_trip:expr) => {{
        let mut builder = $builder;
        builder
            .initial_window_size(stream_window($round_trip))
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(CHUNK_SIZE as u32)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(MAX_HEADER_LIST_SIZE)
            .data_frame_budget(SMALL_FRAME_BUDGET);
        builder
    }};
}

/// The side that opens streams. With push off, the other side can open none.
pub(crate) fn http2_client(round_trip: Duration) -> h2::client::Builder {
    let mut builder = with_h2_settings!(h2::client::Builder::new(), round_trip);
    builder.enable_push(false);
    builder
}

pub(crate) fn http2_server(round_trip: Duration) -> h2::server::Builder {
    let mut builder = with_h2_settings!(h2::server::Builder::new(), round_trip);
    // The client is a hub, which cancels every dial that another tunnel answered first.
    builder.max_pending_accept_reset_streams(MAX_STREAMS);
    builder
}

/// Sends PINGs. Never returns: the task that drives the connection detects its failure.
pub(crate) async fn keep_alive(pings: Option<&tokio::sync::Mutex<h2::PingPong>>, traffic: Arc<Traffic>) {
    if let Some(pings) = pings {
        loop {
            let due = traffic.last_read.get().min(traffic.last_write.get()) + PING_INTERVAL;
            if Instant::now() < due {
                sleep_until(due).await;
            } else if pings.lock().await.ping(h2::Ping::opaque()).await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}

pub(crate) async fn connect(address: &Address) -> io::Result<TcpStream> {
    let sockets = lookup_host(address.host(), address.port()).await?;
    TcpStream::connect(sockets.as_slice()).await.inspect(set_socket_options)
}

/// Best effort: a platform may lack any of these options.
pub(crate) fn set_socket_options(tcp: &TcpStream) {
    let socket = SockRef::from(tcp);
    let _ = socket.set_tcp_nodelay(true);
    // For connections without HTTP/2 PINGs: fails 14 s after the last ACK.
    let probes =
        TcpKeepalive::new().with_time(Duration::from_secs(8)).with_interval(Duration::from_secs(2)).with_retries(3);
    let _ = socket.set_tcp_keepalive(&probes);
    link::limit_unsent(tcp, CHUNK_SIZE);
}

/// When a connection last carried data in each direction.
pub(crate) struct Traffic {
    last_read: SharedInstant,
    last_write: SharedInstant,
}

struct SharedInstant(Mutex<Instant>);

impl SharedInstant {
    fn get(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, time: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = time;
    }
}

/// Fails I/O once nothing has been received for [`IDLE_TIMEOUT`]. Also buffers reads, where rustls alone would make a system
/// call for every 4 KiB.
pub(crate) struct IdleTimeout<T> {
    io: T,
    buffered: Bytes,
    pub traffic: Arc<Traffic>,
    timer: Pin<Box<Sleep>>,
}

impl<T: Io> IdleTimeout<T> {
    pub fn new(io: T, buffered: Bytes) -> Self {
        let now = || SharedInstant(Instant::now().into());
        let traffic = Arc::new(Traffic { last_read: now(), last_write: now() });
        Self { io, buffered, traffic, timer: Box::pin(sleep(IDLE_TIMEOUT)) }
    }

    fn check_idle<R>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<R>>) -> Poll<io::Result<R>> {
        while poll.is_pending() && self.timer.as_mut().poll(cx).is_ready() {
            if self.traffic.last_read.get().elapsed() >= IDLE_TIMEOUT {
                let text = format!("nothing was received for {} s", IDLE_TIMEOUT.as_secs());
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, text)));
            }
            self.timer.as_mut().reset(self.traffic.last_read.get() + IDLE_TIMEOUT);
        }
        poll
    }
}

impl<T: Io> AsyncRead for IdleTimeout<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut chunk = std::mem::take(&mut self.buffered);
        if chunk.is_empty() {
            let poll = poll_chunk(&mut self.io, cx);
            chunk = ready!(self.check_idle(cx, poll))?;
            self.traffic.last_read.set(Instant::now());
        }
        buf.put_slice(&chunk.split_to(chunk.len().min(buf.remaining())));
        if !chunk.is_empty() {
            self.buffered = chunk;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Io> AsyncWrite for IdleTimeout<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        if poll.is_ready() {
            self.traffic.last_write.set(Instant::now());
        }
        self.check_idle(cx, poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.io).poll_flush(cx);
        self.check_idle(cx, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.io).poll_shutdown(cx);
        self.check_idle(cx, poll)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn idle_timeout_fails_reads_and_blocked_writes() {
        let (near, _far) = duplex(8);
        let mut net = IdleTimeout::new(near, Bytes::new());
        net.traffic.last_read.set(Instant::now() - IDLE_TIMEOUT);
        net.timer.as_mut().reset(Instant::now());
        assert_eq!(net.write_all(&[0; 16]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(net.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn half_a_window_covers_20_megabytes_a_second_at_100_milliseconds() {
        assert!(stream_window(Duration::from_millis(100)) / 2 > 2_000_000);
        assert_eq!(stream_window(Duration::ZERO), 1 << 20);
        assert_eq!(stream_window(Duration::MAX), 8 << 20);
    }
}
