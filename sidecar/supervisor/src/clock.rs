//! Waiting for a moment on the wall clock.

use std::time::{Duration, SystemTime};

/// Timers do not follow the wall clock when it is set or the machine sleeps, so none runs longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Never returns, if there is no moment.
pub async fn sleep_until(moment: Option<SystemTime>) {
    let Some(moment) = moment else { return std::future::pending().await };
    while let Ok(left) = moment.duration_since(SystemTime::now()) {
        tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
    }
}

/// Returns at the first of the moments, or earlier. Those that have passed do not count.
pub async fn sleep_until_earliest(now: SystemTime, moments: impl IntoIterator<Item = Option<SystemTime>>) {
    let first = moments.into_iter().flatten().filter(|moment| *moment >= now).min();
    let wait = first.map_or(LONGEST_SLEEP, |moment| moment.duration_since(SystemTime::now()).unwrap_or_default());
    tokio::time::sleep(wait.min(LONGEST_SLEEP)).await;
}
