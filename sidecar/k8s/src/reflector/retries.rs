//! When a watch that has failed is tried again, and what the log says of it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A watch that resumes gives no sign of it while nothing changes, so this long without a failure is one.
const QUIET_SPELL: Duration = Duration::from_secs(60);

pub struct Retries {
    what: String,
    schedule: ExponentialBuilder,
    outage: Option<Outage>,
}

struct Outage {
    pauses: ExponentialBackoff,
    last_failure: Instant,
    logged: Option<String>,
}

impl Retries {
    pub fn new(what: &str, longest_pause: Duration) -> Self {
        let schedule = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(longest_pause);
        Self { what: what.into(), schedule: schedule.with_jitter().without_max_times(), outage: None }
    }

    pub fn recovered(&mut self) {
        self.outage = None;
    }

    /// A `fault` is logged only if it is new, since the same one comes back every few seconds.
    pub async fn pause(&mut self, fault: Option<String>) {
        let ongoing = self.outage.take().filter(|outage| outage.last_failure.elapsed() < QUIET_SPELL);
        let (mut pauses, logged) = ongoing.map_or_else(|| (self.schedule.build(), None), |it| (it.pauses, it.logged));
        if let Some(error) = fault.as_ref().filter(|_| fault != logged) {
            tracing::warn!(%error, "cannot watch {}; what was last seen stays in force", self.what);
        }
        let pause = pauses.next().unwrap_or(FIRST_PAUSE);
        self.outage = Some(Outage { pauses, last_failure: Instant::now(), logged: fault });
        tokio::time::sleep(pause).await;
    }
}
