//! The API objects that hold a hub's state, untyped so that unknown fields are preserved.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectList, TypeMeta},
};
use serde::{Serialize, de::DeserializeOwned};
use spokegate_api::{
    Listed,
    access::{AccessPolicy, Lock},
    spoke::Spoke,
};
use spokegate_storage::{
    merged_client_ca::{MERGED_SECRET, SOURCE_LABEL},
    revocation::{self, RevocationStateError, Revocations},
};

use crate::{client::status_code, hub::Hub};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Secret,
    ConfigMap,
    Spoke,
    #[serde(rename = "ManagedProxyServiceResolver")]
    Resolver,
    Lock,
    AccessPolicy,
}

impl Kind {
    /// Secrets come after Spokes: a Spoke that has joined is then never read without its enrolment. AccessRequests
    /// are not among them, since a restore could revive one that has ended.
    pub const ALL: [Self; 6] =
        [Self::Spoke, Self::Secret, Self::ConfigMap, Self::Resolver, Self::AccessPolicy, Self::Lock];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Spoke => ApiResource::erase::<Spoke>(&()),
            Self::Lock => ApiResource::erase::<Lock>(&()),
            Self::AccessPolicy => ApiResource::erase::<AccessPolicy>(&()),
            Self::Resolver => ApiResource::from_gvk(&GroupVersionKind::gvk(
                "proxy.open-cluster-management.io",
                "v1alpha1",
                "ManagedProxyServiceResolver",
            )),
        }
    }

    fn plural(self) -> String {
        if self == Self::AccessPolicy { "AccessPolicies".into() } else { format!("{self}s") }
    }

    pub fn types(self) -> TypeMeta {
        let ApiResource { api_version, kind, .. } = self.resource();
        TypeMeta { api_version, kind }
    }

    pub fn api(self, hub: &Hub) -> Result<Api<DynamicObject>> {
        Ok(match self {
            Self::Secret | Self::ConfigMap => Api::namespaced_with(hub.client()?, &hub.namespace, &self.resource()),
            Self::Spoke | Self::Resolver | Self::Lock | Self::AccessPolicy => {
                Api::all_with(hub.client()?, &self.resource())
            }
        })
    }

    /// Without `managedFields`.
    pub async fn list(self, hub: &Hub) -> Result<Vec<DynamicObject>> {
        let request = http::Request::get(self.api(hub)?.resource_url()).body(Vec::new())?;
        let list: ObjectList<Listed<DynamicObject>> = hub.request(hub.client()?.request(request)).await?;
        let read = |Listed(mut object): Listed<DynamicObject>| {
            object.metadata.managed_fields = None;
            object
        };
        Ok(list.items.into_iter().map(read).collect())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind)
    }
}

/// By kind and name. It has no `Debug`, since it holds keys.
#[derive(Clone, Default, PartialEq)]
pub struct Objects(pub BTreeMap<(Kind, String), DynamicObject>);

impl Objects {
    /// Every object of these kinds that the hub can see.
    pub async fn list(hub: &Hub) -> Result<Self> {
        let mut objects = Self::default();
        for kind in Kind::ALL {
            let listed = kind.list(hub).await;
            let items = match (kind, listed.as_ref().err().and_then(status_code)) {
                (Kind::Resolver | Kind::Lock | Kind::AccessPolicy, Some(404)) => continue,
                _ => listed.with_context(|| format!("cannot list {}", kind.plural()))?,
            };
            items.into_iter().for_each(|object| objects.insert(kind, object));
        }
        Ok(objects)
    }

    pub fn insert(&mut self, kind: Kind, object: DynamicObject) {
        self.0.insert((kind, object.name_any()), DynamicObject { types: Some(kind.types()), ..object });
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&DynamicObject> {
        self.0.get(&(kind, name.into()))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &DynamicObject> {
        self.0.iter().filter(move |((each, _), _)| *each == kind).map(|(_, object)| object)
    }

    pub fn secret(&self, name: &str) -> Option<Secret> {
        self.get(Kind::Secret, name).and_then(parse)
    }

    pub fn config_map(&self, name: &str) -> Option<ConfigMap> {
        self.get(Kind::ConfigMap, name).and_then(parse)
    }

    pub fn revocations(&self) -> Result<Revocations, RevocationStateError> {
        let (record, merged) = (self.secret(revocation::SECRET), self.secret(MERGED_SECRET));
        revocation::read_all(record.as_ref(), self.config_map(revocation::CONFIG_MAP).as_ref(), merged.as_ref())
    }

    pub fn is_client_ca(object: &DynamicObject) -> bool {
        object.labels().get(SOURCE_LABEL.0).is_some_and(|value| value == SOURCE_LABEL.1)
    }
}

/// The cause of a failure is dropped, since it may quote a key.
pub fn parse<K: DeserializeOwned>(object: &DynamicObject) -> Option<K> {
    serde_json::to_value(object).and_then(serde_json::from_value).ok()
}

pub fn to_dynamic(object: &impl Serialize) -> DynamicObject {
    serde_json::to_value(object).and_then(serde_json::from_value).expect("an API object has metadata")
}
