//! A rate limiter with a burst, on a clock that is passed in.

use std::time::{Duration, SystemTime};

/// Lets something happen `burst` times at once, and then once in each `interval`.
pub struct RateLimiter {
    interval: Duration,
    burst: u32,
    /// When the whole burst is to be had again.
    whole_at: SystemTime,
}

impl RateLimiter {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, whole_at: SystemTime::UNIX_EPOCH + interval * burst }
    }

    pub fn set_interval(&mut self, interval: Duration) {
        self.interval = interval;
    }

    /// Spends a turn if there is one now.
    pub fn try_acquire(&mut self, now: SystemTime) -> bool {
        self.whole_at + self.interval <= now + self.interval * self.burst && self.reserve(now) <= now
    }

    /// Spends a turn, and says from when it may be taken. Asking again before then gives the same turn.
    pub fn reserve(&mut self, now: SystemTime) -> SystemTime {
        let last = self.whole_at - self.interval * self.burst;
        if last <= now {
            self.whole_at = self.whole_at.max(now) + self.interval;
        }
        self.whole_at - self.interval * self.burst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_wait_gets_its_burst_and_then_one_turn_an_interval() {
        let (start, mut limiter) = (SystemTime::now(), RateLimiter::new(5, Duration::from_secs(10)));
        assert_eq!((0..60).filter(|second| limiter.try_acquire(start + Duration::from_secs(*second))).count(), 5 + 5);
    }

    #[test]
    fn a_flood_gets_its_burst_and_then_one_turn_an_interval() {
        let (start, mut limiter) = (SystemTime::now(), RateLimiter::new(5, Duration::from_secs(10)));
        let asked = (0..6000).map(|tick| start + Duration::from_millis(10) * tick);
        let turns: std::collections::BTreeSet<_> = asked.map(|now| limiter.reserve(now).max(now)).collect();
        assert_eq!(turns.len(), 5 + 6);
        let later = start + Duration::from_secs(600);
        assert!((0..5).all(|_| limiter.reserve(later) <= later));
    }
}
