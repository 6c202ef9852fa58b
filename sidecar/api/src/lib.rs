//! The Spoke resource, the configuration files, and the plain types that stored formats and messages are made of.

pub mod access;
mod address;
mod agent_info;
#[cfg(test)]
mod chart_crd;
mod cluster_uid;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod fleet_api;
mod fleet_dir;
pub mod format;
pub mod key_value;
pub mod labels;
mod listed;
pub mod recording;
pub mod search;
pub mod secret;
pub mod settings;
mod signing_key;
pub mod spoke;
pub mod streams;
pub mod timestamp;
pub mod token_file;

pub use address::{Address, AddressError};
pub use agent_info::{
    AgentInfo, AgentTooOld, FIRST_RELEASE, MAX_KEYS, MAX_STATUS_BYTES, RELEASE, ReportedPassThrough, check_release,
    json_size,
};
pub use cluster_uid::{ACCEPT_CLUSTER_ANNOTATION, ClusterUid, ClusterUidError, WrongCluster};
pub use fleet_dir::FleetDir;
pub use listed::Listed;
pub use signing_key::{Jwks, SigningKey};

/// In the hub's namespace: the gateway's URL and CA, for its clients.
pub const CA_CONFIG_MAP: &str = "spokegate-ca";
