//! OCM's kinds, and the parts of each object that the add-on keeps.
//!
//! The add-on kinds are read as v1alpha1, which every hub serves with no conversion webhook.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::{Selector, SelectorExt},
};
use serde_json::Value;
use sha2::{Digest, Sha256};
use spokegate_api::{labels::SET_MEMBER_PREFIX, spoke::CLUSTER_SET_LABEL};
use spokegate_k8s::ObjectMap;

use crate::object::Object;

/// Of the ClusterManagementAddOn, and of each ManagedClusterAddOn.
pub const ADDON_NAME: &str = "spokegate";

const ADDON_GROUP: &str = "addon.open-cluster-management.io";
const HOSTING_ANNOTATION: &str = "addon.open-cluster-management.io/hosting-cluster-name";
/// With the value `ocm` on a ManagedClusterAddOn, lets the add-on replace an agent that someone else has installed. It is
/// not on the Spoke, which the gateway can write.
pub const ADOPT_ANNOTATION: &str = "spokegate.io/adopt";
/// The reason of `ManifestApplied` until then.
pub const SPOKE_NOT_MANAGED: &str = "SpokeNotManaged";

pub struct Kind {
    pub group: &'static str,
    version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

pub const MANAGED_CLUSTER: Kind = Kind {
    group: "cluster.open-cluster-management.io",
    version: "v1",
    kind: "ManagedCluster",
    plural: "managedclusters",
};
pub const CLUSTER_SET: Kind = Kind {
    group: "cluster.open-cluster-management.io",
    version: "v1beta2",
    kind: "ManagedClusterSet",
    plural: "managedclustersets",
};
pub const MANAGEMENT_ADDON: Kind =
    Kind { group: ADDON_GROUP, version: "v1alpha1", kind: "ClusterManagementAddOn", plural: "clustermanagementaddons" };
pub const ADDON: Kind =
    Kind { group: ADDON_GROUP, version: "v1alpha1", kind: "ManagedClusterAddOn", plural: "managedclusteraddons" };
pub const DEPLOYMENT_CONFIG: Kind =
    Kind { group: ADDON_GROUP, version: "v1alpha1", kind: "AddOnDeploymentConfig", plural: "addondeploymentconfigs" };
pub const WORK: Kind =
    Kind { group: "work.open-cluster-management.io", version: "v1", kind: "ManifestWork", plural: "manifestworks" };

impl Kind {
    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.kind), self.plural)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    pub fn all(&self, client: &Client) -> Api<Object> {
        Api::all_with(client.clone(), &self.resource())
    }

    pub fn within(&self, client: &Client, namespace: &str) -> Api<Object> {
        Api::namespaced_with(client.clone(), namespace, &self.resource())
    }

    /// It does not block the owner's deletion, so that a cluster can be removed while we are down.
    pub fn owner(&self, name: &str, uid: &str) -> OwnerReference {
        let api_version = format!("{}/{}", self.group, self.version);
        OwnerReference { api_version, kind: self.kind.into(), name: name.into(), uid: uid.into(), ..Default::default() }
    }
}

/// A ManagedCluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub uid: String,
    /// From the spec, where a webhook guards it. The cluster can write the condition of that meaning.
    pub is_accepted: bool,
    /// Its availability is `Unknown`, so OCM owns the `Available` condition of each add-on.
    pub is_unknown: bool,
    /// The labels for its Spoke.
    pub labels: BTreeMap<String, String>,
    /// All of its own, which cluster sets select by.
    pub own_labels: BTreeMap<String, String>,
}

impl Cluster {
    /// `None` if it is being deleted. `copied` maps the keys of its labels to those on the Spoke.
    pub fn read(object: &Object, copied: &BTreeMap<String, String>) -> Option<Self> {
        let label = |(key, value): (&String, &String)| {
            let key = if key == CLUSTER_SET_LABEL { key } else { copied.get(key)? };
            Some((key.clone(), value.clone()))
        };
        let available = condition(&object.0.data["status"], "ManagedClusterConditionAvailable");
        object.0.metadata.deletion_timestamp.is_none().then(|| Self {
            uid: object.uid().unwrap_or_default(),
            is_accepted: object.0.data["spec"]["hubAcceptsClient"] == true,
            is_unknown: available["status"] == "Unknown",
            labels: object.labels().iter().filter_map(label).collect(),
            own_labels: object.labels().clone(),
        })
    }

    /// With a label for its Spoke for each of these sets that selects it.
    pub fn in_sets(&self, sets: &ObjectMap<Selector>) -> Self {
        let mut cluster = self.clone();
        let selecting = sets.iter().filter(|(_, selector)| selector.matches(&self.own_labels));
        cluster.labels.extend(selecting.map(|(name, _)| (format!("{SET_MEMBER_PREFIX}{name}"), "true".into())));
        cluster
    }

    pub fn set(&self) -> Option<&str> {
        self.labels.get(CLUSTER_SET_LABEL).map(String::as_str)
    }
}

/// The selector of a ManagedClusterSet that has one. Every Spoke is in `global` anyway.
pub fn set_selector(Object(set): Object) -> Option<Selector> {
    /// What a label's name leaves after `clusterset.`.
    const MAX_NAME_BYTES: usize = 52;
    let (name, selector) = (set.name_any(), &set.data["spec"]["clusterSelector"]);
    if selector["selectorType"] != "LabelSelector" || name == "global" || name.len() > MAX_NAME_BYTES {
        return None;
    }
    serde_json::from_value::<LabelSelector>(selector["labelSelector"].clone()).ok()?.try_into().ok()
}

/// A ManagedClusterAddOn, or the ClusterManagementAddOn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddOn {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

impl AddOn {
    /// `None` if it is being deleted.
    pub fn read(Object(mut object): Object) -> Option<Self> {
        object.metadata.managed_fields = None;
        let (spec, status) = (object.data["spec"].clone(), object.data["status"].clone());
        object.metadata.deletion_timestamp.is_none().then_some(Self { metadata: object.metadata, spec, status })
    }

    pub fn may_adopt(&self) -> bool {
        self.metadata.annotations.as_ref().and_then(|all| all.get(ADOPT_ANNOTATION)).is_some_and(|it| it == "ocm")
    }

    /// Whether its cluster has had a Spoke that was not the add-on's. That outlasts the Spoke and its labels.
    pub fn awaits_adoption(&self) -> bool {
        condition(&self.status, "ManifestApplied")["reason"] == SPOKE_NOT_MANAGED && !self.may_adopt()
    }

    pub fn is_hosted(&self) -> bool {
        self.metadata.annotations.as_ref().and_then(|all| all.get(HOSTING_ANNOTATION)).is_some_and(|it| !it.is_empty())
    }
}

/// An AddOnDeploymentConfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub generation: i64,
    pub spec_hash: String,
    pub spec: Value,
}

impl Config {
    pub fn read(Object(object): Object) -> Self {
        let spec = object.data["spec"].clone();
        Self { generation: object.metadata.generation.unwrap_or_default(), spec_hash: digest(&spec), spec }
    }
}

/// Equal values have equal digests, since serde_json sorts keys.
pub fn digest(value: &Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

/// The items of a list, or none of anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string, or an empty one for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Null if `status` has none of that type.
pub fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    items(&status["conditions"]).find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}
