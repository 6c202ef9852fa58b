//! Backoff and log deduplication for a failing list or watch.

use std::time::Duration;

use spokegate_supervisor::Backoff;

const MIN_BACKOFF: Duration = Duration::from_millis(250);

pub struct WatchBackoff {
    resource: String,
    backoff: Backoff,
    last_error: Option<String>,
}

impl WatchBackoff {
    pub fn new(resource: &str, max_backoff: Duration) -> Self {
        Self { resource: resource.into(), backoff: Backoff::new(MIN_BACKOFF, max_backoff), last_error: None }
    }

    pub fn reset(&mut self) {
        self.backoff.reset();
        self.last_error = None;
    }

    /// An `error` is logged only if it is new, since the same one comes back every few seconds.
    pub async fn wait(&mut self, error: Option<String>) {
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            tracing::warn!(%error, "cannot watch {}; keeping the cached objects", self.resource);
        }
        self.last_error = error;
        self.backoff.wait().await;
    }
}
