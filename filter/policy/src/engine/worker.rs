//! The engine of one Envoy worker: events go in, and actions for the adapter come out.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use spokegate_types::config::FilterConfig;

use super::{
    activity::{self, Activity},
    rejection::Rejection,
    run_queue::RunQueue,
    sessions::{Ending, Sessions},
    singleflight::{Consultation, Inquiries, Revalidation, Waiter},
    stream_limiter::{Seat, Seating},
};
use crate::{
    agent,
    audit::{Record, SignIn},
    callout::{Callout, Reply},
    fingerprint::Key,
    headers::{Edits, Headers},
    hub,
    lookup::{Answer, Halt},
    request::Request,
    response::Scope,
    validity::{StreamCredential, StreamKind},
};

/// Envoy runs what a callback does to other streams after it returns, each action nested in the one
/// before, and about 300 of them overflow the VM's stack. So only this many follow each tick.
pub const ACTIONS_PER_TICK: usize = 32;
/// How often open streams are looked at.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// Nearly all requests end before this, and so never cost a session.
const SESSION_AGE: Duration = Duration::from_secs(1);
/// An agent cannot tell whether the holder of an opaque token still authenticates with another.
const AGENT_GRACE: Duration = Duration::from_hours(4);

pub struct Verdict {
    pub outcome: Result<Edits, Rejection>,
    /// `None` on the agent.
    pub sign_in: Option<SignIn>,
    /// Whether the request had to wait for a review.
    pub waited: bool,
    /// Our part of the audit line.
    pub audit: Option<String>,
}

pub enum Action {
    /// It must get an [`Engine::reply`] or an [`Engine::repeat`], even if it cannot be sent.
    Call(Key, Callout),
    /// The verdict on a stream that was paused.
    Resume(u32, Verdict),
    End(Ending),
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every stream is admitted, and a box would cost each an allocation"
)]
enum Stream {
    Waiting { request: Request, answers: Vec<(Key, Answer)> },
    Admitted { scope: Option<(Scope, Seat)>, tracking: Tracking },
}

enum Tracking {
    /// It has no credential that could end it.
    None,
    Young {
        credential: StreamCredential,
        kind: StreamKind,
        admitted: Duration,
    },
    InSession(Key),
}

pub struct Engine {
    config: FilterConfig,
    inquiries: Inquiries,
    streams: BTreeMap<u32, Stream>,
    sessions: Sessions,
    activity: Activity,
    seating: Seating,
    visitors: agent::Visitors,
    /// How many of the streams are waiting.
    waiting: usize,
    runnable: RunQueue,
    /// Each stream is in it once at most.
    endings: VecDeque<Ending>,
    actions_left: usize,
    last_sweep: Duration,
}

impl Engine {
    pub fn new(config: FilterConfig) -> Self {
        let mut inquiries = Inquiries::default();
        inquiries.configure(&config);
        Self {
            config,
            inquiries,
            streams: BTreeMap::new(),
            sessions: Sessions::default(),
            activity: Activity::default(),
            seating: Seating::default(),
            visitors: agent::Visitors::default(),
            waiting: 0,
            runnable: RunQueue::default(),
            endings: VecDeque::new(),
            actions_left: ACTIONS_PER_TICK,
            last_sweep: Duration::ZERO,
        }
    }

    /// It counts for requests that are waiting and for open streams too.
    pub fn configure(&mut self, config: FilterConfig) {
        self.inquiries.configure(&config);
        self.sessions.make_all_due();
        (self.config, self.visitors) = (config, agent::Visitors::default());
    }

    /// `None` means that the stream must pause; an [`Action::Resume`] gives its verdict later.
    pub fn request(&mut self, stream: u32, request: Request, now: Duration) -> Option<Verdict> {
        self.decide(stream, request, Vec::new(), now)
    }

    /// `None` if the stream's response is not ours to check. Only then are its headers not read.
    pub fn response(&mut self, stream: u32, headers: impl FnOnce() -> Headers) -> Option<Result<Edits, Rejection>> {
        let Stream::Admitted { scope: Some((scope, _)), tracking } = self.streams.get(&stream)? else { return None };
        let headers = headers();
        // Only its cluster can say that a pass-through token still authenticates. A Service may take any.
        if let Tracking::Young { credential: own @ StreamCredential { caller: None, .. }, .. } = tracking
            && scope.service_host.is_none()
            && headers.text(":status").is_some_and(|status| status == "101" || status.starts_with('2'))
        {
            own.user().iter().for_each(|user| self.activity.authenticated(user));
        }
        Some(scope.confine(&headers).map_err(Rejection::from))
    }

    pub fn is_agent(&self) -> bool {
        matches!(self.config, FilterConfig::Agent(_))
    }

    pub fn done(&mut self, stream: u32) {
        match self.streams.remove(&stream) {
            Some(Stream::Waiting { .. }) => self.waiting -= 1,
            Some(Stream::Admitted { tracking: Tracking::InSession(key), .. }) => self.sessions.remove(&key, stream),
            _ => {}
        }
    }

    pub fn reply(&mut self, key: Key, reply: &Reply) {
        if key == activity::KEY {
            return self.activity.reply(reply);
        }
        let side = if self.is_agent() { "managed cluster" } else { "hub" };
        let Some((answer, waiters)) = self.inquiries.finish(key, reply, side) else { return };
        self.runnable.push(waiters.into_iter().filter(|waiter| {
            let answers = match waiter {
                Waiter::Stream(stream) => match self.streams.get_mut(stream) {
                    Some(Stream::Waiting { answers, .. }) => Some(answers),
                    _ => None,
                },
                Waiter::Session(key) => self.sessions.get(key).map(|session| &mut session.answers),
            };
            answers.map(|answers| answers.push((key, answer.clone()))).is_some()
        }));
    }

    /// For a callout that will get no reply, since the root context that made it has gone.
    pub fn repeat(&mut self, key: Key) {
        self.inquiries.repeat(key);
    }

    /// Within which time [`Self::tick`] must be called, if at all.
    pub fn tick_period(&self) -> Option<Duration> {
        if self.inquiries.has_callouts() || !self.runnable.is_empty() || !self.endings.is_empty() {
            return Some(Duration::from_millis(1));
        }
        let is_idle = self.streams.is_empty() && self.activity.is_idle() && self.actions_left == ACTIONS_PER_TICK;
        (!is_idle).then_some(SWEEP_INTERVAL)
    }

    pub fn tick(&mut self, now: Duration) {
        self.actions_left = ACTIONS_PER_TICK;
        // A timer may fire a little early.
        if now.abs_diff(self.last_sweep) < SWEEP_INTERVAL / 2 {
            return;
        }
        self.last_sweep = now;
        for (&id, stream) in &mut self.streams {
            if let Stream::Admitted { tracking, .. } = stream
                && matches!(tracking, Tracking::Young { admitted, .. } if now.abs_diff(*admitted) >= SESSION_AGE)
                && let Tracking::Young { credential, kind, admitted } = std::mem::replace(tracking, Tracking::None)
            {
                *tracking = Tracking::InSession(self.sessions.add(id, kind, credential, admitted));
            }
        }
        self.runnable.push(self.sessions.take_due(now).map(Waiter::Session));
    }

    /// `None` if there is nothing to do before the next tick.
    pub fn next_action(&mut self, now: Duration) -> Option<Action> {
        while self.actions_left > 0 {
            let callout = self.inquiries.next_callout();
            let action = match callout.or_else(|| Some((activity::KEY, self.activity.take_report(now)?))) {
                Some((key, callout)) => Some(Action::Call(key, callout)),
                None => match self.endings.pop_front() {
                    Some(ending) => self.streams.contains_key(&ending.stream).then_some(Action::End(ending)),
                    None => match self.runnable.pop(|stream| self.streams.contains_key(&stream))? {
                        Waiter::Stream(stream) => self.resume(stream, now),
                        Waiter::Session(key) => self.revalidate(key, now).and(None),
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

    fn resume(&mut self, stream: u32, now: Duration) -> Option<Action> {
        let Stream::Waiting { request, answers } = self.streams.remove(&stream)? else { return None };
        self.waiting -= 1;
        Some(Action::Resume(stream, self.decide(stream, request, answers, now)?))
    }

    fn revalidate(&mut self, key: Key, now: Duration) -> Option<()> {
        let session = self.sessions.get(&key)?;
        let mut oracle = Revalidation::new(&mut self.inquiries, key, &session.answers, now);
        let (credential, has_expired) = (&session.credential, session.has_expired(now));
        let (validity, grace, activity) = match &self.config {
            FilterConfig::Hub(config) => (
                hub::revalidate(config, credential, has_expired, &mut oracle),
                Duration::from_secs(config.expired_stream_grace_seconds),
                Some(&mut self.activity),
            ),
            FilterConfig::Agent(_) => (agent::revalidate(credential, has_expired, &mut oracle), AGENT_GRACE, None),
        };
        let until = oracle.until;
        for ending in session.conclude(validity.ok()?, until, grace, activity, now) {
            if ending.reset
                && let Some(Stream::Admitted { tracking, .. }) = self.streams.get_mut(&ending.stream)
            {
                *tracking = Tracking::None;
                self.sessions.remove(&key, ending.stream);
            }
            self.endings.push_back(ending);
        }
        Some(())
    }

    fn decide(
        &mut self,
        stream: u32,
        request: Request,
        mut answers: Vec<(Key, Answer)>,
        now: Duration,
    ) -> Option<Verdict> {
        let waited = !answers.is_empty();
        let mut oracle =
            Consultation { inquiries: &mut self.inquiries, stream, answers: &mut answers, waiting: self.waiting, now };
        let mut record = Record::default();
        let young = |(credential, kind)| Tracking::Young { credential, kind, admitted: now };
        let (decision, hub) = match &self.config {
            FilterConfig::Agent(config) => {
                let decision = agent::decide(config, &request, &mut self.visitors, &mut oracle).map(|admission| {
                    if let Some(credential) = admission.credential {
                        self.streams.insert(stream, Stream::Admitted { scope: None, tracking: young(credential) });
                    }
                    admission.edits
                });
                (decision, None)
            }
            FilterConfig::Hub(config) => {
                let decision = hub::decide(config, &request, &mut oracle, &mut record).and_then(|admission| {
                    let caller = record.caller.as_deref();
                    caller.iter().for_each(|caller| self.activity.authenticated(&caller.identity().username));
                    let seat = self.seating.seat(&config.limits, admission.cluster, caller, request.is_upgrade())?;
                    let tracking = admission.credential.map_or(Tracking::None, young);
                    self.streams.insert(stream, Stream::Admitted { scope: Some((admission.scope, seat)), tracking });
                    Ok(admission.edits)
                });
                (decision, Some(config))
            }
        };
        let outcome = match decision {
            Ok(edits) => Ok(edits),
            Err(Halt::Refuse(refusal)) => Err(refusal),
            Err(Halt::Wait) => {
                self.streams.insert(stream, Stream::Waiting { request, answers });
                self.waiting += 1;
                return None;
            }
        };
        let refusal = outcome.as_ref().err().map(|refusal| refusal.message.as_str());
        Some(Verdict {
            audit: hub.filter(|config| config.audit).map(|_| record.members(&request, refusal)),
            outcome: outcome.map_err(|refusal| Rejection::of(refusal, &request)),
            sign_in: hub.map(|_| record.sign_in),
            waited,
        })
    }
}
