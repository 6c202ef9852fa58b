//! Runtime support for a sidecar's tasks: channels, timers, backoff, readiness and shutdown.

mod backoff;
mod channel;
mod clock;
pub mod listen;
mod rate_limiter;
mod readiness;
pub mod shutdown;
mod tasks;

pub use backoff::Backoff;
pub use channel::{any_change, changed, latest, publish, wait_for_some};
pub use clock::{sleep_until, sleep_until_earliest};
pub use rate_limiter::RateLimiter;
pub use readiness::Readiness;
pub use tasks::{GaugeGuard, TaskGroup, drain_streams, first_success};
