//! The engine of one Envoy worker: events go in, and actions for the adapter come out.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use spokegate_types::config::FilterConfig;

use super::{
    activity::{self, Activity},
    admission::{Admission, Admitted},
    dry_runs::DryRuns,
    fair_queue::FairQueue,
    feed::{self, Feed},
    local_reply::LocalReply,
    open_streams::{self, OpenStreams},
    run_queue::RunQueue,
    shared_data::{LocalData, SharedData},
    singleflight::{GroupLookups, LastResults, RequestLookups, Singleflight, Waiter},
    stream_groups::{StreamGroups, Termination},
    stream_limiter::{Permit, StreamLimiter},
    tickets::Tickets,
    upgrades::Upgrades,
};
use crate::{
    agent,
    audit::{AuditRecord, AuthMethod},
    callout::{Callout, CalloutResponse},
    digest::Digest,
    headers::{Edits, Headers},
    hub,
    lookup::{LookupResult, Stop},
    request::Request,
    response::Scope,
    status::Denial,
    validity::{CredentialData, StreamCredential, StreamKind, Validity},
};

/// Envoy runs what a callback does to other streams after it returns, each action nested in the one
/// before, and about 300 of them overflow the VM's stack. So only this many follow each tick.
pub const ACTIONS_PER_TICK: usize = 32;
/// How often open streams are scanned for revalidation.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// Nearly all requests end before this, and so never join a stream group.
const GROUP_AGE: Duration = Duration::from_secs(1);
/// An agent cannot tell whether the holder of an opaque token still authenticates with another.
const AGENT_GRACE: Duration = Duration::from_hours(4);

pub struct Decision {
    pub outcome: Result<Edits, LocalReply>,
    /// `None` on the agent, and for an inner request, which authenticates nobody.
    pub auth_method: Option<AuthMethod>,
    /// Whether the request had to wait for a lookup, which is a cache miss.
    pub waited: bool,
    /// The filter's fields of the audit line.
    pub audit: Option<String>,
    /// It is refused while the audit spool is full, so its line goes to standard output alone.
    pub is_unspooled: bool,
}

pub enum Action {
    /// Must be followed by [`Engine::on_callout_response`] or [`Engine::retry`], even if the dispatch fails.
    Dispatch(Digest, Callout),
    /// The decision on a stream that was paused.
    Resume(u32, Decision),
    Terminate(Termination),
}

#[allow(clippy::large_enum_variant, reason = "nearly every stream is allowed, and a box would cost each an allocation")]
enum Stream {
    Paused { request: Request, results: Vec<(Digest, LookupResult)> },
    Allowed { scope: Option<(Scope, Permit)>, tracking: Tracking },
}

enum Tracking {
    /// It has no credential that could end it.
    None,
    Ungrouped {
        credential: StreamCredential,
        kind: StreamKind,
        since: Duration,
    },
    Grouped(Digest),
}

pub struct Engine {
    config: FilterConfig,
    /// Unused on an agent.
    feed: Feed,
    singleflight: Singleflight,
    streams: BTreeMap<u32, Stream>,
    /// The streams that have yet to join a group, so that a sweep does not visit every open stream.
    ungrouped: BTreeSet<u32>,
    groups: StreamGroups,
    activity: Activity,
    open_streams: OpenStreams,
    limiter: StreamLimiter,
    tickets: Tickets,
    upgrades: Upgrades,
    dry_runs: DryRuns,
    identities: agent::MappedIdentityCache,
    /// How many of the streams are paused.
    waiting: usize,
    run_queue: RunQueue,
    fair_queue: FairQueue,
    /// Holds each stream at most once.
    terminations: VecDeque<Termination>,
    actions_left: usize,
    last_sweep: Duration,
    /// When the last request was decided. It spares a response the hostcall for the time.
    last_request: Duration,
}

impl Engine {
    /// An engine that is the only worker.
    pub fn new(config: FilterConfig) -> Self {
        Self::sharing(config, Box::new(LocalData::default()))
    }

    pub fn sharing(config: FilterConfig, shared: Box<dyn SharedData>) -> Self {
        let mut singleflight = Singleflight::default();
        singleflight.configure(&config);
        Self {
            config,
            feed: Feed::default(),
            singleflight,
            streams: BTreeMap::new(),
            ungrouped: BTreeSet::new(),
            groups: StreamGroups::default(),
            activity: Activity::default(),
            open_streams: OpenStreams::default(),
            limiter: StreamLimiter::default(),
            tickets: Tickets::new(shared),
            upgrades: Upgrades::default(),
            dry_runs: DryRuns::default(),
            identities: agent::MappedIdentityCache::default(),
            waiting: 0,
            run_queue: RunQueue::default(),
            fair_queue: FairQueue::default(),
            terminations: VecDeque::new(),
            actions_left: ACTIONS_PER_TICK,
            last_sweep: Duration::ZERO,
            last_request: Duration::ZERO,
        }
    }

    /// The new configuration also applies to paused requests and open streams.
    pub fn configure(&mut self, config: FilterConfig) {
        self.singleflight.configure(&config);
        self.groups.make_due(|_| true);
        (self.config, self.identities) = (config, agent::MappedIdentityCache::default());
        self.end_unrecorded();
    }

    /// `None` means that the stream must pause; an [`Action::Resume`] gives its decision later.
    pub fn on_arrival(&mut self, stream: u32, request: Request, now: Duration) -> Option<Decision> {
        let request = match &self.config {
            // The fleet API bounds its own fan-out.
            FilterConfig::Hub(config) if !request.is_inner => {
                let (fleet, mut lookups) =
                    (self.feed.last_known(), LastResults { singleflight: &mut self.singleflight, now });
                self.fair_queue.offer(
                    stream,
                    request,
                    |request| hub::flow(config, fleet, request, &mut lookups),
                    now,
                )?
            }
            _ => request,
        };
        self.on_request(stream, request, now)
    }

    /// The same, once it is the request's turn.
    pub(crate) fn on_request(&mut self, stream: u32, request: Request, now: Duration) -> Option<Decision> {
        self.decide(stream, request, Vec::new(), now)
    }

    /// Returns new audit fields, if the body changes them. `read` gives these `size` bytes, and is called only for a body
    /// that may.
    pub fn on_request_body(
        &mut self,
        stream: u32,
        size: usize,
        end: bool,
        read: impl FnOnce() -> Vec<u8>,
    ) -> Option<String> {
        self.dry_runs.on_body(stream, size, end, read)
    }

    /// `None` if the response needs no check, in which case `headers` is not called. `details` gives Envoy's response
    /// code details.
    pub fn on_response(
        &mut self,
        stream: u32,
        headers: impl FnOnce() -> Headers,
        details: impl FnOnce() -> String,
    ) -> Option<Result<Edits, LocalReply>> {
        self.fair_queue.release(stream);
        let Stream::Allowed { scope: Some((scope, permit)), tracking } = self.streams.get(&stream)? else {
            let has_failed = self.tickets.is_held_by(stream) && headers().text(":status") == Some("503");
            return has_failed.then(|| hub::fleet_api_failure(&details())).flatten().map(|denial| Err(denial.into()));
        };
        let headers = headers();
        let denial = match headers.text(":status") {
            Some("503") => {
                let spoke = self.feed.last_known().spokes.get(permit.cluster());
                hub::upstream_failure(permit.cluster(), spoke.and_then(|spoke| spoke.outage.as_ref()), &details())
            }
            Some("401") => hub::rejected_agent_token(permit.cluster(), scope, &headers),
            _ => None,
        };
        if let Some(denial) = denial {
            return Some(Err(denial.into()));
        }
        // Only its API server's response shows that a pass-through token is valid. A Service may accept any token.
        if let Tracking::Ungrouped { credential: held @ StreamCredential { caller: None, .. }, .. } = tracking
            && scope.service_host.is_none()
            && headers.text(":status").is_some_and(|status| status == "101" || status.starts_with('2'))
        {
            held.user().iter().for_each(|user| self.activity.authenticated(user));
        }
        let mut outcome = scope.confine(&headers);
        if let (Some("403"), Ok(edits)) = (headers.text(":status"), &mut outcome) {
            let caller = match tracking {
                Tracking::Ungrouped { credential, .. } => credential.caller.as_ref(),
                Tracking::Grouped(key) => self.groups.get(key).and_then(|group| group.credential.caller.as_ref()),
                Tracking::None => None,
            };
            let (fleet, now) = (self.feed.last_known(), self.last_request);
            if let Some(hint) = caller.and_then(|it| hub::access::hint(fleet, it.subject(), permit.cluster(), now)) {
                edits.add("warning", Denial::new(403, hint).warning());
            }
        }
        Some(outcome.map_err(LocalReply::from))
    }

    /// Returns new audit fields, if the response to an upgrade changes them.
    pub fn on_upgrade_response(&mut self, stream: u32, headers: &Headers) -> Option<String> {
        self.upgrades.on_response(stream, headers)
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.config, FilterConfig::Agent(_))
    }

    pub fn on_done(&mut self, stream: u32) {
        self.dry_runs.remove(stream);
        self.tickets.close(stream);
        self.open_streams.end(stream);
        self.fair_queue.release(stream);
        self.upgrades.remove(stream);
        match self.streams.remove(&stream) {
            Some(Stream::Paused { .. }) => {
                self.waiting -= 1;
                self.feed.waiters.remove(&stream);
            }
            Some(Stream::Allowed { tracking: Tracking::Grouped(key), .. }) => self.groups.remove(&key, stream),
            _ => _ = self.ungrouped.remove(&stream),
        }
    }

    pub fn on_callout_response(&mut self, key: Digest, response: &CalloutResponse) {
        if key == activity::CALLOUT_KEY {
            return self.activity.on_response(response);
        }
        if key == open_streams::CALLOUT_KEY {
            return self.open_streams.on_response(response);
        }
        if key == feed::CALLOUT_KEY {
            let affected = self.feed.on_response(response);
            if !affected.is_empty() {
                self.groups.make_due(|credential| credential.cluster.as_ref().is_some_and(|it| affected.contains(it)));
            }
            return self.run_queue.push(std::mem::take(&mut self.feed.waiters).into_iter().map(Waiter::Stream));
        }
        let side = if self.is_agent() { "managed cluster" } else { "hub" };
        let Some((result, waiters)) = self.singleflight.finish(key, response, side) else { return };
        self.run_queue.push(waiters.into_iter().filter(|waiter| {
            let results = match waiter {
                Waiter::Stream(stream) => match self.streams.get_mut(stream) {
                    Some(Stream::Paused { results, .. }) => Some(results),
                    _ => None,
                },
                Waiter::StreamGroup(key) => self.groups.get(key).map(|group| &mut group.results),
            };
            results.map(|results| results.push((key, result.clone()))).is_some()
        }));
    }

    /// For a callout that will get no response, because its root context was deleted.
    pub fn retry(&mut self, key: Digest) {
        match key {
            feed::CALLOUT_KEY => self.feed.make_due(),
            open_streams::CALLOUT_KEY => self.open_streams.on_response(&CalloutResponse { status: None, body: &[] }),
            _ => self.singleflight.retry(key),
        }
    }

    /// The longest delay before [`Self::tick`] must be called. `None` when idle.
    pub fn tick_period(&self) -> Option<Duration> {
        let has_callouts = self.singleflight.has_callouts() || (self.feed.is_due() && !self.is_agent());
        if has_callouts || !self.run_queue.is_empty() || !self.terminations.is_empty() || self.fair_queue.needs_tick() {
            return Some(Duration::from_millis(1));
        }
        let is_idle = self.streams.is_empty() && self.activity.is_idle() && self.actions_left == ACTIONS_PER_TICK;
        (!is_idle || !self.open_streams.is_idle() || self.feed.is_delayed()).then_some(SWEEP_INTERVAL)
    }

    pub fn tick(&mut self, now: Duration) {
        self.actions_left = ACTIONS_PER_TICK;
        self.fair_queue.tick(now);
        // A timer may fire a little early.
        if now.abs_diff(self.last_sweep) < SWEEP_INTERVAL / 2 {
            return;
        }
        self.last_sweep = now;
        self.tickets.renew(now);
        if self.feed.is_delayed() {
            self.feed.make_due();
        }
        self.ungrouped.retain(|&id| {
            let Some(Stream::Allowed { tracking, .. }) = self.streams.get_mut(&id) else { return false };
            if matches!(tracking, Tracking::Ungrouped { since, .. } if now.abs_diff(*since) >= GROUP_AGE)
                && let Tracking::Ungrouped { credential, kind, since } = std::mem::replace(tracking, Tracking::None)
            {
                *tracking = Tracking::Grouped(self.groups.add(id, kind, credential, since));
            }
            matches!(tracking, Tracking::Ungrouped { .. })
        });
        if !self.is_agent() {
            let has_changed = self.feed.take_access_change();
            let check = |credential: &_| hub::access::check_stream(self.feed.last_known(), credential, now);
            for (key, terminations) in self.groups.check_access(has_changed, now, check) {
                self.terminate(&key, terminations);
            }
            if has_changed {
                self.end_unrecorded();
            }
        }
        self.run_queue.push(self.groups.take_due(now).map(Waiter::StreamGroup));
    }

    /// `None` if there is nothing to do before the next tick.
    pub fn next_action(&mut self, now: Duration) -> Option<Action> {
        while self.actions_left > 0 {
            let action = match self.next_callout(now) {
                Some((key, callout)) => Some(Action::Dispatch(key, callout)),
                None => match self.terminations.pop_front() {
                    Some(next) => self.streams.contains_key(&next.stream).then_some(Action::Terminate(next)),
                    None => match self.run_queue.pop(|stream| self.streams.contains_key(&stream)) {
                        Some(Waiter::Stream(stream)) => self.resume(stream, now),
                        Some(Waiter::StreamGroup(key)) => self.revalidate(key, now).and(None),
                        None => {
                            let (stream, request) = self.fair_queue.pop(now)?;
                            self.start_queued(stream, request, now)
                        }
                    },
                },
            };
            self.actions_left -= 1;
            if action.is_some() {
                return action;
            }
        }
        None
    }

    fn next_callout(&mut self, now: Duration) -> Option<(Digest, Callout)> {
        let poll = (!self.is_agent()).then(|| Some((feed::CALLOUT_KEY, self.feed.take_callout(now)?))).flatten();
        poll.or_else(|| self.singleflight.next_callout())
            .or_else(|| Some((activity::CALLOUT_KEY, self.activity.take_report(now)?)))
            .or_else(|| Some((open_streams::CALLOUT_KEY, self.open_streams.take_report(now)?)))
    }

    fn resume(&mut self, stream: u32, now: Duration) -> Option<Action> {
        let Stream::Paused { request, results } = self.streams.remove(&stream)? else { return None };
        self.waiting -= 1;
        Some(Action::Resume(stream, self.decide(stream, request, results, now)?))
    }

    fn start_queued(&mut self, stream: u32, request: Request, now: Duration) -> Option<Action> {
        let decision = self.on_request(stream, request, now);
        if decision.as_ref().is_none_or(|decision| decision.outcome.is_err()) {
            self.fair_queue.release(stream);
        }
        Some(Action::Resume(stream, decision?))
    }

    fn revalidate(&mut self, key: Digest, now: Duration) -> Option<()> {
        let group = self.groups.get(&key)?;
        let mut lookups = GroupLookups::new(&mut self.singleflight, key, &group.results, now);
        let (credential, has_expired) = (&group.credential, group.has_expired(now));
        let is_orphaned = matches!(&credential.data, CredentialData::Ticket(id) if !self.tickets.is_open(id, now));
        let (validity, grace, activity) = match &self.config {
            _ if is_orphaned => (Ok(Validity::Revoked("its fleet request has ended".into())), Duration::ZERO, None),
            FilterConfig::Hub(config) => (
                hub::revalidate(config, self.feed.last_known(), credential, has_expired, &mut lookups),
                Duration::from_secs(config.expired_stream_grace_seconds),
                Some(&mut self.activity),
            ),
            FilterConfig::Agent(_) => (agent::revalidate(credential, has_expired, &mut lookups), AGENT_GRACE, None),
        };
        let until = lookups.until;
        let terminations = group.finish_check(validity.ok()?, until, grace, activity, now);
        self.terminate(&key, terminations);
        Some(())
    }

    fn end_unrecorded(&mut self) {
        let FilterConfig::Hub(config) = &self.config else { return };
        let queued: BTreeSet<u32> = self.terminations.iter().map(|it| it.stream).collect();
        for termination in self.upgrades.take_forbidden(config, self.feed.last_known()) {
            let group = match self.streams.get(&termination.stream) {
                _ if queued.contains(&termination.stream) => continue,
                Some(Stream::Allowed { tracking: Tracking::Grouped(key), .. }) => *key,
                _ => Digest::default(),
            };
            self.terminate(&group, vec![termination]);
        }
    }

    fn terminate(&mut self, group: &Digest, terminations: Vec<Termination>) {
        for termination in terminations {
            if termination.reset
                && let Some(Stream::Allowed { tracking, .. }) = self.streams.get_mut(&termination.stream)
            {
                *tracking = Tracking::None;
                self.groups.remove(group, termination.stream);
            }
            self.terminations.push_back(termination);
        }
    }

    fn decide(
        &mut self,
        stream: u32,
        request: Request,
        mut results: Vec<(Digest, LookupResult)>,
        now: Duration,
    ) -> Option<Decision> {
        self.last_request = now;
        let waited = !results.is_empty();
        let (singleflight, waiting) = (&mut self.singleflight, self.waiting);
        let mut lookups =
            RequestLookups { singleflight, stream, results: &mut results, waiting, is_inner: request.is_inner, now };
        let (mut record, mut waits_for_feed) = (AuditRecord::default(), false);
        let mut ungrouped = |(credential, kind)| {
            self.ungrouped.insert(stream);
            Tracking::Ungrouped { credential, kind, since: now }
        };
        let (result, hub) = match &self.config {
            FilterConfig::Agent(config) => {
                let result = agent::decide(config, &request, &mut self.identities, &mut lookups).map(|allowed| {
                    if let Some(credential) = allowed.credential {
                        self.streams.insert(stream, Stream::Allowed { scope: None, tracking: ungrouped(credential) });
                    }
                    Ok(allowed.edits)
                });
                (result, None)
            }
            FilterConfig::Hub(config) => {
                let fleet = match self.feed.current(now) {
                    Err(Stop::Pending) if waiting >= config.limits.streams_per_cluster as usize => {
                        Err(Denial::new(429, "too many requests wait for the list of clusters; try again").into())
                    }
                    fleet => fleet,
                };
                waits_for_feed = matches!(fleet, Err(Stop::Pending));
                let (limiter, tickets, activity) = (&self.limiter, &mut self.tickets, &mut self.activity);
                let (upgrades, seed) = (&mut self.upgrades, self.feed.seed());
                let admission = Admission { config, limiter, tickets, upgrades, activity, seed, stream, now };
                let result = admission.decide(fleet, &request, &mut lookups, &mut record).map(|it| match it {
                    Admitted::Forwarded { edits, scope, credential } => {
                        let tracking = credential.map_or(Tracking::None, ungrouped);
                        self.streams.insert(stream, Stream::Allowed { scope, tracking });
                        Ok(edits)
                    }
                    Admitted::Answered(reply) => Err(reply),
                });
                (result, Some(config))
            }
        };
        let outcome = match result {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Deny(denial)) => Err(denial),
            Err(Stop::Pending) => {
                self.streams.insert(stream, Stream::Paused { request, results });
                self.waiting += 1;
                self.feed.waiters.extend(waits_for_feed.then_some(stream));
                return None;
            }
        };
        let denial = outcome.as_ref().err().filter(|it| it.location.is_none()).map(|it| it.message.as_str());
        let audit = hub.filter(|config| config.audit).map(|_| record.json_fields(&request, denial));
        let is_unspooled = denial.is_some() && self.feed.is_spool_full();
        let is_listed = record.is_long_running && !request.is_inner && hub.is_some_and(|it| it.fleet_api.is_some());
        if is_listed && matches!(outcome, Ok(Ok(_))) {
            self.open_streams.start(stream, audit.clone().unwrap_or_else(|| record.json_fields(&request, None)), now);
        }
        let auth_method = hub.filter(|_| !request.is_inner).map(|_| record.auth_method);
        if let (Ok(Ok(_)), Some(fields), Some(reader)) = (&outcome, &audit, record.into_options_reader()) {
            self.dry_runs.add(stream, reader, fields.clone());
        }
        let outcome = outcome.unwrap_or_else(|denial| Err(LocalReply::for_request(denial, &request)));
        Some(Decision { outcome, auth_method, waited, audit, is_unspooled })
    }
}
