//! The labels and the owner of an object that is made for a Spoke. Labels that others add to it are kept.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};
use spokegate_api::{labels::SPOKE_LABEL, spoke::Spoke};

/// The keys of the labels that were written last, separated by commas.
const LABELS_ANNOTATION: &str = "spokegate.io/managed-labels";

pub struct Desired {
    labels: BTreeMap<String, String>,
    owner: Option<OwnerReference>,
}

/// The Spoke that we made `object` for, if we did. A copy under another name is someone else's.
pub fn published_for<'a>(object: &'a ObjectMeta, name_prefix: &str) -> Option<&'a str> {
    let spoke = object.labels.as_ref()?.get(SPOKE_LABEL)?;
    object.name.as_ref()?.strip_prefix(name_prefix).filter(|name| name == spoke)
}

impl Desired {
    pub fn new(spoke: &Spoke, mut labels: BTreeMap<String, String>) -> Self {
        labels.insert(SPOKE_LABEL.into(), spoke.name_any());
        labels.insert("app.kubernetes.io/managed-by".into(), "spokegate".into());
        // With an owner, the object goes with the Spoke even while the integration is off.
        Self { labels, owner: spoke.owner_ref(&()) }
    }

    pub fn for_create(&self) -> Value {
        self.patch(&ObjectMeta::default()).unwrap_or_default()
    }

    /// A merge patch of `metadata`, unless `stored` is up to date.
    pub fn patch(&self, stored: &ObjectMeta) -> Option<Value> {
        let keys = self.labels.keys().map(String::as_str).collect::<Vec<_>>().join(",");
        let stored_keys = stored.annotations.as_ref().and_then(|all| all.get(LABELS_ANNOTATION));
        let has_label = |(key, value)| stored.labels.as_ref().and_then(|all| all.get::<String>(key)) == Some(value);
        let mut owners = stored.owner_references.clone().unwrap_or_default();
        let has_owner = self.owner.iter().all(|owner| owners.contains(owner));
        if has_owner && stored_keys == Some(&keys) && self.labels.iter().all(has_label) {
            return None;
        }
        let mut labels = json!(self.labels);
        for key in stored_keys.into_iter().flat_map(|keys| keys.split(',')) {
            labels[key] = json!(self.labels.get(key));
        }
        owners.retain(|owner| owner.kind != Spoke::kind(&()));
        owners.extend(self.owner.clone());
        Some(json!({"labels": labels, "annotations": {LABELS_ANNOTATION: keys}, "ownerReferences": owners}))
    }
}
