//! The settings that both roles have: the two containers, and where CA certificates are read from.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Envoy {
    /// Envoy sheds load as its heap nears this. Keep it under the container's limit; 0 is no limit.
    pub max_heap_bytes: u64,
    /// How long streams may continue once the pod is terminating.
    #[serde(with = "humantime_serde")]
    pub drain_grace: Duration,
}

impl Default for Envoy {
    fn default() -> Self {
        Self { max_heap_bytes: 0, drain_grace: Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Sidecar {
    /// The container's memory limit; 0 is no limit.
    pub memory_limit_bytes: usize,
}

impl Sidecar {
    /// The part of its memory that stalled streams may hold.
    pub fn max_unread_bytes(&self) -> usize {
        if self.memory_limit_bytes == 0 { 1 << 30 } else { self.memory_limit_bytes / 3 }
    }
}

/// A Secret or ConfigMap that holds CA certificates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaSource {
    pub kind: SourceKind,
    /// Defaults to the sidecar's namespace.
    pub namespace: Option<String>,
    pub name: String,
    /// Defaults to `ca.crt`, then `tls.crt`.
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum SourceKind {
    Secret,
    ConfigMap,
}
