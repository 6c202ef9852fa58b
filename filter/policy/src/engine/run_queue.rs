//! Those whose answer is in, in the order in which they go on.

use std::collections::VecDeque;

use super::singleflight::Waiter;
use crate::digest::Digest;

/// Each session and stream is in it once at most.
#[derive(Default)]
pub(super) struct RunQueue {
    /// They come first, so that no flood keeps a revoked stream open.
    groups: VecDeque<Digest>,
    /// The streams of each answer. The answers take turns, so that one request overtakes a burst.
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
