//! Runs decisions for the streams of one Envoy worker. Events go in, and what to do comes out; the
//! adapter makes every call to the host. It lives as long as the VM, so a new configuration keeps the
//! cache, the rate limits and the table of open streams.

mod activity;
mod cache;
mod rejection;
mod run_queue;
mod sessions;
mod singleflight;
mod stream_limiter;
mod worker;

pub use rejection::Rejection;
pub use sessions::Ending;
pub(crate) use worker::ACTIONS_PER_TICK;
pub use worker::{Action, Engine, Verdict};
