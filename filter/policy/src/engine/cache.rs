//! Recent answers, bounded in bytes. Good and bad news are kept apart, so that a flood of bad
//! tokens cannot push a known caller out.

use std::{collections::BTreeMap, time::Duration};

use crate::{fingerprint::Key, lookup::Answer};

/// Each is the size of one generation, and there are two. 8 MiB hold about 8,000 ServiceAccounts.
const GOOD_BYTES: usize = 8 << 20;
const BAD_BYTES: usize = 1 << 20;

pub(super) struct Entry {
    pub answer: Answer,
    /// Age counts from the question, not the answer, so a slow reply does not lengthen the cache time.
    pub asked: Duration,
}

impl Entry {
    pub fn is_good(&self) -> bool {
        matches!(self.answer, Answer::Known(_) | Answer::Yes)
    }

    fn bytes(&self) -> usize {
        160 + match &self.answer {
            Answer::Known(caller) => 3 * caller.header().len() + 32 * caller.identity().groups.len(),
            Answer::Yes | Answer::Inconclusive => 0,
            Answer::No(reason) => reason.len(),
            Answer::Refused(refusal) | Answer::Unavailable(refusal) => refusal.message.len(),
        }
    }
}

/// When the young generation is full it becomes the old one, and the old one is dropped.
#[derive(Default)]
struct Pool {
    young: BTreeMap<Key, Entry>,
    old: BTreeMap<Key, Entry>,
    young_bytes: usize,
}

impl Pool {
    fn get(&self, key: &Key) -> Option<&Entry> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn remove(&mut self, key: &Key) {
        self.young_bytes -= self.young.remove(key).map_or(0, |entry| entry.bytes());
        self.old.remove(key);
    }

    fn insert(&mut self, key: Key, entry: Entry, limit: usize) {
        if self.young_bytes + entry.bytes() > limit {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += entry.bytes();
        self.young.insert(key, entry);
    }
}

/// Entries stay after their time is up: they no longer answer, but they tell a known caller from a stranger.
#[derive(Default)]
pub(super) struct Cache {
    good: Pool,
    bad: Pool,
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.good.get(key).or_else(|| self.bad.get(key))
    }

    pub fn insert(&mut self, key: Key, entry: Entry) {
        self.good.remove(&key);
        self.bad.remove(&key);
        if entry.is_good() { self.good.insert(key, entry, GOOD_BYTES) } else { self.bad.insert(key, entry, BAD_BYTES) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_bad_answers_is_bounded_and_spares_good_ones() {
        let mut cache = Cache::default();
        cache.insert([255; 32], Entry { answer: Answer::Yes, asked: Duration::ZERO });
        for n in 0..50_000u32 {
            let mut key = [0; 32];
            key[..4].copy_from_slice(&n.to_le_bytes());
            cache.insert(key, Entry { answer: Answer::No("".into()), asked: Duration::ZERO });
        }
        assert!((cache.bad.young.len() + cache.bad.old.len()) * 160 <= 2 * BAD_BYTES);
        assert_eq!(cache.get(&[255; 32]).unwrap().answer, Answer::Yes);
    }
}
