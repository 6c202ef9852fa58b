//! Questions under way: one callout for any number of requests, and a budget for strangers.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use super::cache::{Cache, Entry};
use crate::{
    callout::{Callout, Reading, Reply},
    config::Limits,
    question::{Answer, Halt, Key, Oracle, Question},
    status::Refusal,
};

struct Pending {
    reading: Reading,
    asked: Duration,
    waiters: Vec<u32>,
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

pub(super) struct Inquiries {
    pub cache: Rc<RefCell<Cache>>,
    /// Callouts for the adapter to start.
    pub outbox: Vec<(Key, Callout)>,
    lifetime: Duration,
    limits: Limits,
    pending: BTreeMap<Key, Pending>,
    /// Anyone can flood one kind of question, and an issuer can hang. Neither must stop the other kinds.
    budgets: [Budget; 3],
}

impl Inquiries {
    pub fn new(cache: Rc<RefCell<Cache>>, lifetime: Duration, limits: Limits) -> Self {
        Self { cache, outbox: Vec::new(), lifetime, limits, pending: BTreeMap::new(), budgets: Default::default() }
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
            self.outbox.push((key, callout));
            self.pending.insert(key, Pending { reading, asked: now, waiters: Vec::new(), budget });
        }
        self.pending.get_mut(&key)
    }

    /// The answer, and the streams that wait for it.
    pub fn finish(&mut self, key: Key, reply: &Reply, side: &str) -> Option<(Answer, Vec<u32>)> {
        let Pending { reading, asked, waiters, budget } = self.pending.remove(&key)?;
        if let Some(which) = budget {
            self.budgets[which].pending -= 1;
        }
        let answer = reading.answer(reply, side);
        if !matches!(answer, Answer::Unavailable(_)) {
            self.cache.borrow_mut().insert(key, Entry { answer: answer.clone(), asked });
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
    pub now: Duration,
}

impl Oracle for Consultation<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn lookup(&mut self, question: &Question) -> Result<Answer, Halt> {
        let key = question.key();
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| *asked == key) {
            return Ok(answer.clone());
        }
        let lifetime = self.inquiries.lifetime;
        let (was_good, fresh) = self.inquiries.cache.borrow().get(&key).map_or((false, None), |entry| {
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
        self.inquiries.start(key, question, was_good, self.now).ok_or_else(too_many)?.waiters.push(self.stream);
        Err(Halt::Wait)
    }
}
