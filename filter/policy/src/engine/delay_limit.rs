//! Limits a flow's requests in flight by their delay, so that a flood waits on the hub, where other callers can pass it,
//! and not in the connections that they share. As in CoDel, only the fastest response of an interval counts, so a few
//! requests that are slow by nature lower no limit.

use std::time::Duration;

/// How often the limit changes.
pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// A response may take half as long again as the flow's fastest, and this much more.
const TOLERANCE: Duration = Duration::from_millis(10);
const MIN_SEATS: usize = 8;

pub(super) struct DelayLimit {
    pub seats: usize,
    fastest: Duration,
    fastest_of_interval: Option<Duration>,
}

impl Default for DelayLimit {
    fn default() -> Self {
        Self { seats: usize::MAX, fastest: Duration::MAX, fastest_of_interval: None }
    }
}

impl DelayLimit {
    pub fn on_response(&mut self, delay: Duration) {
        self.fastest = self.fastest.min(delay);
        self.fastest_of_interval = Some(self.fastest_of_interval.map_or(delay, |other| other.min(delay)));
    }

    /// `seated` requests are in flight.
    pub fn end_interval(&mut self, seated: usize) {
        match self.fastest_of_interval.take() {
            Some(delay) if delay.saturating_sub(TOLERANCE).saturating_sub(self.fastest) <= self.fastest / 2 => {
                self.seats = self.seats.saturating_add(self.seats / 4);
            }
            // So few make no queue: the flow has gone on to slower requests, or to a more distant cluster.
            Some(delay) if self.seats == MIN_SEATS => self.fastest = delay,
            Some(_) => self.seats = MIN_SEATS.max(self.seats.min(seated) / 2),
            None => {}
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
}
