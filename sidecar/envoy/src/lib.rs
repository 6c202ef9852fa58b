//! A sidecar's Envoy: its bootstrap, the xDS writer, its admin interface, and the health and drain of the pod.

pub mod admin;
pub mod check;
mod cluster;
pub mod compression;
pub mod drain;
pub mod feed;
mod health;
pub mod listener;
mod metrics;
pub mod pod;
pub mod resources;
mod state_dir;
mod state_watch;
pub mod template;
mod xds;

pub use cluster::{EnvoyCluster, Protocol, UPGRADES_LISTENER, upgrade_cluster};
pub use health::HealthServer;
pub use state_dir::StateDir;
pub use xds::{CertificateVerdict, XdsWriter};

#[cfg(test)]
mod tests;
