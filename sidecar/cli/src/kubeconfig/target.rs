//! One cluster, as a kubeconfig or Argo CD names it.

use std::collections::BTreeMap;

use spokegate_types::names::ClusterName;

/// One cluster, as a client will know it.
pub(super) struct Target {
    pub cluster: ClusterName,
    pub name: String,
    pub server: String,
    pub labels: BTreeMap<String, String>,
}
