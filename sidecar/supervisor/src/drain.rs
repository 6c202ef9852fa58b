//! Lets open streams end before a shutdown.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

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
