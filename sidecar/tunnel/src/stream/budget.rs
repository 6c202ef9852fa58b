//! Limits the memory that stalled streams hold. Each has its own flow-control window, and an upgrade is a stream, so a
//! few hundred clients that never read would otherwise exhaust the container's memory.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Waker,
};

/// A limit on received bytes that wait for a reader. Above it, the streams that have been stalled longest are closed.
/// Clones share the limit, so a process creates one and passes it to all its transports.
#[derive(Clone)]
pub struct ReceiveBudget(Arc<Mutex<State>>);

struct State {
    limit: usize,
    total: usize,
    last_sequence: u64,
    /// Ordered by when each last made progress.
    reservations: BTreeMap<u64, (usize, Waker)>,
}

impl ReceiveBudget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(State { limit, total: 0, last_sequence: 0, reservations: BTreeMap::new() })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn remove(&mut self, sequence: u64) -> Option<Waker> {
        let (bytes, waker) = self.reservations.remove(&sequence)?;
        self.total -= bytes;
        Some(waker)
    }
}

/// The bytes buffered for one direction of one stream.
pub(super) struct Reservation<'a> {
    budget: &'a ReceiveBudget,
    sequence: Option<u64>,
}

impl<'a> Reservation<'a> {
    pub fn new(budget: &'a ReceiveBudget) -> Self {
        Self { budget, sequence: None }
    }

    /// Fails if the stream was evicted. `waker` is woken on eviction.
    pub fn update(&mut self, bytes: usize, progressed: bool, waker: &Waker) -> io::Result<()> {
        if bytes == 0 && self.sequence.is_none() {
            return Ok(());
        }
        let state = &mut *self.budget.lock();
        let last = self.sequence.take();
        if last.is_some_and(|sequence| state.remove(sequence).is_none()) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if bytes > 0 {
            state.last_sequence += 1;
            let sequence = self.sequence.insert(last.filter(|_| !progressed).unwrap_or(state.last_sequence));
            state.reservations.insert(*sequence, (bytes, waker.clone()));
            state.total += bytes;
        }
        while state.total > state.limit
            && let Some(evicted) = state.reservations.keys().next().copied().and_then(|sequence| state.remove(sequence))
        {
            evicted.wake();
        }
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.sequence.and_then(|sequence| self.budget.lock().remove(sequence));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_longest_stalled_stream_and_releases_on_drop() {
        let (budget, waker) = (ReceiveBudget::new(100), Waker::noop());
        let [mut slow, mut stalled, mut late] = [(); 3].map(|()| Reservation::new(&budget));
        slow.update(40, false, waker).unwrap();
        stalled.update(10, false, waker).unwrap();
        slow.update(40, true, waker).unwrap();
        stalled.update(40, false, waker).unwrap();
        late.update(40, false, waker).unwrap();
        assert!(stalled.update(40, false, waker).is_err());
        slow.update(0, true, waker).unwrap();
        late.update(100, false, waker).unwrap();
        late.update(100, false, waker).unwrap();
        drop(late);
        assert_eq!(budget.lock().total, 0);
    }
}
