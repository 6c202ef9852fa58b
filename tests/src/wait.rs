//! Waiting for a condition, never for a fixed time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// Only a failing test waits this long, so it can allow for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Checks begin quickly and slow to this, which leaves the CPU to what they wait for.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds. The error gives its last failure.
pub async fn eventually<T, F: Future<Output = Result<T>>>(what: &str, check: impl FnMut() -> F) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

pub async fn eventually_within<T, F>(limit: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(10);
    let mut last = anyhow!("the first check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Err(last.context(format!("waited {limit:?} in vain for this: {what}")))
}

/// Turns a hang into a failure.
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, work).await.with_context(|| format!("waited {PATIENCE:?} in vain for {what}"))
}
