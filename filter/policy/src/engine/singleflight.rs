//! Questions under way: one callout for any number of requests, and a budget for strangers.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use spokegate_types::config::{FilterConfig, Limits};

use super::{
    cache::{Cache, Entry},
    sessions::CHECK_PERIOD,
};
use crate::{
    callout::{Callout, Reading, Reply},
    fingerprint::{Fingerprint, Key},
    lookup::{Answer, Halt, Oracle, Question},
    status::Refusal,
};

#[derive(Clone, Copy)]
pub(super) enum Waiter {
    Stream(u32),
    Session(Key),
}

struct Pending {
    callout: Callout,
    reading: Reading,
    asked: Duration,
    waiters: Vec<Waiter>,
    budget: Option<usize>,
}

/// Bounds the questions that were never answered with a yes.
#[derive(Default)]
struct Budget {
    second: u64,
    started: u32,
    pending: u32,
}

impl Budget {
    fn spend(&mut self, limits: &Limits, now: Duration) -> bool {
        if self.second != now.as_secs() {
            (self.second, self.started) = (now.as_secs(), 0);
        }
        let allowed = self.started < limits.reviews_per_second && self.pending < limits.pending_reviews;
        self.started += u32::from(allowed);
        self.pending += u32::from(allowed);
        allowed
    }
}

#[derive(Default)]
pub(super) struct Inquiries {
    cache: Cache,
    /// The callouts that the adapter has yet to start.
    outbox: VecDeque<Key>,
    lifetime: Duration,
    limits: Limits,
    issuers: Key,
    pending: BTreeMap<Key, Pending>,
    /// Anyone can flood one kind of question, and an issuer can hang. Neither must stop the other kinds.
    budgets: [Budget; 3],
}

impl Inquiries {
    pub fn configure(&mut self, config: &FilterConfig) {
        let mut issuers = Fingerprint::default();
        let (seconds, limits) = match config {
            FilterConfig::Hub(hub) => {
                issuers.add(&[&serde_json::to_string(&hub.issuers).unwrap_or_default()]);
                (hub.cache_seconds, hub.limits)
            }
            FilterConfig::Agent(agent) => (agent.cache_seconds, agent.limits),
        };
        (self.lifetime, self.limits, self.issuers) = (Duration::from_secs(seconds), limits, issuers.finish());
    }

    pub fn has_callouts(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn next_callout(&mut self) -> Option<(Key, Callout)> {
        let key = self.outbox.pop_front()?;
        Some((key, self.pending.get(&key)?.callout.clone()))
    }

    pub fn repeat(&mut self, key: Key) {
        self.outbox.extend(self.pending.contains_key(&key).then_some(key));
    }

    /// Starts a callout unless one is under way. `None` if the budget does not allow it.
    fn start(&mut self, key: Key, question: &Question, was_good: bool, now: Duration) -> Option<&mut Pending> {
        if !self.pending.contains_key(&key) {
            let budget = (!was_good).then_some(match question {
                Question::Access { .. } => 0,
                Question::Refresh { .. } => 1,
                _ => 2,
            });
            if budget.is_some_and(|which| !self.budgets[which].spend(&self.limits, now)) {
                return None;
            }
            let (callout, reading) = Callout::of(question);
            self.outbox.push_back(key);
            self.pending.insert(key, Pending { callout, reading, asked: now, waiters: Vec::new(), budget });
        }
        self.pending.get_mut(&key)
    }

    /// The answer, and those who wait for it.
    pub fn finish(&mut self, key: Key, reply: &Reply, side: &str) -> Option<(Answer, Vec<Waiter>)> {
        let Pending { reading, asked, waiters, budget, .. } = self.pending.remove(&key)?;
        if let Some(which) = budget {
            self.budgets[which].pending -= 1;
        }
        let answer = reading.answer(reply, side);
        if !matches!(answer, Answer::Unavailable(_)) {
            self.cache.insert(key, Entry { answer: answer.clone(), asked });
        }
        Some((answer, waiters))
    }
}

/// The oracle of one run of one request's decision.
pub(super) struct Consultation<'a> {
    pub inquiries: &'a mut Inquiries,
    pub stream: u32,
    /// The answers that this request has had. It keeps them, so it ends even with a cache time of zero.
    pub answers: &'a mut Vec<(Key, Answer)>,
    /// How many other requests wait, for any answer.
    pub waiting: usize,
    pub now: Duration,
}

impl Oracle for Consultation<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn lookup(&mut self, question: &Question) -> Result<Answer, Halt> {
        let key = question.key(&self.inquiries.issuers);
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| *asked == key) {
            return Ok(answer.clone());
        }
        let lifetime = self.inquiries.lifetime;
        let (was_good, fresh) = self.inquiries.cache.get(&key).map_or((false, None), |entry| {
            let age = self.now.checked_sub(entry.asked).filter(|age| *age < lifetime);
            (entry.is_good(), age.map(|age| (age, entry.answer.clone())))
        });
        if let Some((age, answer)) = fresh {
            // A busy entry is renewed in its last fifth, so that its callers never wait.
            if age >= lifetime - lifetime / 5 {
                self.inquiries.start(key, question, was_good, self.now);
            }
            self.answers.push((key, answer.clone()));
            return Ok(answer);
        }
        let too_many = || Refusal::new(429, "too many new credentials or permissions are under review; try again");
        // Each holds memory. As many again are kept for callers who were accepted before.
        let most_waiting =
            (self.inquiries.limits.streams_per_cluster as usize).saturating_mul(1 + usize::from(was_good));
        let has_room = self.waiting < most_waiting;
        let pending = has_room.then(|| self.inquiries.start(key, question, was_good, self.now));
        let pending = pending.flatten().ok_or_else(too_many)?;
        pending.waiters.push(Waiter::Stream(self.stream));
        Err(Halt::Wait)
    }
}

/// The oracle of one run of one session's check. No rate limit holds it up, or a flood of bad tokens
/// could keep revoked streams open; the number of sessions bounds it.
pub(super) struct Revalidation<'a> {
    inquiries: &'a mut Inquiries,
    session: Key,
    answers: &'a [(Key, Answer)],
    now: Duration,
    /// When the first of the answers that it gave is too old.
    pub until: Duration,
}

impl<'a> Revalidation<'a> {
    pub fn new(inquiries: &'a mut Inquiries, session: Key, answers: &'a [(Key, Answer)], now: Duration) -> Self {
        Self { inquiries, session, answers, now, until: now.saturating_add(CHECK_PERIOD) }
    }
}

impl Oracle for Revalidation<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn lookup(&mut self, question: &Question) -> Result<Answer, Halt> {
        let key = question.key(&self.inquiries.issuers);
        // The other answers change with the configuration, and their keys change with it.
        let is_review = matches!(question, Question::Token { .. } | Question::Access { .. });
        let lifetime = if is_review { CHECK_PERIOD } else { self.inquiries.lifetime.max(CHECK_PERIOD) };
        let is_fresh = |entry: &&Entry| self.now.checked_sub(entry.asked).is_some_and(|age| age < lifetime);
        if let Some(entry) = self.inquiries.cache.get(&key).filter(is_fresh) {
            self.until = self.until.min(entry.asked.saturating_add(lifetime));
            return Ok(entry.answer.clone());
        }
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| *asked == key) {
            return Ok(answer.clone());
        }
        if let Some(pending) = self.inquiries.start(key, question, true, self.now) {
            pending.waiters.push(Waiter::Session(self.session));
        }
        Err(Halt::Wait)
    }
}
