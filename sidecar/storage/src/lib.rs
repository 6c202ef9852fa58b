//! The formats of the Secrets that hold a hub's state, and the rules by which they change. The sidecars and the CLI
//! both read them, so there is no I/O here.

pub mod enrolment;
pub mod enrolment_restore;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod fleet_ca;
pub mod hub_secret;
pub mod join_bundle;
pub mod merged_client_ca;
pub mod revocation;
pub mod role_report;
pub mod serving_ca;
