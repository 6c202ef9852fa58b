//! Waiting for a condition, never for a fixed time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// Only a failing test waits this long, so it can allow for a busy machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Polling backs off to this interval, to leave CPU for the processes under test.
pub(crate) const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds. The error gives its last failure.
pub async fn eventually<T, F: Future<Output = Result<T>>>(what: &str, check: impl FnMut() -> F) -> Result<T> {
    eventually_within(WAIT_TIMEOUT, what, check).await
}

pub async fn eventually_within<T, F>(limit: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut interval = Duration::from_millis(10);
    let mut last = anyhow!("the first check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(interval).await;
        interval = (interval * 2).min(MAX_POLL_INTERVAL);
    }
    Err(last.context(format!("timed out after {limit:?} waiting until: {what}")))
}

/// Turns a hang into a failure.
pub async fn with_timeout<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    timeout(WAIT_TIMEOUT, work).await.with_context(|| format!("timed out after {WAIT_TIMEOUT:?} waiting for {what}"))
}
