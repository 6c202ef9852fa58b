//! Questions under way: one callout for any number of requests, and a budget for strangers.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use spokegate_types::config::{FilterConfig, Limits};

use super::{
    cache::{Entry, LookupCache},
    stream_groups::CHECK_PERIOD,
};
use crate::{
    callout::{Callout, CalloutResponse, ResponseParser},
    digest::{Digest, DigestBuilder},
    lookup::{Lookup, LookupResult, Lookups, Stop},
    status::Denial,
};

#[derive(Clone, Copy)]
pub(super) enum Waiter {
    Stream(u32),
    StreamGroup(Digest),
}

struct InFlight {
    callout: Callout,
    parser: ResponseParser,
    started_at: Duration,
    waiters: Vec<Waiter>,
    limiter: Option<usize>,
}

/// Bounds the questions that were never answered with a yes.
#[derive(Default)]
struct RateLimiter {
    second: u64,
    started: u32,
    in_flight: u32,
}

impl RateLimiter {
    fn try_acquire(&mut self, limits: &Limits, now: Duration) -> bool {
        if self.second != now.as_secs() {
            (self.second, self.started) = (now.as_secs(), 0);
        }
        let allowed = self.started < limits.reviews_per_second && self.in_flight < limits.pending_reviews;
        self.started += u32::from(allowed);
        self.in_flight += u32::from(allowed);
        allowed
    }
}

#[derive(Default)]
pub(super) struct Singleflight {
    cache: LookupCache,
    /// The callouts that the adapter has yet to start.
    unsent: VecDeque<Digest>,
    ttl: Duration,
    limits: Limits,
    issuers: Digest,
    in_flight: BTreeMap<Digest, InFlight>,
    /// Anyone can flood one kind of question, and an issuer can hang. Neither must stop the other kinds.
    limiters: [RateLimiter; 3],
}

impl Singleflight {
    pub fn configure(&mut self, config: &FilterConfig) {
        let mut issuers = DigestBuilder::default();
        let (seconds, limits) = match config {
            FilterConfig::Hub(hub) => {
                issuers.add(&[&serde_json::to_string(&hub.issuers).unwrap_or_default()]);
                (hub.cache_seconds, hub.limits)
            }
            FilterConfig::Agent(agent) => (agent.cache_seconds, agent.limits),
        };
        (self.ttl, self.limits, self.issuers) = (Duration::from_secs(seconds), limits, issuers.finish());
    }

    pub fn has_callouts(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn next_callout(&mut self) -> Option<(Digest, Callout)> {
        let key = self.unsent.pop_front()?;
        Some((key, self.in_flight.get(&key)?.callout.clone()))
    }

    pub fn retry(&mut self, key: Digest) {
        self.unsent.extend(self.in_flight.contains_key(&key).then_some(key));
    }

    /// Starts a callout unless one is under way. `None` if the budget does not allow it.
    fn start(&mut self, key: Digest, lookup: &Lookup, was_positive: bool, now: Duration) -> Option<&mut InFlight> {
        if !self.in_flight.contains_key(&key) {
            let limiter = (!was_positive).then_some(match lookup {
                Lookup::SubjectAccessReview { .. } => 0,
                Lookup::JwksRefresh { .. } => 1,
                _ => 2,
            });
            if limiter.is_some_and(|index| !self.limiters[index].try_acquire(&self.limits, now)) {
                return None;
            }
            let (callout, parser) = Callout::for_lookup(lookup);
            self.unsent.push_back(key);
            self.in_flight.insert(key, InFlight { callout, parser, started_at: now, waiters: Vec::new(), limiter });
        }
        self.in_flight.get_mut(&key)
    }

    /// The answer, and those who wait for it.
    pub fn finish(
        &mut self,
        key: Digest,
        response: &CalloutResponse,
        side: &str,
    ) -> Option<(LookupResult, Vec<Waiter>)> {
        let InFlight { parser, started_at, waiters, limiter, .. } = self.in_flight.remove(&key)?;
        if let Some(index) = limiter {
            self.limiters[index].in_flight -= 1;
        }
        let result = parser.parse(response, side);
        if !matches!(result, LookupResult::Unavailable(_)) {
            self.cache.insert(key, Entry { result: result.clone(), started_at });
        }
        Some((result, waiters))
    }
}

/// The oracle of one run of one request's decision.
pub(super) struct RequestLookups<'a> {
    pub singleflight: &'a mut Singleflight,
    pub stream: u32,
    /// The answers that this request has had. It keeps them, so it ends even with a cache time of zero.
    pub results: &'a mut Vec<(Digest, LookupResult)>,
    /// How many other requests wait, for any answer.
    pub waiting: usize,
    pub now: Duration,
}

impl Lookups for RequestLookups<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn get(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop> {
        let key = lookup.cache_key(&self.singleflight.issuers);
        if let Some((_, result)) = self.results.iter().find(|(other, _)| *other == key) {
            return Ok(result.clone());
        }
        let ttl = self.singleflight.ttl;
        let (was_positive, fresh) = self.singleflight.cache.get(&key).map_or((false, None), |entry| {
            let age = self.now.checked_sub(entry.started_at).filter(|age| *age < ttl);
            (entry.is_positive(), age.map(|age| (age, entry.result.clone())))
        });
        if let Some((age, result)) = fresh {
            // A busy entry is renewed in its last fifth, so that its callers never wait.
            if age >= ttl - ttl / 5 {
                self.singleflight.start(key, lookup, was_positive, self.now);
            }
            self.results.push((key, result.clone()));
            return Ok(result);
        }
        let too_many = || Denial::new(429, "too many new credentials or permissions are under review; try again");
        // Each holds memory. As many again are kept for callers who were accepted before.
        let max_waiting =
            (self.singleflight.limits.streams_per_cluster as usize).saturating_mul(1 + usize::from(was_positive));
        let has_room = self.waiting < max_waiting;
        let in_flight = has_room.then(|| self.singleflight.start(key, lookup, was_positive, self.now));
        let in_flight = in_flight.flatten().ok_or_else(too_many)?;
        in_flight.waiters.push(Waiter::Stream(self.stream));
        Err(Stop::Pending)
    }
}

/// The oracle of one run of one session's check. No rate limit holds it up, or a flood of bad tokens
/// could keep revoked streams open; the number of sessions bounds it.
pub(super) struct GroupLookups<'a> {
    singleflight: &'a mut Singleflight,
    group: Digest,
    results: &'a [(Digest, LookupResult)],
    now: Duration,
    /// When the first of the answers that it gave is too old.
    pub until: Duration,
}

impl<'a> GroupLookups<'a> {
    pub fn new(
        singleflight: &'a mut Singleflight,
        group: Digest,
        results: &'a [(Digest, LookupResult)],
        now: Duration,
    ) -> Self {
        Self { singleflight, group, results, now, until: now.saturating_add(CHECK_PERIOD) }
    }
}

impl Lookups for GroupLookups<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn get(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop> {
        let key = lookup.cache_key(&self.singleflight.issuers);
        // The other answers change with the configuration, and their keys change with it.
        let is_review = matches!(lookup, Lookup::TokenReview { .. } | Lookup::SubjectAccessReview { .. });
        let ttl = if is_review { CHECK_PERIOD } else { self.singleflight.ttl.max(CHECK_PERIOD) };
        let is_fresh = |entry: &&Entry| self.now.checked_sub(entry.started_at).is_some_and(|age| age < ttl);
        if let Some(entry) = self.singleflight.cache.get(&key).filter(is_fresh) {
            self.until = self.until.min(entry.started_at.saturating_add(ttl));
            return Ok(entry.result.clone());
        }
        if let Some((_, result)) = self.results.iter().find(|(other, _)| *other == key) {
            return Ok(result.clone());
        }
        if let Some(in_flight) = self.singleflight.start(key, lookup, true, self.now) {
            in_flight.waiters.push(Waiter::StreamGroup(self.group));
        }
        Err(Stop::Pending)
    }
}
