//! What the hub may reach in a managed cluster: exposed Services and agent identifiers.
//!
//! The hub reads an [`ExposedServices`] from the allowlist and the resolvers. The [`IdentifierTable`] splits it
//! into a [`ServicePolicy`] for each agent, which restricts that by its own settings.

pub mod allowlist;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod identifiers;
mod service_policy;

pub use identifiers::{
    DialKind, Identifier, IdentifierError, IdentifierTable, Identifiers, SpokeIdentifiers, truncate,
};
pub use service_policy::{ExposedServices, GLOBAL_SET, PolicyDigest, PolicyDigests, ServiceName, ServicePolicy};
