//! Supervised tasks. Every task of a sidecar starts here, and `clippy.toml` forbids the other ways.
//!
//! | Function | For | If it returns | If it panics or hangs |
//! |---|---|---|---|
//! | [`spawn`] | a loop that serves the whole pod | [`liveness`] fails | [`liveness`] fails |
//! | [`spawn_finite`] | the same, if it may end | nothing | [`liveness`] fails |
//! | [`spawn_restarting`] | the loop of one cluster or Service | nothing | it is restarted |
//! | [`spawn_isolated`] | one connection or request | nothing | a panic ends only that task |
//!
//! Aborting a task is never a failure.
//!
//! A task hangs if one poll lasts for 30 s. One that has ever waited in [`changed`](crate::changed) or
//! [`sleep`](crate::sleep) is a reconcile loop, and also hangs if it is not polled for 30 s while it is not [`idle`].
//! This crate's channel helpers, sleeps and backoff are idle, and so is a request to the API server, which has its own
//! timeout. Wrap any other wait that may rightly last that long.

#[cfg(debug_assertions)]
mod fault;
mod group;
mod progress;
mod spawn;
mod watchdog;

pub use group::TaskGroup;
pub(crate) use progress::expect_progress;
pub use progress::idle;
pub use spawn::{spawn, spawn_finite, spawn_isolated, spawn_restarting, supervise};
pub use watchdog::{fail_liveness, liveness, register_metrics};

#[cfg(test)]
mod tests;
