//! Waiting for a moment on the wall clock.

use std::time::{Duration, SystemTime};

/// Timers do not follow the wall clock when it is set or the machine sleeps, so none runs longer.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Never returns, if there is no moment.
pub async fn sleep_until(moment: Option<SystemTime>) {
    let Some(moment) = moment else { return std::future::pending().await };
    while let Ok(left) = moment.duration_since(SystemTime::now()) {
        tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
    }
}
