//! The connection under a tunnel or a link between replicas: its tuning, and how its death is seen.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use spokegate_api::address::Address;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use crate::stream::{CHUNK, Io, poll_chunk};

/// Only the side that dialled pings, which halves the idle work of a hub. Both sides hear something
/// this often, and so does every NAT and load balancer between them.
const PING_EVERY: Duration = Duration::from_secs(5);
/// Two pings missed, and still within the 15 s in which a dead path must be noticed.
const SILENCE: Duration = Duration::from_secs(12);

/// The largest that HTTP/2 allows. Stalled streams must never add up to it, or they stall the rest.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
/// What one stream may queue while others take their turn.
const SEND_BUFFER: usize = 4 * CHUNK;
/// Our own requests have a few short headers.
const HEADER_LIST: u32 = 8 * 1024;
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

macro_rules! tuned {
    ($builder:expr, $round_trip:expr) => {{
        let mut builder = $builder;
        builder
            .initial_window_size(stream_window($round_trip))
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(CHUNK as u32)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(HEADER_LIST)
            .data_frame_budget(SMALL_FRAME_BUDGET);
        builder
    }};
}

/// The side that opens streams. With push off, the other side can open none.
pub(crate) fn http2_client(round_trip: Duration) -> h2::client::Builder {
    let mut builder = tuned!(h2::client::Builder::new(), round_trip);
    builder.enable_push(false);
    builder
}

pub(crate) fn http2_server(round_trip: Duration) -> h2::server::Builder {
    let mut builder = tuned!(h2::server::Builder::new(), round_trip);
    // The client is a hub, which cancels every dial that another tunnel answered first.
    builder.max_pending_accept_reset_streams(MAX_STREAMS);
    builder
}

/// Never returns: the connection's own task sees it fail.
pub(crate) async fn keep_alive(pings: Option<h2::PingPong>) {
    if let Some(mut pings) = pings {
        sleep(PING_EVERY).await;
        while pings.ping(h2::Ping::opaque()).await.is_ok() {
            sleep(PING_EVERY).await;
        }
    }
    std::future::pending().await
}

pub(crate) async fn connect(address: &Address) -> io::Result<TcpStream> {
    TcpStream::connect((address.host(), address.port())).await.inspect(tune)
}

/// Each option is an improvement that a platform may lack, so none is an error.
pub(crate) fn tune(tcp: &TcpStream) {
    let socket = SockRef::from(tcp);
    let _ = socket.set_tcp_nodelay(true);
    // For connections that carry no pings of ours: 14 s from the last answer.
    let probes = TcpKeepalive::new().with_time(PING_EVERY).with_interval(Duration::from_secs(3)).with_retries(3);
    let _ = socket.set_tcp_keepalive(&probes);
    // Keeps a backlog in HTTP/2, where streams take turns, and out of the kernel, where they cannot.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(2 * CHUNK as u32);
}

/// Fails once the other side has been silent for too long. It also reads in whole chunks, where
/// rustls alone would make a system call for every 4 KiB.
pub(crate) struct Wire<T> {
    io: T,
    unread: Bytes,
    heard: Instant,
    alarm: Pin<Box<Sleep>>,
}

impl<T: Io> Wire<T> {
    pub fn new(io: T, unread: Bytes) -> Self {
        Self { io, unread, heard: Instant::now(), alarm: Box::pin(sleep(SILENCE)) }
    }

    fn unless_silent<R>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<R>>) -> Poll<io::Result<R>> {
        while poll.is_pending() && self.alarm.as_mut().poll(cx).is_ready() {
            if self.heard.elapsed() >= SILENCE {
                let text = format!("nothing was heard for {} s", SILENCE.as_secs());
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, text)));
            }
            self.alarm.as_mut().reset(self.heard + SILENCE);
        }
        poll
    }
}

impl<T: Io> AsyncRead for Wire<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut chunk = std::mem::take(&mut self.unread);
        if chunk.is_empty() {
            let poll = poll_chunk(&mut self.io, cx);
            chunk = ready!(self.unless_silent(cx, poll))?;
            self.heard = Instant::now();
        }
        buf.put_slice(&chunk.split_to(chunk.len().min(buf.remaining())));
        if !chunk.is_empty() {
            self.unread = chunk;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Io> AsyncWrite for Wire<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.unless_silent(cx, poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.io).poll_flush(cx);
        self.unless_silent(cx, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.io).poll_shutdown(cx);
        self.unless_silent(cx, poll)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn silence_fails_a_reader_and_a_blocked_writer() {
        let (near, _far) = duplex(8);
        let mut wire = Wire::new(near, Bytes::new());
        wire.heard -= SILENCE;
        wire.alarm.as_mut().reset(Instant::now());
        assert_eq!(wire.write_all(&[0; 16]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(wire.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn half_a_window_covers_20_megabytes_a_second_at_100_milliseconds() {
        assert!(stream_window(Duration::from_millis(100)) / 2 > 2_000_000);
        assert_eq!(stream_window(Duration::ZERO), 1 << 20);
        assert_eq!(stream_window(Duration::MAX), 8 << 20);
    }
}
