//! The recorder: relays an exec or an attach between two listeners of hub Envoy, and records what passes.
//!
//! ```text
//! caller - Envoy - [server] - [relay] - Envoy's inner listener - agent
//!                                |
//!                          [decode] - [transcript] - [recording] - spool
//! ```

mod decode;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod handshake;
mod metrics;
mod recording;
mod relay;
mod server;
#[cfg(test)]
mod tests;
mod transcript;
mod writer;

pub(crate) use metrics::Metrics as RecorderMetrics;
pub(crate) use server::Recorder;
