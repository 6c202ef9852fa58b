//! The hub sidecar's part in authentication: client CAs, revocations, OIDC keys, and the filter's callouts.

pub mod activity;
mod blocking_pool;
pub mod callout_server;
pub mod client_ca;
pub mod cluster_token;
pub mod config_applied;
pub mod oidc;
mod revocation;
