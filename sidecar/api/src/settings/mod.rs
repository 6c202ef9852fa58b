//! The configuration files of hub and agent. The charts render them; their keys are the Helm values.

mod agent;
mod ca_source;
mod containers;
mod file;
mod hub;

pub use agent::*;
pub use ca_source::{CaSource, SourceKind};
pub use containers::{Envoy, Sidecar};
pub use file::{SettingsError, load};
pub use hub::*;

#[cfg(test)]
mod tests;
