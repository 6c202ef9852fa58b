//! The configuration files of hub and agent. The charts render them; their keys are the Helm values.

mod agent;
mod audit;
mod common;
mod file;
mod hub;
mod tls;

pub use agent::*;
pub use audit::*;
pub use common::{CaSource, Envoy, Sidecar, SourceKind};
pub use file::{SettingsError, load};
pub use hub::*;
pub use tls::{CipherSuite, TlsConfig, TlsVersion};

#[cfg(test)]
mod tests;
