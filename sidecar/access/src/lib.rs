//! AccessRequests. Every hub replica serves their API, and the leader ends and prunes them.
//!
//! [`state`] has the rules, as pure functions. Every write is conditional on the version that was read, so replicas need
//! no other coordination.

mod context;
mod error;
mod events;
mod limits;
mod policies;
mod rbac;
mod reads;
mod reconciler;
mod routes;
mod state;
mod store;
mod writes;

pub use context::{Clusters, Locked};
pub use routes::start;
