//! The timer: when it must fire, its sweep of the open streams, and the actions that follow each tick.

use std::time::Duration;

use super::{
    decision::Decision,
    state::{ACTIONS_PER_TICK, Engine, Stream, Tracking},
};
use crate::{
    callout::Callout,
    digest::Digest,
    engine::{activity, feed, open_streams, singleflight::Waiter, stream_groups::Termination},
    hub,
    request::Request,
};

/// How often open streams are scanned for revalidation.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// Nearly all requests end before this, and so never join a stream group.
const GROUP_AGE: Duration = Duration::from_secs(1);

pub enum Action {
    /// Must be followed by [`Engine::on_callout_response`] or [`Engine::retry`], even if the dispatch fails.
    Dispatch(Digest, Callout),
    /// The decision on a stream that was paused.
    Resume(u32, Decision),
    Terminate(Termination),
}

impl Engine {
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
}
