//! Moments on the wall clock: printing them, and waiting for them.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Timers do not follow the wall clock when it is set or the machine sleeps, so none runs longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}

/// RFC 3339, to the second.
pub fn date(time: SystemTime) -> String {
    timestamp(time).0.to_string()
}

pub fn timestamp(time: SystemTime) -> k8s_openapi::apimachinery::pkg::apis::meta::v1::Time {
    use k8s_openapi::jiff::Timestamp;
    Timestamp::from_second(unix_seconds(time)).unwrap_or(Timestamp::MAX).into()
}

/// Never returns, if there is no moment.
pub async fn reach(moment: Option<SystemTime>) {
    let Some(moment) = moment else { return std::future::pending().await };
    while let Ok(left) = moment.duration_since(SystemTime::now()) {
        tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
    }
}

/// Lets something happen `burst` times at once, and then once in each `interval`.
pub struct Allowance {
    interval: Duration,
    burst: u32,
    /// When the whole burst is to be had again.
    whole_at: SystemTime,
}

impl Allowance {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, whole_at: SystemTime::UNIX_EPOCH + interval * burst }
    }

    pub fn set_interval(&mut self, interval: Duration) {
        self.interval = interval;
    }

    /// Spends a turn if there is one now.
    pub fn take(&mut self, now: SystemTime) -> bool {
        self.whole_at + self.interval <= now + self.interval * self.burst && self.turn(now) <= now
    }

    /// Spends a turn, and says from when it may be taken. Asking again before then gives the same turn.
    pub fn turn(&mut self, now: SystemTime) -> SystemTime {
        let last = self.whole_at - self.interval * self.burst;
        if last <= now {
            self.whole_at = self.whole_at.max(now) + self.interval;
        }
        self.whole_at - self.interval * self.burst
    }
}

/// Pauses that double from `first` to `longest`, with jitter.
pub struct Pauses {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Pauses {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().with_jitter();
        Self { builder, pauses: builder.build() }
    }

    /// Growing by `factor`, in place of two.
    pub fn by(self, factor: f32) -> Self {
        let builder = self.builder.with_factor(factor);
        Self { builder, pauses: builder.build() }
    }

    /// For calls to an API server: quick after a conflict, and back within seconds of an outage's end.
    pub fn for_api() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(4))
    }

    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }

    /// When the next pause would end.
    pub fn next_end(&mut self) -> SystemTime {
        SystemTime::now() + self.pauses.next().unwrap_or(LONGEST_SLEEP)
    }

    pub async fn wait(&mut self) {
        reach(Some(self.next_end())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_wait_gets_its_burst_and_then_one_turn_an_interval() {
        let (start, mut allowance) = (SystemTime::now(), Allowance::new(5, Duration::from_secs(10)));
        assert_eq!((0..60).filter(|second| allowance.take(start + Duration::from_secs(*second))).count(), 5 + 5);
    }

    #[test]
    fn a_flood_gets_its_burst_and_then_one_turn_an_interval() {
        let (start, mut allowance) = (SystemTime::now(), Allowance::new(5, Duration::from_secs(10)));
        let asked = (0..6000).map(|tick| start + Duration::from_millis(10) * tick);
        let turns: std::collections::BTreeSet<_> = asked.map(|now| allowance.turn(now).max(now)).collect();
        assert_eq!(turns.len(), 5 + 6);
        let later = start + Duration::from_secs(600);
        assert!((0..5).all(|_| allowance.turn(later) <= later));
    }
}
