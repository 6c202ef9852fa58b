//! A hub and its managed clusters.

mod audit_store;
mod builder;
mod client_ca;
mod cluster;
mod conditions;
mod endpoints;
mod handle;
mod integrations;
mod joining;
mod pass_through;
mod shared;

pub use audit_store::folder_store_values;
pub use builder::Builder;
pub use cluster::Cluster;
pub use handle::Fleet;
pub use integrations::Integrations;
pub use joining::SPOKES;
pub use shared::SharedFleet;
