//! Backoff and log deduplication for a failing watch.

use std::time::Duration;

use spokegate_supervisor::Backoff;
use tokio::time::Instant;

use crate::resync;

const MIN_BACKOFF: Duration = Duration::from_millis(250);
/// A resumed watch emits no event while nothing changes, so this long without an error counts as recovery.
const RESET_AFTER: Duration = Duration::from_secs(60);

pub struct WatchBackoff {
    resource: String,
    backoff: Backoff,
    last_failure: Instant,
    last_error: Option<String>,
}

impl WatchBackoff {
    pub fn new(resource: &str, max_backoff: Duration) -> Self {
        let backoff = Backoff::new(MIN_BACKOFF, max_backoff);
        Self { resource: resource.into(), backoff, last_failure: Instant::now(), last_error: None }
    }

    pub fn reset(&mut self) {
        self.backoff.reset();
        self.last_error = None;
    }

    /// An `error` is logged only if it is new, since the same one comes back every few seconds.
    pub async fn wait(&mut self, error: Option<String>) {
        if self.last_failure.elapsed() >= RESET_AFTER {
            self.reset();
        }
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            tracing::warn!(%error, "cannot watch {}; keeping the cached objects", self.resource);
        }
        (self.last_failure, self.last_error) = (Instant::now(), error);
        tokio::select! {
            () = self.backoff.wait() => {}
            () = resync::requested() => {}
        }
    }
}
