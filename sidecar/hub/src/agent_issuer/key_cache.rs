//! The keys of the Spokes' issuers, fetched only when an agent asks to join.
//!
//! An unauthenticated client can cause a fetch, so each is rate limited. The agent that waits for it dials again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use spokegate_authn::oidc::{KeySet, fetch_from_origin};
use spokegate_supervisor::{RateLimiter, spawn_isolated};
use spokegate_types::names::ClusterName;
use tokio::{sync::broadcast, time::Instant};

use super::spec::{Discovery, KeySource};

/// A key that its issuer has withdrawn is accepted for this long at most.
const TTL: Duration = Duration::from_secs(300);
/// For one Spoke.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(10);
/// For all Spokes together, in each of the two limiters.
const FETCH_BURST: u32 = 50;
const FETCH_INTERVAL: Duration = Duration::from_millis(100);
/// Failures beyond this many are dropped while their reader is behind.
const FAILURE_BACKLOG: usize = 64;

#[derive(Clone)]
pub struct FetchFailure {
    pub cluster: ClusterName,
    pub cause: String,
}

pub struct KeyCache {
    state: Mutex<State>,
    /// At most one for each Spoke in each `TTL`.
    pub failures: broadcast::Sender<FetchFailure>,
}

struct State {
    entries: BTreeMap<ClusterName, Entry>,
    fetches: RateLimiter,
    /// For Spokes whose keys are cached, so that invalid tokens for those delay no other Spoke's first fetch.
    refetches: RateLimiter,
}

struct Entry {
    source: Discovery,
    attempted_at: Instant,
    keys: Option<(Arc<KeySet>, Instant)>,
    reported_at: Option<Instant>,
}

impl Default for KeyCache {
    fn default() -> Self {
        let limiter = || RateLimiter::new(FETCH_BURST, FETCH_INTERVAL);
        let state = State { entries: BTreeMap::new(), fetches: limiter(), refetches: limiter() };
        Self { state: Mutex::new(state), failures: broadcast::Sender::new(FAILURE_BACKLOG) }
    }
}

impl KeyCache {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a key of this Spoke has signed the token. If no cached one has, that starts a fetch.
    pub fn has_signed(self: &Arc<Self>, cluster: &ClusterName, source: &KeySource, token: &str) -> bool {
        let source = match source {
            KeySource::Given(keys) => return keys.has_signed(token),
            KeySource::Discovered(source) => source,
        };
        let cached = self.lock().entries.get(cluster).filter(|it| it.source == *source).and_then(|it| it.keys.clone());
        let cached = cached.filter(|(_, fetched_at)| fetched_at.elapsed() < TTL);
        let is_signed = cached.as_ref().is_some_and(|(keys, _)| keys.has_signed(token));
        if !is_signed && self.claim_fetch(cluster, source, cached.is_some()) {
            spawn_isolated(self.clone().fetch(cluster.clone(), source.clone()));
        }
        is_signed
    }

    fn claim_fetch(&self, cluster: &ClusterName, source: &Discovery, has_keys: bool) -> bool {
        let state = &mut *self.lock();
        let limiter = if has_keys { &mut state.refetches } else { &mut state.fetches };
        let is_recent = |entry: &Entry| entry.source == *source && entry.attempted_at.elapsed() < MIN_FETCH_INTERVAL;
        if state.entries.get(cluster).is_some_and(is_recent) || !limiter.try_acquire(SystemTime::now()) {
            return false;
        }
        // With the rate limit, this bounds the number of entries.
        state.entries.retain(|_, entry| entry.attempted_at.elapsed() < TTL);
        let kept = state.entries.remove(cluster).filter(|entry| entry.source == *source);
        let (keys, reported_at) = kept.map_or((None, None), |entry| (entry.keys, entry.reported_at));
        let entry = Entry { source: source.clone(), attempted_at: Instant::now(), keys, reported_at };
        state.entries.insert(cluster.clone(), entry);
        true
    }

    async fn fetch(self: Arc<Self>, cluster: ClusterName, source: Discovery) {
        let fetched = fetch_from_origin(&source.url, source.certificate_authority.as_deref()).await;
        let mut state = self.lock();
        let Some(entry) = state.entries.get_mut(&cluster).filter(|entry| entry.source == source) else { return };
        match fetched {
            Ok(keys) => entry.keys = Some((Arc::new(keys), Instant::now())),
            Err(error) if entry.reported_at.is_none_or(|at| at.elapsed() >= TTL) => {
                entry.reported_at = Some(Instant::now());
                drop(self.failures.send(FetchFailure { cluster, cause: format!("{error:#}") }));
            }
            Err(_) => {}
        }
    }
}
