//! The names and types that the filter and the sidecars share. It decides nothing on a request, so an edit of a
//! policy decision rebuilds no sidecar.

#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used))]

pub mod access;
pub mod access_check;
pub mod activity;
pub mod audit_url;
pub mod config;
pub mod feed;
pub mod fleet_caller;
pub mod fleet_url;
pub mod header_names;
pub mod names;
pub mod recording;
pub mod status_reason;
pub mod stream_report;
pub mod terminal_controls;
pub mod upstreams;
