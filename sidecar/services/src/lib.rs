//! What the hub may reach in a managed cluster: exposed Services and agent identifiers.
//!
//! The hub reads an [`Exposure`] from the allowlist and the resolvers. The [`IdentifierTable`] cuts it
//! into a [`Directive`] for each agent, which narrows that by its own values.

pub mod allowlist;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod identifiers;
mod service_policy;

pub use identifiers::{Claim, Identifier, IdentifierError, IdentifierTable, Identifiers, Leg, excerpt};
pub use service_policy::{Directive, Exposure, GLOBAL_SET, ServiceName};

/// The same cases on every run, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}
