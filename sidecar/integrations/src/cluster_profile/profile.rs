//! The parts of a ClusterProfile that we read and write.

use std::sync::LazyLock;

use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
};
use serde_json::{Value, json};

use crate::{
    object::Object,
    publish::{FIELD_MANAGER, Gateway, Write},
};

pub const CRD: &str = "clusterprofiles.multicluster.x-k8s.io";
pub const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
/// Of the access provider, and of the cluster manager of our own profiles.
pub const NAME: &str = "spokegate";

pub static RESOURCE: LazyLock<ApiResource> = LazyLock::new(|| {
    ApiResource::from_gvk(&GroupVersionKind::gvk("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile"))
});

#[derive(Debug, PartialEq)]
pub struct Profile {
    pub metadata: ObjectMeta,
    pub manager: String,
    pub status: Value,
    /// Whether any of its fields is ours.
    pub has_own_fields: bool,
}

impl Profile {
    pub fn read(Object(mut object): Object) -> Self {
        let has_own_fields = object.managed_fields().iter().any(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
        object.metadata.managed_fields = None;
        let manager = object.data["spec"]["clusterManager"]["name"].as_str().unwrap_or_default().into();
        Self { manager, status: object.data["status"].clone(), metadata: object.metadata, has_own_fields }
    }

    pub fn provider(&self) -> Option<&Value> {
        self.status["accessProviders"].as_array()?.iter().find(|provider| provider["name"] == NAME)
    }

    /// Other managers' providers and conditions stay.
    pub fn apply_status(&self, status: Value) -> Write {
        Write::status(&RESOURCE, &self.metadata, FIELD_MANAGER, status)
    }
}

pub fn provider(gateway: &Gateway, cluster: &str) -> Value {
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"clusterName": cluster}});
    let mut cluster = json!({"server": gateway.server(cluster), "extensions": [extension]});
    if let Some(data) = &gateway.ca_data {
        cluster["certificate-authority-data"] = json!(data);
    }
    json!({"name": NAME, "cluster": cluster})
}
