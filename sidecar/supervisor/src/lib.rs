//! Runtime support for a sidecar's tasks: channels, timers, backoff, readiness and shutdown.

pub mod backoff;
pub mod channel;
pub mod clock;
pub mod listen;
pub mod rate_limiter;
pub mod readiness;
pub mod shutdown;
pub mod tasks;
