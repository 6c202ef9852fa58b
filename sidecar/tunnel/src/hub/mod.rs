//! The hub's end of every transport.

mod cluster;
mod config;
pub(crate) mod dial;
pub(crate) mod dial_error;
mod handle;
mod handshake_time;
mod metrics;
mod outage;
mod peer_client;
mod peer_contact;
mod peer_link;
mod peer_query;
mod peer_server;
pub(crate) mod proxy_protocol;
mod registry;
pub(crate) mod shared;
mod tunnel_info;
mod tunnels;
pub(crate) mod upstream;

pub use cluster::Reachability;
pub use config::{HubTls, HubTransportConfig, Identify};
pub use dial_error::DialError;
pub use handle::HubTransport;
pub use peer_contact::PeerContact;
pub use tunnel_info::Connectivity;
