//! The configuration file of the integrations pod. The hub chart renders it; its keys are the Helm values.

use serde::Deserialize;

use crate::{
    ocm::OcmSettings,
    publish_settings::{ArgoCd, ClusterProfiles},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// The pod's own, which holds its Lease.
    pub namespace: String,
    /// The gateway's, which holds the ConfigMaps with its CAs.
    pub hub_namespace: String,

    pub ocm: OcmSettings,
    pub cluster_profiles: ClusterProfiles,
    pub argocd: ArgoCd,
}
