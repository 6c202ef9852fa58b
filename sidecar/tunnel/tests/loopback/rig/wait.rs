//! Waits that end.

use std::time::Duration;

use tokio::time::timeout;

/// Generous, since it only bounds a test that fails.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("it did not happen in time")
}
