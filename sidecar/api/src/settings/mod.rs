//! The configuration files of hub and agent. The charts render them; their keys are the Helm values.

mod agent;
mod audit;
mod ca_source;
mod containers;
mod file;
mod hub;
mod tls;

pub use agent::*;
pub use audit::*;
pub use ca_source::{CaSource, SourceKind};
pub use containers::{Envoy, Sidecar};
pub use file::{SettingsError, load};
pub use hub::*;
pub use tls::{CipherSuite, TlsConfig, TlsVersion};

#[cfg(test)]
mod tests;
