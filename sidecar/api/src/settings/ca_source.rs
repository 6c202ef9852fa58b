//! Where CA certificates are read from, on the hub and on an agent.

use serde::Deserialize;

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
