//! The paused streams and stream groups that are ready to run, in order.

use std::collections::VecDeque;

use super::singleflight::Waiter;
use crate::digest::Digest;

/// Holds each group and stream at most once.
#[derive(Default)]
pub(super) struct RunQueue {
    /// These run first, so that no flood keeps a revoked stream open.
    groups: VecDeque<Digest>,
    /// One queue per finished lookup, served round-robin, so that one request does not wait behind a burst.
    streams: VecDeque<VecDeque<u32>>,
}

impl RunQueue {
    pub fn push(&mut self, waiters: impl IntoIterator<Item = Waiter>) {
        let mut streams = VecDeque::new();
        for waiter in waiters {
            match waiter {
                Waiter::StreamGroup(key) => self.groups.push_back(key),
                Waiter::Stream(stream) => streams.push_back(stream),
            }
        }
        self.streams.extend(Some(streams).filter(|streams| !streams.is_empty()));
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.streams.is_empty()
    }

    /// Skips the streams that are no longer open.
    pub fn pop(&mut self, is_open: impl Fn(u32) -> bool) -> Option<Waiter> {
        if let Some(key) = self.groups.pop_front() {
            return Some(Waiter::StreamGroup(key));
        }
        loop {
            let mut streams = self.streams.pop_front()?;
            let next = std::iter::from_fn(|| streams.pop_front()).find(|stream| is_open(*stream));
            self.streams.extend(Some(streams).filter(|streams| !streams.is_empty()));
            if let Some(stream) = next {
                return Some(Waiter::Stream(stream));
            }
        }
    }
}
