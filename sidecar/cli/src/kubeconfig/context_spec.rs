//! The input for one kubeconfig context or Argo CD cluster Secret.

use std::collections::BTreeMap;

use spokegate_types::names::ClusterName;

pub(super) struct ContextSpec {
    pub cluster: ClusterName,
    pub name: String,
    pub server: String,
    pub labels: BTreeMap<String, String>,
}
