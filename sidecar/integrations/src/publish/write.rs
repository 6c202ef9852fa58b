//! One request that changes an object.

use std::fmt;

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::problem::Problem;
use crate::context::is_crd_missing;

pub const FIELD_MANAGER: &str = "spokegate-integrations";

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    resource: &'static ApiResource,
    /// Of the cached object, or only the name and namespace of a new one.
    object: ObjectMeta,
    pub action: Action,
}

/// None can change an object that someone else has made since the cache was read.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create(Value),
    Merge(Value),
    /// Server-side apply, which removes what this manager applied before and now leaves out.
    ApplyStatus {
        manager: &'static str,
        status: Value,
    },
    Delete,
}

#[derive(PartialEq)]
pub enum Sent {
    Applied,
    /// The cache was out of date, and its watch will bring the newer object.
    Stale,
}

impl Write {
    pub fn create(resource: &'static ApiResource, namespace: &str, name: &str, body: Value) -> Self {
        let object = ObjectMeta { namespace: Some(namespace.into()), name: Some(name.into()), ..ObjectMeta::default() };
        Self::new(resource, &object, Action::Create(body))
    }

    pub fn merge(resource: &'static ApiResource, object: &ObjectMeta, patch: Value) -> Self {
        Self::new(resource, object, Action::Merge(patch))
    }

    pub fn status(resource: &'static ApiResource, object: &ObjectMeta, manager: &'static str, status: Value) -> Self {
        Self::new(resource, object, Action::ApplyStatus { manager, status })
    }

    pub fn delete(resource: &'static ApiResource, object: &ObjectMeta) -> Self {
        Self::new(resource, object, Action::Delete)
    }

    fn new(resource: &'static ApiResource, object: &ObjectMeta, action: Action) -> Self {
        let ObjectMeta { namespace, name, uid, resource_version, .. } = object.clone();
        Self { resource, object: ObjectMeta { namespace, name, uid, resource_version, ..Default::default() }, action }
    }

    pub async fn send(&self, client: Client) -> Result<Sent, Problem> {
        let is_create = matches!(self.action, Action::Create(_));
        let cause = match self.request(client).await {
            Ok(()) => return Ok(Sent::Applied),
            Err(kube::Error::Api(status)) if status.code == 409 || (status.code == 404 && !is_create) => {
                return Ok(Sent::Stale);
            }
            Err(kube::Error::Api(status)) => status.message,
            Err(error) => error.to_string(),
        };
        Err(match is_crd_missing(&cause) {
            true => Problem::CrdMissing(format!("{}.{}", self.resource.plural, self.resource.group)),
            false => Problem::WriteFailed { object: self.to_string(), cause },
        })
    }

    async fn request(&self, client: Client) -> kube::Result<()> {
        let api: Api<DynamicObject> = match &self.object.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, self.resource),
            None => Api::all_with(client, self.resource),
        };
        let ObjectMeta { name, uid, resource_version, .. } = self.object.clone();
        let (name, field_manager) = (name.unwrap_or_default(), Some(FIELD_MANAGER.to_owned()));
        let complete = |mut body: Value| {
            body["apiVersion"] = json!(self.resource.api_version);
            body["kind"] = json!(self.resource.kind);
            body["metadata"]["name"] = json!(name);
            body
        };
        match self.action.clone() {
            Action::Create(body) => {
                let object = serde_json::from_value(complete(body)).map_err(kube::Error::SerdeError)?;
                api.create(&PostParams { field_manager, ..Default::default() }, &object).await.map(drop)
            }
            Action::Merge(mut patch) => {
                patch["metadata"]["resourceVersion"] = json!(resource_version);
                let params = PatchParams { field_manager, ..Default::default() };
                api.patch(&name, &params, &Patch::Merge(patch)).await.map(drop)
            }
            Action::ApplyStatus { manager, status } => {
                let applied = complete(json!({"metadata": {"uid": uid}, "status": status}));
                api.patch_status(&name, &PatchParams::apply(manager).force(), &Patch::Apply(applied)).await.map(drop)
            }
            Action::Delete => {
                let preconditions = Some(Preconditions { uid, resource_version });
                api.delete(&name, &DeleteParams { preconditions, ..Default::default() }).await.map(drop)
            }
        }
    }
}

/// Names its object.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.object.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(f, "the {} {namespace}{}", self.resource.kind, self.object.name.as_deref().unwrap_or_default())
    }
}
