//! A bound on all that stalled streams hold in this process. Each has a window of its own, and an
//! upgrade is a stream, so a few hundred readers that never read would otherwise fill the container.

use std::{
    collections::BTreeMap,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    task::Waker,
};

pub(super) static UNREAD: Budget = Budget::new(usize::MAX);

/// Past `bytes` of data that nobody reads, the streams that have been stalled longest are cut.
pub fn limit_unread(bytes: usize) {
    UNREAD.ledger().limit = bytes;
}

pub(super) struct Budget(Mutex<Ledger>);

struct Ledger {
    limit: usize,
    total: usize,
    turns: u64,
    /// By the turn in which each last moved.
    holders: BTreeMap<u64, (usize, Waker)>,
}

impl Budget {
    pub const fn new(limit: usize) -> Self {
        Self(Mutex::new(Ledger { limit, total: 0, turns: 0, holders: BTreeMap::new() }))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    fn remove(&mut self, turn: u64) -> Option<Waker> {
        let (bytes, waker) = self.holders.remove(&turn)?;
        self.total -= bytes;
        Some(waker)
    }
}

/// What one direction of one stream holds.
pub(super) struct Account<'a> {
    budget: &'a Budget,
    turn: Option<u64>,
}

impl<'a> Account<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, turn: None }
    }

    /// Fails if the stream is to be cut. `waker` is woken when that is decided.
    pub fn hold(&mut self, bytes: usize, has_moved: bool, waker: &Waker) -> io::Result<()> {
        if bytes == 0 && self.turn.is_none() {
            return Ok(());
        }
        let ledger = &mut *self.budget.ledger();
        let last = self.turn.take();
        if last.is_some_and(|turn| ledger.remove(turn).is_none()) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if bytes > 0 {
            ledger.turns += 1;
            let turn = self.turn.insert(last.filter(|_| !has_moved).unwrap_or(ledger.turns));
            ledger.holders.insert(*turn, (bytes, waker.clone()));
            ledger.total += bytes;
        }
        while ledger.total > ledger.limit
            && let Some(victim) = ledger.holders.keys().next().copied().and_then(|turn| ledger.remove(turn))
        {
            victim.wake();
        }
        Ok(())
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.turn.and_then(|turn| self.budget.ledger().remove(turn));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_that_has_not_moved_for_longest_goes_first_and_an_ended_one_counts_no_more() {
        let (budget, waker) = (Budget::new(100), Waker::noop());
        let [mut slow, mut stalled, mut late] = [(); 3].map(|()| Account::new(&budget));
        slow.hold(40, false, waker).unwrap();
        stalled.hold(10, false, waker).unwrap();
        slow.hold(40, true, waker).unwrap();
        stalled.hold(40, false, waker).unwrap();
        late.hold(40, false, waker).unwrap();
        assert!(stalled.hold(40, false, waker).is_err());
        slow.hold(0, true, waker).unwrap();
        late.hold(100, false, waker).unwrap();
        late.hold(100, false, waker).unwrap();
        drop(late);
        assert_eq!(budget.ledger().total, 0);
    }
}
