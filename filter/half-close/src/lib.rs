//! An Envoy dynamic module: a network filter that gives upgraded streams half-close.
//!
//! Envoy's HTTP/1 codec takes the end of one direction for the end of both, and drops what it has not
//! yet passed on. So from the 101 on, the bytes between the two Envoys travel in [`frame`]s, and the end
//! of a direction is a frame too. The HTTP connection managers see no close until all has arrived.
//!
//! ```text
//! caller - [hub] - hub's manager ... agent's manager - [agent] - tcp_proxy - server
//! ```
//!
//! proxy-wasm has no call that turns half-close on or sends one, which is why this is native code.
// A panic would end Envoy.
#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing))]

#[cfg(not(test))]
mod abi;
mod agent;
mod filter;
mod frame;
mod hub;
mod response;
mod stall;
#[cfg(test)]
mod tests;
#[cfg(not(test))]
mod timer;
