//! Copies two streams into each other, with back-pressure and half-close.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_supervisor::GaugeGuard;
use tokio::time::{Instant, Sleep, sleep};

use super::{
    budget::{ReceiveBudget, Reservation},
    byte_stream::ByteStream,
};

/// How long one direction may stay idle once the other has ended. Without a bound, a hung agent
/// would hold a descriptor for every connection that Envoy ever closed.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// The limits and metrics that all streams of a transport share.
pub(crate) struct RelayContext {
    budget: ReceiveBudget,
    half_close_timeout: Duration,
    streams: Gauge,
    to_cluster: Counter,
    from_cluster: Counter,
    shed: Counter,
}

impl RelayContext {
    pub fn new(budget: ReceiveBudget, registry: &mut Registry) -> Self {
        let bytes = Family::<[(&str, &str); 1], Counter>::default();
        let direction = |name| bytes.get_or_create(&[("direction", name)]).clone();
        let (to_cluster, from_cluster) = (direction("to_cluster"), direction("from_cluster"));
        let streams = Gauge::default();
        registry.register("tunnel_bytes", "Bytes relayed between hub and clusters", bytes);
        registry.register("tunnel_streams", "Connections being relayed", streams.clone());
        let shed = Counter::default();
        registry.register("tunnel_streams_shed", "Stalled connections that were cut to save memory", shed.clone());
        Self { budget, half_close_timeout: HALF_CLOSE_TIMEOUT, streams, to_cluster, from_cluster, shed }
    }

    /// For bytes that went with a dial.
    pub fn count_to_cluster(&self, bytes: usize) {
        self.to_cluster.inc_by(bytes as u64);
    }
}

/// Returns when both directions have ended, either stream fails, or `cluster` is revoked.
pub(crate) async fn relay(mut caller: ByteStream, mut cluster: ByteStream, context: &RelayContext) {
    let _open = GaugeGuard::new(&context.streams);
    let (mut up, mut down) =
        (Direction::new(&context.to_cluster, context), Direction::new(&context.from_cluster, context));
    let mut linger: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|cx| {
        if cluster.is_revoked(cx) {
            return Poll::Ready(());
        }
        let before = up.chunks + down.chunks;
        match (up.poll(cx, &mut caller, &mut cluster), down.poll(cx, &mut cluster, &mut caller)) {
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) | (Poll::Ready(_), Poll::Ready(_)) => Poll::Ready(()),
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            _ => {
                let linger = linger.get_or_insert_with(|| Box::pin(sleep(context.half_close_timeout)));
                if up.chunks + down.chunks != before {
                    linger.as_mut().reset(Instant::now() + context.half_close_timeout);
                }
                linger.as_mut().poll(cx)
            }
        }
    })
    .await;
}

enum State {
    Read,
    Write(Bytes),
    Finish,
    Done,
}

/// One direction. It reads the next chunk only when the last is written.
struct Direction<'a> {
    state: State,
    chunks: u64,
    bytes: &'a Counter,
    shed: &'a Counter,
    reservation: Reservation<'a>,
}

impl<'a> Direction<'a> {
    fn new(bytes: &'a Counter, context: &'a RelayContext) -> Self {
        let reservation = Reservation::new(&context.budget);
        Self { state: State::Read, chunks: 0, bytes, shed: &context.shed, reservation }
    }

    fn poll(&mut self, cx: &mut Context<'_>, from: &mut ByteStream, to: &mut ByteStream) -> Poll<io::Result<()>> {
        let before = self.chunks;
        let copied = self.copy(cx, from, to)?;
        let backlog = if matches!(self.state, State::Read) { 0 } else { from.pipe.backlog(cx) };
        self.reservation.update(backlog, self.chunks != before, cx.waker()).inspect_err(|_| _ = self.shed.inc())?;
        copied.map(Ok)
    }

    /// A failed write ends this direction only: what `to` sent before it closed must still be delivered.
    fn copy(&mut self, cx: &mut Context<'_>, from: &mut ByteStream, to: &mut ByteStream) -> Poll<io::Result<()>> {
        loop {
            self.state = match &mut self.state {
                State::Read => match from.poll_recv(cx)? {
                    Poll::Ready(Some(chunk)) => {
                        self.chunks += 1;
                        self.bytes.inc_by(chunk.len() as u64);
                        State::Write(chunk)
                    }
                    Poll::Ready(None) => State::Finish,
                    Poll::Pending => match ready!(to.pipe.poll_flush(cx)) {
                        Ok(()) => return Poll::Pending,
                        Err(_) => State::Done,
                    },
                },
                State::Write(chunk) => match ready!(to.pipe.poll_send(cx, chunk)) {
                    Ok(()) if chunk.is_empty() => State::Read,
                    Ok(()) => continue,
                    Err(_) => State::Done,
                },
                State::Finish => {
                    let _ = ready!(to.pipe.poll_finish(cx));
                    State::Done
                }
                State::Done => return Poll::Ready(Ok(())),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn half_closed_stream_delivers_the_response_then_times_out() {
        let ((mut caller, near), (far, mut server)) = (duplex(64), duplex(64));
        caller.shutdown().await.unwrap();
        server.write_all(b"answer").await.unwrap();
        let mut context = RelayContext::new(ReceiveBudget::new(usize::MAX), &mut Registry::default());
        context.half_close_timeout = Duration::from_millis(10);
        relay(ByteStream::over(near), ByteStream::over(far), &context).await;
        let mut response = String::new();
        caller.read_to_string(&mut response).await.unwrap();
        assert_eq!((response.as_str(), context.from_cluster.get(), context.streams.get()), ("answer", 6, 0));
    }
}
