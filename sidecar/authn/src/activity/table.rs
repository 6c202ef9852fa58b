//! One replica's record of users' activity, and the part of it that replicas share. Times are in Unix seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_types::activity::{ActivityReport, LastSeen};

/// About 20 MiB. Past it, the half that has been inactive longest is forgotten.
const MAX_USERS: usize = 200_000;
/// What fits in a ConfigMap. Past it, a user counts as active on their own replica only.
const MAX_SHARED_USERS: usize = 10_000;
/// The filter names a user every second while it has their stream.
const WANTED_SECONDS: u64 = 30;
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    seen: u64,
    /// When a replica last had a stream of this user with an expired credential.
    wanted: u64,
}

/// By a digest of the user's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shared {
    version: u32,
    users: BTreeMap<String, Entry>,
}

impl Default for Shared {
    fn default() -> Self {
        Self { version: VERSION, users: BTreeMap::new() }
    }
}

impl Shared {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|shared| shared.version == VERSION)
    }
}

pub struct Table {
    grace: u64,
    seen: BTreeMap<String, u64>,
    wanted: BTreeMap<String, u64>,
    /// As last read.
    pub shared: Shared,
}

fn digest(user: &str) -> String {
    hex::encode(&Sha256::digest(user)[..16])
}

impl Table {
    pub fn new(grace: u64) -> Self {
        Self { grace, seen: BTreeMap::new(), wanted: BTreeMap::new(), shared: Shared::default() }
    }

    pub fn record(&mut self, report: ActivityReport, now: u64) -> LastSeen {
        self.seen.extend(report.authenticated.iter().map(|user| (digest(user), now)));
        if self.seen.len() > MAX_USERS {
            let mut times: Vec<u64> = self.seen.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_USERS / 2).1;
            self.seen.retain(|_, seen| *seen > median);
        }
        let last_seen = report.wanted.into_iter().filter_map(|user| {
            let key = digest(&user);
            let seen = self.seen.get(&key).copied().max(self.shared.users.get(&key).map(|entry| entry.seen));
            self.wanted.insert(key, now);
            Some((user, seen?))
        });
        LastSeen(last_seen.collect())
    }

    /// Whether time alone can change what is to be shared.
    pub fn is_in_use(&self) -> bool {
        !self.wanted.is_empty() || !self.shared.users.is_empty()
    }

    /// What the ConfigMap should hold. A busy user costs one write in an eighth of the grace period,
    /// which is soon enough: their last time is written long before it runs out.
    pub fn next_shared(&mut self, now: u64) -> Shared {
        self.wanted.retain(|_, wanted| now.saturating_sub(*wanted) < WANTED_SECONDS);
        let is_stale = |time: u64| now.saturating_sub(time) >= self.grace / 8;
        let (mut next, mut is_due) = (self.shared.clone(), false);
        next.users.retain(|_, entry| now.saturating_sub(entry.wanted) < self.grace.max(2 * WANTED_SECONDS));
        is_due |= next.users.len() < self.shared.users.len();
        for key in self.wanted.keys() {
            if next.users.len() < MAX_SHARED_USERS || next.users.contains_key(key) {
                let entry = next.users.entry(key.clone()).or_default();
                is_due |= now.saturating_sub(entry.wanted) >= (self.grace / 2).max(WANTED_SECONDS);
                entry.wanted = now;
            }
        }
        for (key, entry) in &mut next.users {
            if let Some(&seen) = self.seen.get(key).filter(|seen| **seen > entry.seen) {
                is_due |= is_stale(entry.seen);
                entry.seen = seen;
            }
        }
        if is_due { next } else { self.shared.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: u64 = 14_400;
    const START: u64 = 1_800_000_000;

    fn report(authenticated: &[&str], wanted: &[&str]) -> ActivityReport {
        let set = |users: &[&str]| users.iter().map(|&user| user.into()).collect();
        ActivityReport { authenticated: set(authenticated), wanted: set(wanted) }
    }

    #[test]
    fn another_replicas_last_request_is_known_in_time_and_at_the_cost_of_few_writes() {
        let (mut holder, mut other, mut writes) = (Table::new(GRACE), Table::new(GRACE), 0);
        let last_request = START + 3 * GRACE;
        for now in (START..last_request + GRACE / 4).step_by(10) {
            if now <= last_request {
                other.record(report(&["alice", "bob"], &[]), now);
            }
            let known = holder.record(report(&[], &["alice"]), now).0.get("alice").copied();
            assert!(now == START || known.unwrap() + GRACE / 4 >= now.min(last_request));
            for first in [true, false] {
                let next = if first { holder.next_shared(now) } else { other.next_shared(now) };
                writes += usize::from(next != holder.shared);
                (holder.shared, other.shared) = (next.clone(), next);
            }
        }
        assert_eq!(holder.record(report(&[], &["alice"]), last_request + GRACE / 4).0["alice"], last_request);
        assert!((24..40).contains(&writes), "{writes}");
        assert_eq!(holder.shared.users.len(), 1);
        assert_eq!(holder.next_shared(last_request + 2 * GRACE), Shared::default());
    }

    #[test]
    fn requests_alone_share_nothing() {
        let mut table = Table::new(GRACE);
        table.record(report(&["alice"], &[]), START);
        assert!(table.next_shared(START) == Shared::default() && !table.is_in_use());
    }

    #[test]
    fn version_1_opens() {
        let sample =
            r#"{"version":1,"users":{"2bd806c97f0e00af1a1fc3328fa763a9":{"seen":1800000000,"wanted":1800000060}}}"#;
        let mut table = Table { shared: Shared::read(sample.as_bytes()).unwrap(), ..Table::new(GRACE) };
        assert_eq!(table.record(report(&[], &["alice"]), START + 60).0["alice"], START);
        assert_eq!(serde_json::to_string(&table.shared).unwrap(), sample);
    }
}
