//! The transports that carry ciphertext between hub and agent.
//!
//! This crate knows neither Kubernetes nor X.509. It is given TLS configurations, a way to tell whose
//! certificate a chain is, and a [`Route`] for each cluster, and follows them as they change.

mod agent;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod hello;
mod http_connect;
mod hub;
mod konnectivity;
mod listener;
mod protocol;
mod route;
mod stream;
mod wire;

pub use agent::{Agent, AgentConfig, Proxy, ProxyError, RawPolicy};
pub use hello::Hello;
pub use hub::{DialError, Hub, HubConfig, HubTls, Identify, Presence};
pub use konnectivity::{KonnectivityConfig, Lookup};
pub use route::{AgentIdentity, Grant, KonnectivityMode, KonnectivityProxy, Route, Routes, Target, Transport};
pub use stream::{Channel, limit_unread};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8091);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
