//! Renders what the chart `spokegate-agent` does, for the values that the add-on supports.
//!
//! `tests/tests/ocm/rendering.rs` compares the two over a table of values. Change them together.

mod rbac;
mod release;
mod values;
mod workload;

pub use release::{IDENTITY_SECRET, NAME, Release};
pub use values::{AgentValues, Container, HubValues, PodValues, ValuesError};

/// The release's objects, each after those that it needs.
pub fn render(release: &Release) -> Vec<serde_json::Value> {
    [rbac::objects(release), workload::objects(release)].concat()
}
