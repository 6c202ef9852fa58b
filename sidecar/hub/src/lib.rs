//! The hub sidecar. It starts in [`run`], and has a module for each resource that it reconciles.
//!
//! Every replica indexes the fleet, issues its own certificates and admits tunnels. Only the leader (see
//! `leader_election`) runs each Spoke's `SpokeReconciler`, in `spoke::reconciler`, and the `FleetCaReconciler`.

mod access;
mod access_policy;
mod addresses;
mod agent_issuer;
mod audit;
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
mod login;
mod metrics;
mod recording;
pub mod run;
mod serving_certificate;
mod spoke;
mod staleness;
mod streams;
mod tls_config;
