//! Writes the status subresource, and builds its conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
    core::Request,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use spokegate_api::Listed;

const FIELD_MANAGER: &str = "spokegate-hub";

/// Server-side apply, which leaves alone what other controllers have written, and returns the stored object. The UID is
/// a precondition, so a later object of the same name never gets this status.
pub async fn apply_status<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
    api: &Api<K>,
    object: &ObjectMeta,
    status: impl Serialize,
) -> kube::Result<K> {
    let mut status = json!(status);
    // A field is removed by leaving it out. A null would be stored.
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let name = object.name.as_deref().unwrap_or_default();
    let metadata = json!({"name": name, "uid": object.uid});
    let applied =
        json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "status": status});
    send(api, name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(applied)).await
}

/// A merge patch, which replaces whole lists. So it is conditional on the version of `object`, and `status` must include
/// the conditions that other controllers have in that version.
pub async fn patch_status<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    object: &ObjectMeta,
    status: impl Serialize,
) -> kube::Result<()> {
    let metadata = json!({"uid": object.uid, "resourceVersion": object.resource_version});
    let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    send(api, object.name.as_deref().unwrap_or_default(), &params, &patch).await.map(drop)
}

async fn send<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    params: &PatchParams,
    patch: &Patch<Value>,
) -> kube::Result<K> {
    let request = Request::new(api.resource_url()).patch_subresource("status", name, params, patch);
    let response = api.clone().into_client().request(request.map_err(kube::Error::BuildRequest)?).await;
    response.map(|Listed(object)| object)
}

/// A condition of `object`. It keeps the `lastTransitionTime` of `previous` while its status stays the same.
pub fn condition(
    object: &ObjectMeta,
    type_: &str,
    (is_true, reason, message): (bool, &str, String),
    previous: Option<&Condition>,
    now: Time,
) -> Condition {
    let status = if is_true { "True" } else { "False" }.to_owned();
    let last_transition_time =
        previous.filter(|it| it.status == status).map_or(now, |it| it.last_transition_time.clone());
    let (type_, reason, observed_generation) = (type_.into(), reason.into(), object.generation);
    Condition { type_, status, reason, message, last_transition_time, observed_generation }
}
