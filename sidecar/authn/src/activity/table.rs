//! One replica's record of users' activity, and the part of it that replicas share. Times are in Unix seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spokegate_types::activity::{ActivityReport, LastSeen};

/// About 20 MiB. Above it, the least recently active half is evicted.
const MAX_USERS: usize = 200_000;
/// What fits in a ConfigMap. Above it, a user counts as active on their own replica only.
const MAX_SHARED_USERS: usize = 10_000;
/// How long a query stays current. The filter repeats it every second while the user's stream is open.
const QUERY_TTL_SECONDS: u64 = 30;
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    seen: u64,
    /// When a replica last had a stream of this user with an expired credential.
    wanted: u64,
}

/// The ConfigMap's content, keyed by a digest of the user's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedActivity {
    version: u32,
    users: BTreeMap<String, Entry>,
}

impl Default for SharedActivity {
    fn default() -> Self {
        Self { version: VERSION, users: BTreeMap::new() }
    }
}

impl SharedActivity {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|shared| shared.version == VERSION)
    }
}

pub struct ActivityTable {
    grace: u64,
    seen: BTreeMap<String, u64>,
    queried: BTreeMap<String, u64>,
    /// As last read.
    pub shared: SharedActivity,
}

fn digest(user: &str) -> String {
    hex::encode(&Sha256::digest(user)[..16])
}

impl ActivityTable {
    pub fn new(grace: u64) -> Self {
        Self { grace, seen: BTreeMap::new(), queried: BTreeMap::new(), shared: SharedActivity::default() }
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
            if self.queried.len() < MAX_USERS || self.queried.contains_key(&key) {
                self.queried.insert(key, now);
            }
            Some((user, seen?))
        });
        LastSeen(last_seen.collect())
    }

    /// Whether the shared state can change with time alone.
    pub fn needs_resync(&self) -> bool {
        !self.queried.is_empty() || !self.shared.users.is_empty()
    }

    /// The desired content of the ConfigMap. An active user costs one write per eighth of the grace period, so their
    /// last activity is written long before the grace period expires.
    pub fn next_shared(&mut self, now: u64) -> SharedActivity {
        self.queried.retain(|_, queried| now.saturating_sub(*queried) < QUERY_TTL_SECONDS);
        let is_stale = |time: u64| now.saturating_sub(time) >= self.grace / 8;
        let mut next = self.shared.clone();
        next.users.retain(|_, entry| now.saturating_sub(entry.wanted) < self.grace.max(2 * QUERY_TTL_SECONDS));
        let mut needs_write = next.users.len() < self.shared.users.len();
        for key in self.queried.keys() {
            if next.users.len() < MAX_SHARED_USERS || next.users.contains_key(key) {
                let entry = next.users.entry(key.clone()).or_default();
                needs_write |= now.saturating_sub(entry.wanted) >= (self.grace / 2).max(QUERY_TTL_SECONDS);
                entry.wanted = now;
            }
        }
        for (key, entry) in &mut next.users {
            if let Some(&seen) = self.seen.get(key).filter(|seen| **seen > entry.seen) {
                needs_write |= is_stale(entry.seen);
                entry.seen = seen;
            }
        }
        if needs_write { next } else { self.shared.clone() }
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
    fn activity_reaches_other_replicas_in_time_with_few_writes() {
        let (mut stream_owner, mut other, mut writes) = (ActivityTable::new(GRACE), ActivityTable::new(GRACE), 0);
        let last_request = START + 3 * GRACE;
        for now in (START..last_request + GRACE / 4).step_by(10) {
            if now <= last_request {
                other.record(report(&["alice", "bob"], &[]), now);
            }
            let known = stream_owner.record(report(&[], &["alice"]), now).0.get("alice").copied();
            assert!(now == START || known.unwrap() + GRACE / 4 >= now.min(last_request));
            for first in [true, false] {
                let next = if first { stream_owner.next_shared(now) } else { other.next_shared(now) };
                writes += usize::from(next != stream_owner.shared);
                (stream_owner.shared, other.shared) = (next.clone(), next);
            }
        }
        assert_eq!(stream_owner.record(report(&[], &["alice"]), last_request + GRACE / 4).0["alice"], last_request);
        assert!((24..40).contains(&writes), "{writes}");
        assert_eq!(stream_owner.shared.users.len(), 1);
        assert_eq!(stream_owner.next_shared(last_request + 2 * GRACE), SharedActivity::default());
    }

    #[test]
    fn ordinary_requests_cause_no_write() {
        let mut table = ActivityTable::new(GRACE);
        table.record(report(&["alice"], &[]), START);
        assert!(table.next_shared(START) == SharedActivity::default() && !table.needs_resync());
    }

    #[test]
    fn version_1_round_trips() {
        let sample =
            r#"{"version":1,"users":{"2bd806c97f0e00af1a1fc3328fa763a9":{"seen":1800000000,"wanted":1800000060}}}"#;
        let mut table =
            ActivityTable { shared: SharedActivity::read(sample.as_bytes()).unwrap(), ..ActivityTable::new(GRACE) };
        assert_eq!(table.record(report(&[], &["alice"]), START + 60).0["alice"], START);
        assert_eq!(serde_json::to_string(&table.shared).unwrap(), sample);
    }
}
