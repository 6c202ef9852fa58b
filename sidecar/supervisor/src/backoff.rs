//! Exponential backoff with jitter: backon's, with a reset.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::task::idle;

/// Delays that double from `min` to `max`, with no limit on attempts. Jitter adds up to 100% to each.
pub struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    pub fn new(min: Duration, max: Duration) -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(min).with_max_delay(max).without_max_times().with_jitter();
        Self { builder, delays: builder.build() }
    }

    /// Retries quickly after a conflict, and recovers within seconds of an outage.
    pub fn for_api_server() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(4))
    }

    /// Most disconnects are one replica terminating while another is available.
    pub fn for_reconnect(max: Duration) -> Self {
        Self::new(Duration::from_millis(25), max)
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().expect("there is no limit on attempts")
    }

    /// When the next delay would end.
    pub fn next_deadline(&mut self) -> SystemTime {
        SystemTime::now() + self.next_delay()
    }

    pub async fn wait(&mut self) {
        idle(tokio::time::sleep(self.next_delay())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_with_jitter() {
        let cap = Duration::from_secs(2);
        let delays: Vec<_> = Backoff::for_reconnect(cap).delays.take(30).collect();
        assert!(delays[0] <= Duration::from_millis(50));
        assert!(delays[10..].iter().all(|delay| (cap..=2 * cap).contains(delay)), "{delays:?}");
        assert!(delays[10..].iter().any(|delay| *delay != delays[10]));
    }
}
