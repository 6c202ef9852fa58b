//! The configuration files of hub and agent. The charts render them; their keys are the Helm values.

mod agent;
mod hub;

use std::path::{Path, PathBuf};

pub use agent::*;
pub use hub::*;
use serde::{Deserialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {reason}", path.display())]
pub struct SettingsError {
    path: PathBuf,
    reason: String,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, SettingsError> {
    let fail = |reason: String| SettingsError { path: path.into(), reason };
    let text = std::fs::read_to_string(path).map_err(|e| fail(e.to_string()))?;
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|e| fail(e.to_string()))
}

/// A Secret or ConfigMap that holds CA certificates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaSource {
    pub kind: SourceKind,
    /// The sidecar's own, if absent.
    pub namespace: Option<String>,
    pub name: String,
    /// `ca.crt`, else `tls.crt`, if absent.
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum SourceKind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Envoy {
    /// Envoy sheds load as its heap nears this. Keep it under the container's limit; 0 is no limit.
    pub max_heap_bytes: u64,
    /// How long streams may go on once the pod is told to stop.
    #[serde(with = "humantime_serde")]
    pub drain_grace: std::time::Duration,
}

impl Default for Envoy {
    fn default() -> Self {
        Self { max_heap_bytes: 0, drain_grace: std::time::Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Sidecar {
    /// The container's. 0 is none.
    pub memory_limit_bytes: usize,
}

impl Sidecar {
    /// The part of its memory that stalled streams may hold.
    pub fn max_unread_bytes(&self) -> usize {
        if self.memory_limit_bytes == 0 { 1 << 30 } else { self.memory_limit_bytes / 3 }
    }
}

#[cfg(test)]
mod tests;
