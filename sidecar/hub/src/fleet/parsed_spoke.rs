//! Reads a Spoke field by field, so that a value from a later release neither hides the Spoke nor its other fields.

use std::{collections::BTreeMap, sync::Arc};

use kube::api::DynamicObject;
use serde_json::{Map, Value, json};
use spokegate_api::spoke::{SUSPENDED_BY_ANNOTATION, Spoke, SpokeSpec};

#[derive(PartialEq)]
pub struct ParsedSpoke {
    /// An unreadable field has its default.
    pub spoke: Arc<Spoke>,
    /// The fields of the spec that could not be read, and why.
    unreadable: BTreeMap<String, String>,
}

impl ParsedSpoke {
    /// `None` if it is being deleted: another controller's finalizer must not keep a cluster reachable.
    pub fn read(DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Option<Self> {
        if metadata.deletion_timestamp.is_some() {
            return None;
        }
        metadata.managed_fields = None;
        let mut take = |key| data.get_mut(key).map(Value::take).unwrap_or_default();
        let (mut fields, mut unreadable) = (into_fields(take("spec")), BTreeMap::new());
        if metadata.annotations.as_ref().is_some_and(|all| all.contains_key(SUSPENDED_BY_ANNOTATION)) {
            fields.insert("suspended".into(), true.into());
        }
        fields.retain(|name, value| {
            let error = serde_json::from_value::<SpokeSpec>(json!({name: value})).err();
            unreadable.extend(error.as_ref().map(|error| (name.clone(), error.to_string())));
            error.is_none()
        });
        let spec = serde_json::from_value(fields.into()).ok()?;
        // The leader writes an unreadable status anew.
        let status = serde_json::from_value(take("status")).unwrap_or_default();
        Some(Self { spoke: Arc::new(Spoke { metadata, spec, status }), unreadable })
    }

    pub fn problem(&self) -> Option<String> {
        let (field, error) = self.unreadable.first_key_value()?;
        Some(format!("cannot read spec.{field}: {error}; correct it, or upgrade the hub"))
    }

    /// The Spoke, with each unreadable field as in `last_good`.
    pub fn completed_from(&self, last_good: Option<&SpokeSpec>) -> Arc<Spoke> {
        let complete = |last_good| {
            let (mut fields, mut kept) = (into_fields(json!(self.spoke.spec)), into_fields(json!(last_good)));
            kept.retain(|name, _| self.unreadable.contains_key(name));
            fields.extend(kept);
            Some(Arc::new(Spoke { spec: serde_json::from_value(fields.into()).ok()?, ..Spoke::clone(&self.spoke) }))
        };
        last_good.filter(|_| !self.unreadable.is_empty()).and_then(complete).unwrap_or_else(|| self.spoke.clone())
    }
}

fn into_fields(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}
