//! Singleflight over the token cache: one callout per lookup, and a rate limit for unauthenticated clients.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use spokegate_types::config::{FilterConfig, Limits};

use super::{
    cache::{Entry, LookupCache},
    jwt_cache::JwtCache,
    stream_groups::CHECK_PERIOD,
};
use crate::{
    callout::{Callout, CalloutResponse, ResponseParser},
    credential::Token,
    digest::{Digest, DigestBuilder},
    jwt::JwtSummary,
    lookup::{Lookup, LookupResult, Lookups, Stop},
    status::Denial,
};

/// Of the requests that may be paused, one in this many may wait for one issuer's keys. Anyone can cause that wait, and
/// it takes seconds. A single waiter is enough to have a new key fetched.
const KEY_FETCH_SHARE: usize = 100;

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
    limiter: Option<LimiterKind>,
}

/// Each kind has a rate limit of its own, so that a flood or a hung issuer blocks only that kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LimiterKind {
    Authentication,
    Authorization,
    /// The gate's reviews of single clusters for a fleet query, which come by the thousand.
    FanOut,
    /// The lookups for a token whose `kid` this issuer has not published.
    UnknownKey {
        issuer: usize,
    },
}

impl LimiterKind {
    fn of(lookup: &Lookup, is_inner: bool) -> Self {
        match *lookup {
            Lookup::SubjectAccessReview { attrs, .. } if is_inner && !attrs.name.is_empty() => Self::FanOut,
            Lookup::SubjectAccessReview { .. } => Self::Authorization,
            Lookup::JwksRefresh { issuer, .. } => Self::UnknownKey { issuer },
            Lookup::Oidc { issuer, trusted, jwt, .. } if !trusted.keys.contains_key(&jwt.key_id) => {
                Self::UnknownKey { issuer }
            }
            _ => Self::Authentication,
        }
    }
}

/// Limits the rate and concurrency of lookups that have no positive cache entry.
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
    jwts: JwtCache,
    /// The callouts that the adapter has yet to dispatch.
    unsent: VecDeque<Digest>,
    ttl: Duration,
    limits: Limits,
    issuers: Digest,
    in_flight: BTreeMap<Digest, InFlight>,
    limiters: BTreeMap<LimiterKind, RateLimiter>,
    /// The requests that wait for a JWKS refresh: how many for each issuer, and for each of its callouts.
    key_waiters: BTreeMap<usize, BTreeMap<Digest, usize>>,
}

impl Singleflight {
    pub fn configure(&mut self, config: &FilterConfig) {
        let mut issuers = DigestBuilder::default();
        let (seconds, limits) = match config {
            FilterConfig::Hub(hub) => {
                for trusted in &hub.issuers {
                    issuers.add(&[&serde_json::to_string(&trusted.rules).unwrap_or_default()]);
                }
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

    /// Starts a callout unless one is in flight. `None` if `limiter` refuses it.
    fn start(
        &mut self,
        key: Digest,
        lookup: &Lookup,
        limiter: Option<LimiterKind>,
        now: Duration,
    ) -> Option<&mut InFlight> {
        if !self.in_flight.contains_key(&key) {
            if limiter.is_some_and(|kind| !self.limiters.entry(kind).or_default().try_acquire(&self.limits, now)) {
                return None;
            }
            let (callout, parser) = Callout::for_lookup(lookup);
            self.unsent.push_back(key);
            self.in_flight.insert(key, InFlight { callout, parser, started_at: now, waiters: Vec::new(), limiter });
        }
        self.in_flight.get_mut(&key)
    }

    fn may_wait_for_keys(&self, lookup: &Lookup) -> bool {
        let Lookup::JwksRefresh { issuer, .. } = lookup else { return true };
        let waiting: usize = self.key_waiters.get(issuer).into_iter().flat_map(BTreeMap::values).sum();
        waiting < (self.limits.streams_per_cluster as usize).div_ceil(KEY_FETCH_SHARE)
    }

    /// Caches the result, and returns it with its waiters.
    pub fn finish(&mut self, key: Digest, resp: &CalloutResponse, side: &str) -> Option<(LookupResult, Vec<Waiter>)> {
        let InFlight { parser, started_at, waiters, limiter, .. } = self.in_flight.remove(&key)?;
        if let Some(kind) = limiter {
            self.limiters.entry(kind).or_default().in_flight -= 1;
        }
        self.key_waiters.values_mut().for_each(|callouts| _ = callouts.remove(&key));
        let result = parser.parse(resp, side);
        if !matches!(result, LookupResult::Unavailable(_)) {
            self.cache.insert(key, Entry { result: result.clone(), started_at });
        }
        Some((result, waiters))
    }
}

/// The lookups of one run of a request's decision.
pub(super) struct RequestLookups<'a> {
    pub singleflight: &'a mut Singleflight,
    pub stream: u32,
    /// The results that this request has had. It keeps them, so that it finishes even with a TTL of zero.
    pub results: &'a mut Vec<(Digest, LookupResult)>,
    /// How many other requests are paused, on any lookup.
    pub waiting: usize,
    /// Whether the fleet API has sent the request.
    pub is_inner: bool,
    pub now: Duration,
}

impl Lookups for RequestLookups<'_> {
    fn jwt(&mut self, token: &Token) -> Option<Rc<JwtSummary>> {
        self.singleflight.jwts.get_or_parse(token)
    }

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
        let limiter = (!was_positive).then(|| LimiterKind::of(lookup, self.is_inner));
        if let Some((age, result)) = fresh {
            // Refresh ahead in the last fifth of the TTL, so that frequent callers never wait.
            if age >= ttl - ttl / 5 {
                self.singleflight.start(key, lookup, limiter, self.now);
            }
            self.results.push((key, result.clone()));
            return Ok(result);
        }
        let too_many = || Denial::new(429, "too many lookups such as TokenReviews are pending; try again");
        // Paused requests hold memory. Callers with a positive cache entry get twice the limit.
        let max_waiting =
            (self.singleflight.limits.streams_per_cluster as usize).saturating_mul(1 + usize::from(was_positive));
        let has_room = self.waiting < max_waiting && self.singleflight.may_wait_for_keys(lookup);
        let in_flight = has_room.then(|| self.singleflight.start(key, lookup, limiter, self.now));
        let Some(in_flight) = in_flight.flatten() else {
            // A flood must not cost a caller the good token that it sends beside a certificate that was refused before.
            let stale = self.singleflight.cache.get(&key).map(|entry| entry.result.clone());
            return stale.filter(|it| matches!(it, LookupResult::CertRefused(_))).ok_or_else(|| too_many().into());
        };
        in_flight.waiters.push(Waiter::Stream(self.stream));
        if let Lookup::JwksRefresh { issuer, .. } = *lookup {
            *self.singleflight.key_waiters.entry(issuer).or_default().entry(key).or_default() += 1;
        }
        Err(Stop::Pending)
    }
}

/// Starts no callout, and gives results of any age. So it may order requests, and never decide one.
pub(super) struct LastResults<'a> {
    pub singleflight: &'a mut Singleflight,
    pub now: Duration,
}

impl Lookups for LastResults<'_> {
    fn jwt(&mut self, token: &Token) -> Option<Rc<JwtSummary>> {
        self.singleflight.jwts.get_or_parse(token)
    }

    fn now(&self) -> Duration {
        self.now
    }

    fn get(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop> {
        let entry = self.singleflight.cache.get(&lookup.cache_key(&self.singleflight.issuers));
        entry.map(|entry| entry.result.clone()).ok_or(Stop::Pending)
    }
}

/// The lookups of one run of a stream group's revalidation. They are not rate limited, or a flood of invalid tokens
/// could keep revoked streams open; the number of groups bounds them.
pub(super) struct GroupLookups<'a> {
    singleflight: &'a mut Singleflight,
    group: Digest,
    results: &'a [(Digest, LookupResult)],
    now: Duration,
    /// When the first of the results that it returned goes stale.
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
        // Other results change only with the configuration, which changes their cache keys too.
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
        if let Some(in_flight) = self.singleflight.start(key, lookup, None, self.now) {
            in_flight.waiters.push(Waiter::StreamGroup(self.group));
        }
        Err(Stop::Pending)
    }
}
