//! Objects that tenants can write, as the agent reads them. A tenant can put any time into `managedFields` or a
//! condition, and one object that cannot be decoded would fail the whole list.

use k8s_openapi::{
    api::{
        core::v1::{Namespace, Service, ServiceSpec},
        discovery::v1::{Endpoint, EndpointPort, EndpointSlice},
        rbac::v1::{ClusterRoleBinding, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = RoleBinding)]
#[serde(rename_all = "camelCase")]
pub struct ListedRoleBinding {
    #[serde(deserialize_with = "without_times")]
    pub metadata: ObjectMeta,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ClusterRoleBinding)]
#[serde(rename_all = "camelCase")]
pub struct ListedClusterRoleBinding {
    #[serde(deserialize_with = "without_times")]
    pub metadata: ObjectMeta,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Namespace)]
pub struct ListedNamespace {
    #[serde(deserialize_with = "without_times")]
    pub metadata: ObjectMeta,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Service)]
pub struct ListedService {
    #[serde(deserialize_with = "without_times")]
    pub metadata: ObjectMeta,
    pub spec: Option<ServiceSpec>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = EndpointSlice)]
#[serde(rename_all = "camelCase")]
pub struct ListedEndpointSlice {
    #[serde(deserialize_with = "without_times")]
    pub metadata: ObjectMeta,
    pub address_type: String,
    /// Null if there are none.
    pub endpoints: Option<Vec<Endpoint>>,
    pub ports: Option<Vec<EndpointPort>>,
}

impl From<ListedRoleBinding> for RoleBinding {
    fn from(ListedRoleBinding { metadata, role_ref, subjects }: ListedRoleBinding) -> Self {
        Self { metadata, role_ref, subjects }
    }
}

impl From<ListedClusterRoleBinding> for RoleBinding {
    fn from(ListedClusterRoleBinding { metadata, role_ref, subjects }: ListedClusterRoleBinding) -> Self {
        Self { metadata, role_ref, subjects }
    }
}

/// Of `deletionTimestamp`, it keeps only whether it is set.
fn without_times<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        labels: Option<std::collections::BTreeMap<String, String>>,
        annotations: Option<std::collections::BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
        deletion_timestamp: Option<IgnoredAny>,
    }
    let read = Metadata::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: read.name,
        namespace: read.namespace,
        uid: read.uid,
        resource_version: read.resource_version,
        labels: read.labels,
        annotations: read.annotations,
        owner_references: read.owner_references,
        deletion_timestamp: read.deletion_timestamp.map(|_| Time(Default::default())),
        ..ObjectMeta::default()
    })
}
