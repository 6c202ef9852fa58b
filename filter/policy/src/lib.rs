//! Every decision of the filter, with no SDK, I/O or clock.
#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used))]

pub mod config;
pub mod names;
