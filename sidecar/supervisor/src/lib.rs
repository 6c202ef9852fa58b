//! Runtime support for a sidecar's tasks: supervision, channels, timers, backoff, readiness and shutdown.

mod backoff;
mod channel;
mod clock;
mod delta_map;
mod dns;
mod drain;
mod gauge_guard;
mod happy_eyeballs;
pub mod health_port;
pub mod listen;
mod rate_limiter;
mod readiness;
pub mod shutdown;
mod task;

pub use backoff::Backoff;
pub use channel::{any_change, changed, latest, publish, wait_for_some};
pub use clock::{sleep, sleep_until, sleep_until_earliest};
pub use delta_map::{Cursor, DeltaMap, publish_changes};
pub use dns::lookup_host;
pub use drain::drain_streams;
pub use gauge_guard::GaugeGuard;
pub use happy_eyeballs::first_success;
pub use rate_limiter::RateLimiter;
pub use readiness::{Readiness, all_ready};
pub use task::{
    TaskGroup, fail_liveness, idle, liveness, register_metrics, spawn, spawn_finite, spawn_isolated, spawn_restarting,
    supervise,
};
