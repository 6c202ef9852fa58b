//! A token bucket rate limiter. The caller passes in the time.

use std::time::{Duration, SystemTime};

/// Holds up to `burst` tokens, and refills one per `interval`.
pub struct RateLimiter {
    interval: Duration,
    burst: u32,
    /// When the bucket is full again.
    full_at: SystemTime,
}

impl RateLimiter {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, full_at: SystemTime::UNIX_EPOCH + interval * burst }
    }

    /// Takes a token if one is available now.
    pub fn try_acquire(&mut self, now: SystemTime) -> bool {
        self.full_at + self.interval <= now + self.interval * self.burst && self.reserve(now) <= now
    }

    /// Reserves a token, and returns when it is available. Calls before then share that reservation.
    pub fn reserve(&mut self, now: SystemTime) -> SystemTime {
        let last = self.full_at - self.interval * self.burst;
        if last <= now {
            self.full_at = self.full_at.max(now) + self.interval;
        }
        self.full_at - self.interval * self.burst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn try_acquire_allows_the_burst_and_then_one_per_interval() {
        let (start, mut limiter) = (SystemTime::now(), RateLimiter::new(5, Duration::from_secs(10)));
        assert_eq!((0..60).filter(|second| limiter.try_acquire(start + Duration::from_secs(*second))).count(), 5 + 5);
    }

    #[test]
    fn reserve_allows_the_burst_and_then_one_per_interval() {
        let (start, mut limiter) = (SystemTime::now(), RateLimiter::new(5, Duration::from_secs(10)));
        let requests = (0..6000).map(|tick| start + Duration::from_millis(10) * tick);
        let reservations: std::collections::BTreeSet<_> = requests.map(|now| limiter.reserve(now).max(now)).collect();
        assert_eq!(reservations.len(), 5 + 6);
        let later = start + Duration::from_secs(600);
        assert!((0..5).all(|_| limiter.reserve(later) <= later));
    }
}
