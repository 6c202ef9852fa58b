//! Every decision of the filter, with no SDK, I/O or clock.
//!
//! A request goes through `hub::decide` and then `agent::decide`. Both are pure functions of the configuration, the
//! request and lookup results (TokenReview, SubjectAccessReview, ...), which [`engine`] fetches and caches.
#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used))]

mod agent;
mod allowlist;
pub mod audit;
pub mod callout;
mod credential;
pub mod digest;
pub mod engine;
pub mod headers;
mod hub;
mod identity;
mod impersonation;
mod jwt;
mod lookup;
mod oidc;
pub mod read_scheduler;
pub mod request;
mod response;
pub mod status;
mod url;
mod validity;

#[cfg(test)]
mod tests;
