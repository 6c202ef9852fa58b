//! Shares a busy worker between callers.
//!
//! Envoy handles every request and response that has arrived before it polls again. So with thousands of one caller's in
//! flight, an iteration of its event loop takes a large part of a second, and another caller's request needs several.
//! Past a budget, requests wait here undecided, and each tick starts a few, from each flow in turn. Responses come in
//! bursts as large as what is in flight, so a flow also has a limited number of seats, which shrinks if ticks are late
//! or its responses queue up.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use super::delay_limit::{self, DelayLimit};
use crate::request::Request;

/// Requests that start at once between two ticks.
pub(crate) const BUDGET: usize = 128;
/// Past either limit a request is decided at once, which is what frees its memory soonest.
pub(crate) const MAX_REQUESTS: usize = 4096;
const MAX_HEADER_BYTES: usize = 8 << 20;
/// Each tick that is on time adds one, so a distant or slow server is not held to these.
const INITIAL_SEATS: usize = 256;
pub(crate) const MIN_SEATS: usize = 32;
/// A tick that comes this long after the last halves the seats.
const LATE_TICK: Duration = Duration::from_millis(8);
/// A request gives up its seat after this, so that those that hang block no others.
const SEAT_TIME: Duration = Duration::from_millis(250);

/// Names the requests that share a turn: those of one user to some clusters.
pub(super) type FlowId = Rc<str>;

#[derive(Default)]
struct Flow {
    /// By stream, whose ids rise.
    waiting: BTreeMap<u32, Request>,
    /// Requests that have left the queue, and have no response yet.
    seated: usize,
    /// Whether it is in `ready` or in `blocked`.
    is_listed: bool,
    limit: DelayLimit,
}

#[derive(Default)]
pub(super) struct FairQueue {
    started: usize,
    flows: BTreeMap<FlowId, Flow>,
    ready: VecDeque<FlowId>,
    /// The flows that have found no seat since the last tick.
    blocked: Vec<FlowId>,
    /// The flow of each stream that waits or has a seat, and when it took that.
    streams: BTreeMap<u32, (FlowId, Option<Duration>)>,
    /// When each seat was taken, from the oldest. It may have been given up since.
    seated_at: VecDeque<(Duration, u32)>,
    seats: usize,
    /// Whether `seats` has blocked a flow since the last tick.
    lacks_seats: bool,
    last_tick: Duration,
    last_interval: Duration,
    requests: usize,
    header_bytes: usize,
}

impl FairQueue {
    /// Returns the request if it may start now. `flow` is not called under ordinary load.
    pub fn offer(
        &mut self,
        stream: u32,
        request: Request,
        flow: impl FnOnce(&Request) -> FlowId,
        now: Duration,
    ) -> Option<Request> {
        self.started = self.started.saturating_add(1);
        let (is_in_budget, bytes) = (self.started <= BUDGET, request.headers.size());
        let is_full = self.requests >= MAX_REQUESTS || self.header_bytes + bytes > MAX_HEADER_BYTES;
        if (is_in_budget && self.flows.is_empty()) || is_full {
            return Some(request);
        }
        let id = flow(&request);
        if is_in_budget && !self.flows.contains_key(&id) {
            return Some(request);
        }
        if self.flows.is_empty() {
            self.seats = INITIAL_SEATS;
        }
        // Until now no early tick was due, so none is late.
        if self.ready.is_empty() && self.blocked.is_empty() {
            self.last_tick = now;
        }
        (self.requests, self.header_bytes) = (self.requests + 1, self.header_bytes + bytes);
        self.streams.insert(stream, (id.clone(), None));
        let flow = self.flows.entry(id.clone()).or_default();
        flow.waiting.insert(stream, request);
        if !std::mem::replace(&mut flow.is_listed, true) {
            self.ready.push_back(id);
        }
        None
    }

    /// The oldest request of the next flow that has a free seat. It takes that seat until [`Self::release`].
    pub fn pop(&mut self, now: Duration) -> Option<(u32, Request)> {
        loop {
            let id = self.ready.pop_front()?;
            let flow = self.flows.get_mut(&id)?;
            if flow.seated >= self.seats.min(flow.limit.seats) {
                self.lacks_seats |= flow.seated >= self.seats;
                self.blocked.push(id);
            } else if let Some((stream, request)) = flow.waiting.pop_first() {
                flow.seated += 1;
                (self.requests, self.header_bytes) = (self.requests - 1, self.header_bytes - request.headers.size());
                self.streams.insert(stream, (id.clone(), Some(now)));
                self.seated_at.push_back((now, stream));
                self.ready.push_back(id);
                return Some((stream, request));
            } else if flow.seated == 0 {
                self.flows.remove(&id);
            } else {
                flow.is_listed = false;
            }
        }
    }

    pub fn on_response(&mut self, stream: u32) {
        // Ticks are frequent while requests wait, so the last one spares a hostcall for the time.
        if let Some((id, Some(since))) = self.streams.get(&stream)
            && let Some(flow) = self.flows.get_mut(id).filter(|flow| !flow.waiting.is_empty())
        {
            flow.limit.on_response(self.last_tick.saturating_sub(*since));
        }
        self.release(stream);
    }

    /// For a stream that has its response, or has ended. A no-op if it neither waits nor has a seat.
    pub fn release(&mut self, stream: u32) {
        let Some((id, _)) = self.streams.remove(&stream) else { return };
        let Some(flow) = self.flows.get_mut(&id) else { return };
        match flow.waiting.remove(&stream) {
            Some(request) => {
                (self.requests, self.header_bytes) = (self.requests - 1, self.header_bytes - request.headers.size());
            }
            None => flow.seated -= 1,
        }
        if flow.seated == 0 && !flow.is_listed {
            self.flows.remove(&id);
        }
    }

    /// True well before the budget is used, so that under steady traffic it is renewed in time and nothing waits.
    pub fn needs_tick(&self) -> bool {
        self.started >= BUDGET / 2 || !self.ready.is_empty() || !self.blocked.is_empty()
    }

    pub fn tick(&mut self, now: Duration) {
        self.started = 0;
        let gap = now.abs_diff(std::mem::replace(&mut self.last_tick, now));
        if gap >= LATE_TICK && self.requests > 0 {
            self.seats = MIN_SEATS.max(self.seats / 2);
        } else if self.lacks_seats {
            self.seats += 1;
        }
        self.lacks_seats = false;
        if now.abs_diff(self.last_interval) >= delay_limit::INTERVAL {
            self.last_interval = now;
            self.flows.values_mut().for_each(|flow| flow.limit.end_interval(flow.seated));
        }
        self.ready.extend(self.blocked.drain(..));
        while let Some((_, stream)) = self.seated_at.pop_front_if(|(since, _)| now.abs_diff(*since) >= SEAT_TIME) {
            // It counts as a slow response, or a limit would never rise again if all are this slow.
            self.on_response(stream);
        }
    }
}
