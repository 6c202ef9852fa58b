//! Runs decisions for the streams of one worker under one configuration. Events go in, and what to
//! do comes out; the adapter makes every call to the host.

mod cache;
mod inquiries;
mod seats;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use inquiries::{Consultation, Inquiries};
use seats::{Seat, Seating};

use crate::{
    agent,
    audit::{self, Record, SignIn},
    callout::{Callout, Reply},
    config::{FilterConfig, TrustedIssuer},
    headers::{Edits, Headers},
    hub,
    question::{Answer, Halt, Key},
    request::{Request, split_query},
    response::Scope,
    status::Refusal,
};

/// What outlives a configuration. Every new Spoke makes a new one, and must not empty the cache.
#[derive(Default)]
pub struct Memory {
    cache: Rc<std::cell::RefCell<cache::Cache>>,
    /// The settings that the cached answers depend on.
    basis: (Vec<String>, Vec<TrustedIssuer>),
    seating: Seating,
}

pub struct Verdict {
    pub outcome: Result<Edits, Rejection>,
    /// `None` on the agent.
    pub sign_in: Option<SignIn>,
    /// Whether the request had to wait for a review.
    pub waited: bool,
    /// Our part of the audit line.
    pub audit: Option<String>,
}

/// A response of our own.
pub struct Rejection {
    pub code: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let mut headers = vec![("content-type", "application/json".into())];
        headers.extend((refusal.code == 429).then(|| ("retry-after", "1".into())));
        Self { code: refusal.code, headers, body: refusal.body() }
    }
}

impl Rejection {
    fn of(refusal: Refusal, request: &Request) -> Self {
        let path = split_query(request.headers.text(":path").unwrap_or_default()).0;
        let warning = (path.ends_with("/api") || path.ends_with("/apis")).then(|| ("warning", refusal.warning()));
        let mut rejection = Self::from(refusal);
        rejection.headers.extend(warning);
        rejection.headers.extend(audit::id(&request.headers).map(|id| ("audit-id", id.into())));
        rejection
    }
}

enum Stream {
    Waiting { request: Request, answers: Vec<(Key, Answer)> },
    Admitted { scope: Scope, _seat: Seat },
}

pub struct Engine {
    config: FilterConfig,
    inquiries: Inquiries,
    streams: BTreeMap<u32, Stream>,
    seating: Seating,
    visitors: agent::Visitors,
}

impl Engine {
    pub fn new(config: FilterConfig, memory: &mut Memory) -> Self {
        let (seconds, limits, basis) = match &config {
            FilterConfig::Hub(hub) => {
                (hub.cache_seconds, hub.limits, (hub.token_audiences.clone(), hub.issuers.clone()))
            }
            FilterConfig::Agent(agent) => (agent.cache_seconds, agent.limits, Default::default()),
        };
        if memory.basis != basis {
            (memory.basis, memory.cache) = (basis, Rc::default());
        }
        let inquiries = Inquiries::new(memory.cache.clone(), Duration::from_secs(seconds), limits);
        Self {
            config,
            inquiries,
            streams: BTreeMap::new(),
            seating: memory.seating.clone(),
            visitors: Default::default(),
        }
    }

    /// `None` means that the stream must pause; [`Self::reply`] gives its verdict later.
    pub fn request(&mut self, stream: u32, request: Request, now: Duration) -> Option<Verdict> {
        self.decide(stream, request, Vec::new(), now)
    }

    pub fn has_callouts(&self) -> bool {
        !self.inquiries.outbox.is_empty()
    }

    /// Each must get a [`Self::reply`], even if it cannot be sent.
    pub fn take_callouts(&mut self) -> Vec<(Key, Callout)> {
        std::mem::take(&mut self.inquiries.outbox)
    }

    pub fn reply(&mut self, key: Key, reply: &Reply, now: Duration) -> Vec<(u32, Verdict)> {
        let side = if matches!(self.config, FilterConfig::Hub(_)) { "hub" } else { "managed cluster" };
        let Some((answer, waiters)) = self.inquiries.finish(key, reply, side) else { return Vec::new() };
        let resume = |stream: u32| {
            let Stream::Waiting { request, mut answers } = self.streams.remove(&stream)? else { return None };
            answers.push((key, answer.clone()));
            Some((stream, self.decide(stream, request, answers, now)?))
        };
        waiters.into_iter().filter_map(resume).collect()
    }

    /// `None` if the stream's response is not ours to check. Only then are its headers not read.
    pub fn response(&self, stream: u32, headers: impl FnOnce() -> Headers) -> Option<Result<Edits, Rejection>> {
        let Stream::Admitted { scope, .. } = self.streams.get(&stream)? else { return None };
        Some(scope.confine(&headers()).map_err(Rejection::from))
    }

    pub fn done(&mut self, stream: u32) {
        self.streams.remove(&stream);
    }

    fn decide(
        &mut self,
        stream: u32,
        request: Request,
        mut answers: Vec<(Key, Answer)>,
        now: Duration,
    ) -> Option<Verdict> {
        let waited = !answers.is_empty();
        let mut oracle = Consultation { inquiries: &mut self.inquiries, stream, answers: &mut answers, now };
        let mut record = Record::default();
        let (decision, hub) = match &self.config {
            FilterConfig::Agent(config) => (agent::decide(config, &request, &mut self.visitors, &mut oracle), None),
            FilterConfig::Hub(config) => {
                let decision = hub::decide(config, &request, &mut oracle, &mut record).and_then(|admission| {
                    let caller = record.caller.as_deref();
                    let _seat = self.seating.seat(&config.limits, admission.cluster, caller, request.is_upgrade())?;
                    self.streams.insert(stream, Stream::Admitted { scope: admission.scope, _seat });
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
