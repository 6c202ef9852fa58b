//! The hub sidecar. It starts in [`run`], and has a module for each resource that it reconciles.
//!
//! Every replica indexes the fleet, issues its own certificates and admits tunnels. The one that holds the Lease
//! also writes: see `leader_election`.

mod addresses;
mod authn;
mod certificates;
mod context;
mod envoy_config;
mod exposed_services;
mod fleet;
mod fleet_ca;
mod gc;
mod konnectivity;
mod leader_election;
mod metrics;
pub mod run;
mod serving_certificate;
mod spoke;
