//! Sleeps until a reconciler is next due.

use std::time::{Duration, SystemTime};

/// Timers stand still while a machine is suspended, and the wall clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Returns at the first of the moments, or earlier. Those that have passed do not count.
pub async fn sleep_until_earliest(now: SystemTime, moments: impl IntoIterator<Item = Option<SystemTime>>) {
    let first = moments.into_iter().flatten().filter(|moment| *moment >= now).min();
    let wait = first.map_or(LONGEST_SLEEP, |moment| moment.duration_since(SystemTime::now()).unwrap_or_default());
    tokio::time::sleep(wait.min(LONGEST_SLEEP)).await;
}
