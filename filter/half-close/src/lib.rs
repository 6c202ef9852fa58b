//! An Envoy dynamic module: a network filter that gives upgraded streams half-close.
//!
//! Envoy's HTTP/1 codec treats EOF in one direction as a full close, and drops what it has not forwarded. So after the
//! 101, the two Envoys exchange frames ([`spokegate_frame`]), with EOF as a frame too. The HTTP connection
//! managers (HCM) see no close until all data has arrived.
//!
//! ```text
//! caller - [hub] - hub's HCM ... agent's HCM - [agent] - tcp_proxy - server
//! ```
//!
//! proxy-wasm has no call that turns half-close on or sends one, which is why this is native code.
//!
//! On the hub's other HTTP/1 connections it does two things for which Envoy has no setting: see [`early_eof`] and
//! [`informational`].
//!
//! The module also has an HTTP filter, for [`compression`]. In wasm, every response would pay for its body callback.
// A panic would abort Envoy.
#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing))]

#[cfg(not(test))]
mod abi;
mod agent;
mod compression;
mod early_eof;
mod filter;
#[cfg(not(test))]
mod http_abi;
mod hub;
mod informational;
mod response;
mod stall;
#[cfg(test)]
mod tests;
#[cfg(not(test))]
mod timer;
