//! When a watch that has failed is tried again, and what the log says of it.

use std::time::Duration;

use spokegate_supervisor::backoff::Backoff;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A watch that resumes gives no sign of it while nothing changes, so this long without a failure is one.
const QUIET_SPELL: Duration = Duration::from_secs(60);

pub struct Retries {
    what: String,
    backoff: Backoff,
    last_failure: Instant,
    logged: Option<String>,
}

impl Retries {
    pub fn new(what: &str, max_backoff: Duration) -> Self {
        Self {
            what: what.into(),
            backoff: Backoff::new(FIRST_PAUSE, max_backoff),
            last_failure: Instant::now(),
            logged: None,
        }
    }

    pub fn recovered(&mut self) {
        self.backoff.reset();
        self.logged = None;
    }

    /// An `error` is logged only if it is new, since the same one comes back every few seconds.
    pub async fn pause(&mut self, error: Option<String>) {
        if self.last_failure.elapsed() >= QUIET_SPELL {
            self.recovered();
        }
        if let Some(error) = error.as_ref().filter(|_| error != self.logged) {
            tracing::warn!(%error, "cannot watch {}; what was last seen stays in force", self.what);
        }
        (self.last_failure, self.logged) = (Instant::now(), error);
        self.backoff.wait().await;
    }
}
