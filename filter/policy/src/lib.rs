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
mod dry_run;
pub mod engine;
mod field_selector;
mod grants;
mod header_map;
pub mod headers;
mod hub;
mod identity;
mod impersonation;
mod jwt;
mod lookup;
mod oidc;
mod query;
pub mod read_scheduler;
pub mod request;
mod request_info;
mod response;
pub mod status;
pub mod trailers;
mod url;
mod validity;

#[cfg(test)]
mod tests;
