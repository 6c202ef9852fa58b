//! Runs decisions for the streams of one Envoy worker: events in, actions out, and `filter/wasm` makes every hostcall.
//! It lives as long as the VM, so a new configuration keeps the token cache, the rate limits and the open streams.

mod activity;
mod admission;
mod cache;
mod delay_limit;
mod delta;
mod dry_runs;
mod fair_queue;
mod feed;
mod jwt_cache;
mod local_reply;
mod open_streams;
mod run_queue;
mod shared_data;
mod singleflight;
mod stream_groups;
mod stream_limiter;
mod tickets;
mod upgrades;
mod worker;

#[cfg(test)]
pub(crate) use fair_queue::{BUDGET as FAIR_BUDGET, MAX_REQUESTS as MAX_QUEUED, MIN_SEATS};
#[cfg(test)]
pub(crate) use feed::CALLOUT_KEY as FEED_KEY;
pub use local_reply::LocalReply;
pub use shared_data::{LocalData, SharedData};
pub use stream_groups::Termination;
#[cfg(test)]
pub(crate) use tickets::{LEASE, SLOTS};
pub(crate) use worker::ACTIONS_PER_TICK;
pub use worker::{Action, Decision, Engine};
