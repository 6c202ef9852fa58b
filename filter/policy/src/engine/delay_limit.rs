//! Limits a flow's requests in flight by their delay, so that a flood waits on the hub, where other callers can pass it,
//! and not in the connections that they share. As in CoDel, only the fastest response of an interval counts, so a few
//! requests that are slow by nature lower no limit.

use std::time::Duration;

/// How often the limit changes.
pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// A response may take half as long again as the baseline, and this much more.
const TOLERANCE: Duration = Duration::from_millis(10);
const MIN_SEATS: usize = 8;

pub(super) struct DelayLimit {
    pub seats: usize,
    /// The delay without a queue. At first it is that of the fastest response.
    baseline: Duration,
    /// From then on only a whole interval lowers the baseline, and not a few requests that are quick by nature.
    was_raised: bool,
    /// The delays of this interval's fastest and slowest response.
    interval: Option<(Duration, Duration)>,
}

impl Default for DelayLimit {
    fn default() -> Self {
        Self { seats: usize::MAX, baseline: Duration::MAX, was_raised: false, interval: None }
    }
}

impl DelayLimit {
    pub fn on_response(&mut self, delay: Duration) {
        let (fastest, slowest) = self.interval.unwrap_or((delay, delay));
        self.interval = Some((fastest.min(delay), slowest.max(delay)));
    }

    /// `seated` requests are in flight.
    pub fn end_interval(&mut self, seated: usize) {
        let Some((fastest, slowest)) = self.interval.take() else { return };
        self.baseline = self.baseline.min(if self.was_raised { slowest } else { fastest });
        if fastest.saturating_sub(TOLERANCE).saturating_sub(self.baseline) <= self.baseline / 2 {
            self.seats = self.seats.saturating_add(self.seats / 4);
        } else if self.seats == MIN_SEATS {
            // So few make no queue: the flow has gone on to slower requests, or to a more distant cluster.
            (self.baseline, self.was_raised) = (fastest, true);
        } else {
            self.seats = MIN_SEATS.max(self.seats.min(seated) / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_that_goes_on_to_a_distant_cluster_gets_its_seats_back() {
        let (mut limit, mut fewest) = (DelayLimit::default(), usize::MAX);
        for milliseconds in std::iter::once(2).chain([100; 30]) {
            limit.on_response(Duration::from_millis(milliseconds));
            limit.end_interval(256);
            fewest = fewest.min(limit.seats);
        }
        assert!(fewest == MIN_SEATS && limit.seats > 256, "{}", limit.seats);
    }

    #[test]
    fn a_few_quick_responses_do_not_limit_the_requests_to_a_distant_cluster() {
        let mut limit = DelayLimit::default();
        for interval in 0..60 {
            limit.on_response(Duration::from_millis(100));
            if interval % 4 == 0 {
                limit.on_response(Duration::from_millis(2));
            }
            limit.end_interval(256);
        }
        assert!(limit.seats > 256, "{}", limit.seats);
    }
}
