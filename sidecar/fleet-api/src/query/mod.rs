//! The fleet query: one read of the Kubernetes API, sent to many clusters as the caller, and merged.
//!
//! `serve` routes a request. `request` reads what the caller sent, and `answer` what a cluster sent. Neither is passed
//! on as it came: each request to a cluster, and each header and object of the response, is written anew.

mod answer;
mod discovery;
mod failure;
mod fan_out;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod get;
mod limits;
mod list;
mod outcomes;
mod quota;
mod request;
mod resource_version;
pub(crate) mod response;
mod review;
mod serve;
mod table;
#[cfg(test)]
mod tests;
mod watch;

pub use limits::{DEADLINE, DISCOVERY_DEADLINE};
pub use serve::Queries;
