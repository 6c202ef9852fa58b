//! The transports that carry ciphertext between hub and agent.
//!
//! This crate calls no Kubernetes API and issues no certificate. It is given TLS configurations, a
//! function that identifies a certificate chain, and a [`Route`] for each cluster, and follows them as they change.

mod agent;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod hello;
mod http_connect;
mod hub;
mod konnectivity;
mod link;
mod listener;
mod net;
mod protocol;
mod route;
mod stream;

pub use agent::{AgentTransport, AgentTransportConfig, Proxy, ProxyError, RawDialPolicy};
pub use hello::Hello;
pub use hub::{Connectivity, DialError, HubTls, HubTransport, HubTransportConfig, Identify, PeerContact, Reachability};
pub use konnectivity::{IdentifierLookup, KonnectivityConfig, LockWatch};
pub use route::{
    AgentIdentity, DialTarget, KonnectivityMode, KonnectivityProxy, Route, Routes, Transport, TunnelScope,
};
pub use stream::{ByteStream, ReceiveBudget};

#[cfg(test)]
fn proptest_config() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8091);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        max_global_rejects: 50_000,
        ..Default::default()
    }
}
