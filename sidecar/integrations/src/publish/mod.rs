//! What the integrations share that publish each Spoke's gateway URL in an object of another project.
//!
//! A [`Publisher`] compares its caches with the Spokes, and returns a [`Plan`]. The reconciler sends the plan's writes,
//! and reports the result in a condition of each Spoke.

mod gateway;
pub mod metadata;
mod plan;
mod problem;
mod reconciler;
mod write;
mod writer;

pub use gateway::Gateway;
pub use plan::Plan;
pub use problem::{Problem, listed};
pub use reconciler::{Publisher, start};
pub use write::{FIELD_MANAGER, Write};
