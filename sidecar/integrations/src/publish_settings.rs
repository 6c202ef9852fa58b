//! The Helm values under `clusterProfiles` and `argocd`, as the chart completes them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ClusterProfiles {
    pub enabled: bool,
    /// Each gets a profile of our own for every Spoke.
    pub namespaces: Vec<String>,
    #[serde(rename = "gatewayURL")]
    pub gateway_url: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ArgoCd {
    pub enabled: bool,
    pub namespace: String,
    /// The chart refuses one that names a reported label outside `reported_labels`.
    pub selector: LabelSelector,
    pub reported_labels: Vec<String>,
    #[serde(rename = "gatewayURL")]
    pub gateway_url: String,
    /// The CLI and the token, as paths in Argo CD's pods.
    pub command: String,
    pub token_file: String,
}
