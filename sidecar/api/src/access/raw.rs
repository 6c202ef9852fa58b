//! An object as a reflector lists it. One that could not be decoded would fail the whole list, and take every replica
//! out of service.

use std::{borrow::Cow, marker::PhantomData};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "")]
pub struct RawObject<K> {
    /// Only what the API server itself writes. A user can put any time, and any depth, into `managedFields`.
    #[serde(deserialize_with = "server_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
    #[serde(skip)]
    kind: PhantomData<K>,
}

fn server_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Written {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Value>,
    }
    let Written { name, uid, resource_version, generation, creation_timestamp, deletion_timestamp } =
        Written::deserialize(deserializer)?;
    // It is the time of the deletion plus a grace period, which the user chooses.
    let read = |time| serde_json::from_value(time).unwrap_or(Time(Default::default()));
    let deletion_timestamp = deletion_timestamp.map(read);
    Ok(ObjectMeta {
        name,
        uid,
        resource_version,
        generation,
        creation_timestamp,
        deletion_timestamp,
        ..Default::default()
    })
}

impl<K: DeserializeOwned> RawObject<K> {
    pub fn parse(&self) -> serde_json::Result<K> {
        serde_json::from_value(json!({"metadata": self.metadata, "spec": self.spec, "status": self.status}))
    }

    pub fn parse_without_status(&self) -> serde_json::Result<K> {
        serde_json::from_value(json!({"metadata": self.metadata, "spec": self.spec}))
    }
}

impl<K: Resource> Resource for RawObject<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
