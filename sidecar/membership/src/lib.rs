//! Who belongs to the fleet: Spokes, enrolment, control and the fleet CA.

mod agent;
mod agent_info;
mod clock;
mod expiry;
#[cfg(test)]
mod fixtures;
pub mod fleet_ca;
mod format;
pub mod fuzz;
mod hub;
pub mod join_bundle;
mod protocol;
pub mod restore;
#[cfg(test)]
mod samples;
mod secret;
mod signing_key;
pub mod spoke;
mod tls;

use std::fmt;

pub use agent::{Agent, AgentInputs, RawDial, SecretStore, Serving, Store, Stored, start_agent, watch_cluster_info};
pub use agent_info::AgentInfo;
pub use format::FormatError;
pub use hub::{Hub, HubInputs, SpokeRoutes, start_hub};
use spokegate_pki::issue::{Certificate, Key};

/// What an Envoy shows to the other Envoy, and the CAs by which it verifies that one.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub chain_pem: String,
    pub key_pem: String,
    pub trust_pem: String,
}

impl Credentials {
    fn new(certificate: &Certificate, key: &Key, trust: &[Certificate]) -> Self {
        Self {
            chain_pem: certificate.pem(),
            key_pem: key.pem(),
            trust_pem: trust.iter().map(Certificate::pem).collect(),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("chain_pem", &self.chain_pem).finish_non_exhaustive()
    }
}
