//! The Open Cluster Management add-on.
//!
//! OCM's addon-manager makes a ManagedClusterAddOn for each cluster of the Placement. For each, we write a ManifestWork
//! with the agent, read the agent's public key from its status feedback, and put that key in a Spoke.
//!
//! A managed cluster can write its ManagedCluster, the status of its ManagedClusterAddOn, and all of its ManifestWork.
//! So a cluster's name is always the namespace of those objects, and nothing in them is trusted for more than that one
//! cluster's own key and conditions.

mod addon_status;
mod agent_chart;
mod config_references;
mod controller;
mod deployment_config;
mod manifest_work;
mod plan;
mod reconciler;
mod resources;
mod settings;
mod sources;
mod spec_hashes;
mod spoke;

pub use controller::start;
pub use settings::OcmSettings;

#[cfg(test)]
mod tests;
