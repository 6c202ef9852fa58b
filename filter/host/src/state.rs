//! What the host keeps for the module: streams, callouts and properties.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

pub type Pairs = Vec<(String, Vec<u8>)>;

#[derive(Debug, Default)]
pub struct Stream {
    pub request: Pairs,
    pub response: Pairs,
    /// Whether the request has been forwarded upstream.
    pub forwarded: bool,
    /// The status and body of the filter's local reply.
    pub local_reply: Option<(u32, Value)>,
    pub is_reset: bool,
    pub filter_state: BTreeMap<String, String>,
    pub has_certificate: bool,
}

#[derive(Debug)]
pub struct Callout {
    pub upstream: String,
    pub headers: Pairs,
    pub body: Vec<u8>,
    /// The context that Envoy would cancel it with.
    pub owner: i32,
    pub(crate) token: i32,
}

#[derive(Default)]
pub struct State {
    pub now: Duration,
    pub streams: BTreeMap<i32, Stream>,
    /// Pending callouts, except the feed's, and activity reports, which no test answers.
    pub callouts: Vec<Callout>,
    /// The pending long poll of a hub's feed.
    pub(crate) feed_poll: Option<Callout>,
    pub counters: Vec<(String, i64)>,
    pub log: String,
    pub(crate) effective: i32,
    pub(crate) configuration: Vec<u8>,
    pub(crate) reply: (Pairs, Vec<u8>),
    /// In milliseconds, for each root context.
    pub(crate) tick_periods: BTreeMap<i32, i32>,
    /// How many stream actions the running callback has made.
    pub(crate) nested_actions: usize,
    pub(crate) last_id: i32,
}

impl State {
    pub(crate) fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn has_context(&self, id: i32) -> bool {
        self.streams.contains_key(&id) || self.tick_periods.contains_key(&id)
    }
}
