//! Copies two channels into each other, with back-pressure and half-close.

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
use spokegate_supervisor::tasks::GaugeGuard;
use tokio::time::{Instant, Sleep, sleep};

use super::{
    byte_stream::ByteStream,
    unread::{Account, UNREAD},
};

/// How long one direction may stay silent once the other has ended. Without a bound, a hung agent
/// would hold a descriptor for every connection that Envoy ever closed.
const HALF_CLOSED: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Traffic {
    streams: Gauge,
    to_cluster: Counter,
    from_cluster: Counter,
    shed: Counter,
}

impl Traffic {
    pub fn register(registry: &mut Registry) -> Self {
        let bytes = Family::<[(&str, &str); 1], Counter>::default();
        let direction = |name| bytes.get_or_create(&[("direction", name)]).clone();
        let (to_cluster, from_cluster) = (direction("to_cluster"), direction("from_cluster"));
        let streams = Gauge::default();
        registry.register("tunnel_bytes", "Bytes relayed between hub and clusters", bytes);
        registry.register("tunnel_streams", "Connections being relayed", streams.clone());
        let shed = Counter::default();
        registry.register("tunnel_streams_shed", "Stalled connections that were cut to save memory", shed.clone());
        Self { streams, to_cluster, from_cluster, shed }
    }
}

/// Returns when both directions have ended, either channel breaks, or a lease is cancelled.
pub(crate) async fn relay(caller: ByteStream, cluster: ByteStream, traffic: &Traffic) {
    relay_within(caller, cluster, traffic, HALF_CLOSED).await;
}

async fn relay_within(mut caller: ByteStream, mut cluster: ByteStream, traffic: &Traffic, half_closed: Duration) {
    let _open = GaugeGuard::new(&traffic.streams);
    let (mut up, mut down) = (Flow::new(&traffic.to_cluster, traffic), Flow::new(&traffic.from_cluster, traffic));
    let mut linger: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|cx| {
        if cluster.is_cut(cx) {
            return Poll::Ready(());
        }
        let before = up.chunks + down.chunks;
        match (up.poll(cx, &mut caller, &mut cluster), down.poll(cx, &mut cluster, &mut caller)) {
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) | (Poll::Ready(_), Poll::Ready(_)) => Poll::Ready(()),
            (Poll::Pending, Poll::Pending) => Poll::Pending,
            _ => {
                let linger = linger.get_or_insert_with(|| Box::pin(sleep(half_closed)));
                if up.chunks + down.chunks != before {
                    linger.as_mut().reset(Instant::now() + half_closed);
                }
                linger.as_mut().poll(cx)
            }
        }
    })
    .await;
}

enum Step {
    Read,
    Write(Bytes),
    Finish,
    Done,
}

/// One direction. It reads the next chunk only when the last is written.
struct Flow<'a> {
    step: Step,
    chunks: u64,
    bytes: &'a Counter,
    shed: &'a Counter,
    account: Account<'static>,
}

impl<'a> Flow<'a> {
    fn new(bytes: &'a Counter, traffic: &'a Traffic) -> Self {
        Self { step: Step::Read, chunks: 0, bytes, shed: &traffic.shed, account: Account::new(&UNREAD) }
    }

    fn poll(&mut self, cx: &mut Context<'_>, from: &mut ByteStream, to: &mut ByteStream) -> Poll<io::Result<()>> {
        let before = self.chunks;
        let copied = self.copy(cx, from, to)?;
        let backlog = if matches!(self.step, Step::Read) { 0 } else { from.pipe.backlog(cx) };
        self.account.hold(backlog, self.chunks != before, cx.waker()).inspect_err(|_| _ = self.shed.inc())?;
        copied.map(Ok)
    }

    /// A failed write ends this direction only: what `to` sent before it closed is still due.
    fn copy(&mut self, cx: &mut Context<'_>, from: &mut ByteStream, to: &mut ByteStream) -> Poll<io::Result<()>> {
        loop {
            self.step = match &mut self.step {
                Step::Read => match from.poll_recv(cx)? {
                    Poll::Ready(Some(chunk)) => {
                        self.chunks += 1;
                        self.bytes.inc_by(chunk.len() as u64);
                        Step::Write(chunk)
                    }
                    Poll::Ready(None) => Step::Finish,
                    Poll::Pending => match ready!(to.pipe.poll_flush(cx)) {
                        Ok(()) => return Poll::Pending,
                        Err(_) => Step::Done,
                    },
                },
                Step::Write(chunk) => match ready!(to.pipe.poll_send(cx, chunk)) {
                    Ok(()) if chunk.is_empty() => Step::Read,
                    Ok(()) => continue,
                    Err(_) => Step::Done,
                },
                Step::Finish => {
                    let _ = ready!(to.pipe.poll_finish(cx));
                    Step::Done
                }
                Step::Done => return Poll::Ready(Ok(())),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_half_closed_stream_delivers_its_answer_and_does_not_wait_for_ever() {
        let ((mut caller, near), (far, mut server)) = (duplex(64), duplex(64));
        caller.shutdown().await.unwrap();
        server.write_all(b"answer").await.unwrap();
        let traffic = Traffic::register(&mut Registry::default());
        relay_within(ByteStream::over(near), ByteStream::over(far), &traffic, Duration::from_millis(10)).await;
        let mut answer = String::new();
        caller.read_to_string(&mut answer).await.unwrap();
        assert_eq!((answer.as_str(), traffic.from_cluster.get(), traffic.streams.get()), ("answer", 6, 0));
    }
}
