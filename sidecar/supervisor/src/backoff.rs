//! Exponential backoff with jitter.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::clock::{LONGEST_SLEEP, sleep_until};

/// Pauses that double from `first` to `longest`, with jitter.
pub struct Backoff {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().with_jitter();
        Self { builder, pauses: builder.build() }
    }

    /// Growing by `factor`, in place of two.
    pub fn with_factor(self, factor: f32) -> Self {
        let builder = self.builder.with_factor(factor);
        Self { builder, pauses: builder.build() }
    }

    /// For calls to an API server: quick after a conflict, and back within seconds of an outage's end.
    pub fn for_api_server() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(4))
    }

    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }

    /// When the next pause would end.
    pub fn next_deadline(&mut self) -> SystemTime {
        SystemTime::now() + self.pauses.next().unwrap_or(LONGEST_SLEEP)
    }

    pub async fn wait(&mut self) {
        sleep_until(Some(self.next_deadline())).await;
    }
}
