//! Limits a flow's requests in flight by their delay, so that a flood waits on the hub, where other callers can pass it,
//! and not in the connections that they share. As in CoDel, only the fastest response of an interval counts, so a few
//! requests that are slow by nature lower no limit.

use std::time::Duration;

/// How often the limit changes.
pub(super) const INTERVAL: Duration = Duration::from_millis(100);
/// A response may take this much more than twice the flow's fastest.
const TOLERANCE: Duration = Duration::from_millis(20);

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
    pub fn end_interval(&mut self, seated: usize, min_seats: usize) {
        match self.fastest_of_interval.take() {
            Some(delay) if delay.saturating_sub(TOLERANCE) / 2 > self.fastest => {
                self.seats = min_seats.max(self.seats.min(seated) / 2);
            }
            Some(_) => self.seats = self.seats.saturating_add(self.seats / 4),
            None => {}
        }
    }
}
