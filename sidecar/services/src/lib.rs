//! What the hub may reach in a managed cluster: exposed Services and agent identifiers.
//!
//! The hub reads an [`Exposure`] from the allowlist and the resolvers. The [`IdentifierTable`] cuts it
//! into a [`Directive`] for each agent, which narrows that by its own values and publishes [`Resolved`].

mod agent;
mod allowlist;
mod directive;
pub mod fuzz;
mod hub;
mod identifiers;

pub use agent::{AgentInputs, AgentServices, RawRefusal, Resolved, Upstream, UpstreamTls, UpstreamToken, start_agent};
pub use directive::{CLUSTER_SET_LABEL, Directive, Exposure, GLOBAL_SET};
pub use hub::start_hub;
pub use identifiers::{Claim, Identifier, IdentifierError, IdentifierTable, Identifiers, Leg};

/// The same cases on every run, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}
