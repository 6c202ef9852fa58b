//! Spreads a flood of HTTP/2 requests over iterations of Envoy's event loop.
//!
//! Envoy starts every request of every readable connection before it polls again, and frees none until then. So 400
//! connections of 250 requests hold 1 GiB and block all other callers for ten seconds. Past a per-tick budget, reads
//! are paused here, while they are still a few unparsed bytes.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::ACTIONS_PER_TICK;

/// Requests that may start between two ticks before reads are paused.
const REQUESTS_PER_TICK: usize = 256;
/// Bytes resumed per tick: about `REQUESTS_PER_TICK` requests, if HPACK compresses their headers.
const BYTES_PER_TICK: usize = 4096;
/// Pings, window updates and a few requests are never paused.
const SMALL_READ: usize = 128;

#[derive(Default)]
pub struct ReadScheduler {
    started: usize,
    /// The unread bytes of each paused connection. Envoy bounds both the number and the bytes.
    paused: BTreeMap<u32, usize>,
    by_size: BTreeSet<(usize, u32)>,
    /// The round-robin position, which resumes connections whatever their size.
    cursor: u32,
}

impl ReadScheduler {
    pub fn request_started(&mut self) {
        self.started = self.started.saturating_add(1);
    }

    /// Whether Envoy may parse the `bytes` that the connection has buffered. If not, a later `tick` returns it.
    pub fn may_read(&mut self, connection: u32, bytes: usize) -> bool {
        self.remove(connection);
        let may_read = self.started < REQUESTS_PER_TICK || bytes <= SMALL_READ;
        if !may_read {
            self.paused.insert(connection, bytes);
            self.by_size.insert((bytes, connection));
        }
        may_read
    }

    pub fn remove(&mut self, connection: u32) {
        if let Some(bytes) = self.paused.remove(&connection) {
            self.by_size.remove(&(bytes, connection));
        }
    }

    /// True from half the budget, so that under steady traffic the budget is reset in time and nothing is paused.
    pub fn needs_tick(&self) -> bool {
        self.started >= REQUESTS_PER_TICK / 2 || !self.paused.is_empty()
    }

    /// The connections to resume: the smallest, so a single request skips a flood, and one round-robin, so none
    /// starves.
    pub fn tick(&mut self) -> Vec<u32> {
        self.started = 0;
        let mut budget = BYTES_PER_TICK;
        let fits = |(bytes, _): &&(usize, u32)| budget.checked_sub(*bytes).map(|left| budget = left).is_some();
        let mut chosen: Vec<u32> =
            self.by_size.iter().take_while(fits).take(ACTIONS_PER_TICK - 1).map(|(_, id)| *id).collect();
        chosen.iter().for_each(|connection| self.remove(*connection));
        let round_robin = self.paused.range(self.cursor..).chain(&self.paused).next();
        if let Some((&connection, _)) = round_robin {
            self.cursor = connection.wrapping_add(1);
            self.remove(connection);
            chosen.push(connection);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn over_budget() -> ReadScheduler {
        ReadScheduler { started: REQUESTS_PER_TICK, ..ReadScheduler::default() }
    }

    #[test]
    fn steady_traffic_is_never_paused() {
        let mut scheduler = ReadScheduler::default();
        for _ in 0..100 {
            for connection in 0..100 {
                assert!(scheduler.may_read(connection, 2000));
                scheduler.request_started();
            }
            assert!(!scheduler.needs_tick() || scheduler.tick().is_empty());
        }
    }

    #[test]
    fn a_small_read_resumes_before_a_flood_and_a_large_read_does_not_starve() {
        let mut scheduler = over_budget();
        assert!((1..=400).all(|connection| !scheduler.may_read(connection, 5000)));
        assert!(scheduler.may_read(401, SMALL_READ) && !scheduler.may_read(402, 1500));
        assert_eq!(scheduler.tick(), [402, 1]);
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn each_paused_connection_resumes_once_and_few_per_tick(
            reads in prop::collection::vec((0..200u32, 0..9000usize), 0..300),
            closed in prop::collection::vec(0..200u32, 0..20),
        ) {
            let (mut scheduler, mut paused) = (over_budget(), BTreeMap::new());
            for (connection, bytes) in reads {
                if scheduler.may_read(connection, bytes) { paused.remove(&connection) } else { paused.insert(connection, bytes) };
            }
            for connection in closed {
                scheduler.remove(connection);
                paused.remove(&connection);
            }
            while scheduler.needs_tick() {
                let sizes: Vec<usize> = scheduler.tick().iter().map(|connection| paused.remove(connection).unwrap()).collect();
                prop_assert!(sizes.len() <= ACTIONS_PER_TICK && sizes.iter().rev().skip(1).sum::<usize>() <= BYTES_PER_TICK);
            }
            prop_assert!(paused.is_empty());
        }
    }
}
