//! Sleeps between the rounds of a loop, and until wall-clock deadlines.

use std::time::{Duration, SystemTime};

use crate::task::{expect_progress, idle};

/// Monotonic timers miss clock steps and suspends, so the wall clock is checked at least this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// The pause between the rounds of a periodic task. From its first call on, a round that stalls counts as a hang.
pub async fn sleep(duration: Duration) {
    expect_progress();
    idle(tokio::time::sleep(duration)).await;
}

/// Never returns if there is no deadline.
pub async fn sleep_until(deadline: Option<SystemTime>) {
    let Some(deadline) = deadline else { return idle(std::future::pending()).await };
    while let Ok(remaining) = deadline.duration_since(SystemTime::now()) {
        idle(tokio::time::sleep(remaining.min(MAX_SLEEP))).await;
    }
}

/// Returns at the earliest deadline, or before. Deadlines before `now` are ignored.
pub async fn sleep_until_earliest(now: SystemTime, deadlines: impl IntoIterator<Item = Option<SystemTime>>) {
    let earliest = deadlines.into_iter().flatten().filter(|deadline| *deadline >= now).min();
    let wait = earliest.map_or(MAX_SLEEP, |deadline| deadline.duration_since(SystemTime::now()).unwrap_or_default());
    idle(tokio::time::sleep(wait.min(MAX_SLEEP))).await;
}
