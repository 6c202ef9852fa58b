//! The token cache: the results of TokenReviews, SubjectAccessReviews and all other lookups, bounded in bytes. Positive
//! and negative entries are kept apart, so that a flood of invalid tokens cannot evict an authenticated caller.

use std::{collections::BTreeMap, time::Duration};

use crate::{digest::Digest, lookup::LookupResult};

/// Limits for one generation; a cache keeps two. 8 MiB hold about 8,000 ServiceAccounts.
const POSITIVE_BYTES: usize = 8 << 20;
const NEGATIVE_BYTES: usize = 1 << 20;

pub(super) struct Entry {
    pub result: LookupResult,
    /// Age counts from the callout's start, so a slow response does not extend the TTL.
    pub started_at: Duration,
}

impl Entry {
    pub fn is_positive(&self) -> bool {
        matches!(self.result, LookupResult::Authenticated(_) | LookupResult::Yes)
    }

    fn bytes(&self) -> usize {
        160 + match &self.result {
            LookupResult::Authenticated(caller) => 3 * caller.header().len() + 32 * caller.subject().groups.len(),
            LookupResult::Yes | LookupResult::Inconclusive => 0,
            LookupResult::No(reason) => reason.len(),
            LookupResult::CertRefused(refusal) => refusal.reason.len() + refusal.subject.as_deref().map_or(0, str::len),
            LookupResult::Denied(denial) | LookupResult::Unavailable(denial) => denial.message.len(),
        }
    }
}

/// When the young generation is full it becomes the old one, and the old one is dropped.
#[derive(Default)]
struct Generations {
    young: BTreeMap<Digest, Entry>,
    old: BTreeMap<Digest, Entry>,
    young_bytes: usize,
}

impl Generations {
    fn get(&self, key: &Digest) -> Option<&Entry> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn remove(&mut self, key: &Digest) {
        self.young_bytes -= self.young.remove(key).map_or(0, |entry| entry.bytes());
        self.old.remove(key);
    }

    fn insert(&mut self, key: Digest, entry: Entry, limit: usize) {
        if self.young_bytes + entry.bytes() > limit {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += entry.bytes();
        self.young.insert(key, entry);
    }
}

/// Entries stay past their TTL. They are not served then, but a positive one exempts its lookup from the rate limit.
#[derive(Default)]
pub(super) struct LookupCache {
    positive: Generations,
    negative: Generations,
}

impl LookupCache {
    pub fn get(&self, key: &Digest) -> Option<&Entry> {
        self.positive.get(key).or_else(|| self.negative.get(key))
    }

    pub fn insert(&mut self, key: Digest, entry: Entry) {
        self.positive.remove(&key);
        self.negative.remove(&key);
        let (generations, limit) = if entry.is_positive() {
            (&mut self.positive, POSITIVE_BYTES)
        } else {
            (&mut self.negative, NEGATIVE_BYTES)
        };
        generations.insert(key, entry, limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_entries_are_bounded_and_evict_no_positive_entry() {
        let mut cache = LookupCache::default();
        cache.insert([255; 32], Entry { result: LookupResult::Yes, started_at: Duration::ZERO });
        for n in 0..50_000u32 {
            let mut key = [0; 32];
            key[..4].copy_from_slice(&n.to_le_bytes());
            cache.insert(key, Entry { result: LookupResult::No("".into()), started_at: Duration::ZERO });
        }
        assert!((cache.negative.young.len() + cache.negative.old.len()) * 160 <= 2 * NEGATIVE_BYTES);
        assert_eq!(cache.get(&[255; 32]).unwrap().result, LookupResult::Yes);
    }
}
