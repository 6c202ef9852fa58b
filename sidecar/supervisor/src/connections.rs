//! Gauge guards, stream draining, and staggered connection attempts.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

/// Increments a gauge, and decrements it on drop.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Gives streams up to `grace` to end.
pub async fn drain_streams(streams: &TaskTracker, grace: Duration) {
    /// The last bytes of a stream that has just ended may still be queued in HTTP/2.
    const FLUSH_DELAY: Duration = Duration::from_millis(200);
    streams.close();
    match timeout(grace, streams.wait()).await {
        Ok(()) => sleep(FLUSH_DELAY).await,
        Err(_) => tracing::info!(streams = streams.len(), "the grace period expired; closing the remaining streams"),
    }
}

/// The first attempt to succeed, or every error. The next starts when one fails or after `stagger`,
/// as in Happy Eyeballs, so an unresponsive address does not cost a full timeout.
pub async fn first_success<T, E, F>(attempts: Vec<F>, stagger: Duration) -> Result<T, Vec<E>>
where
    F: Future<Output = Result<T, E>>,
{
    let mut waiting = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => errors.push(error),
                None => return Err(errors),
            },
            () = sleep(stagger), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{
        FutureExt,
        future::{pending, ready},
    };

    use super::*;

    #[tokio::test]
    async fn next_attempt_starts_after_the_stagger_or_on_failure() {
        let attempts = vec![pending().boxed(), ready(Ok::<u8, u8>(2)).boxed()];
        assert_eq!(first_success(attempts, Duration::from_millis(1)).await, Ok(2));
        let attempts = vec![ready(Err::<u8, u8>(1)), ready(Err(2))];
        assert_eq!(first_success(attempts, Duration::from_secs(3600)).await, Err(vec![1, 2]));
    }
}
