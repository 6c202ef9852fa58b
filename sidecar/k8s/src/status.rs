//! Writes the status subresource, and builds its conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

/// A merge patch. The UID is a precondition, so a later object of the same name never gets this status.
pub async fn patch_status<K: DeserializeOwned>(
    api: &Api<K>,
    object: &ObjectMeta,
    status: impl Serialize,
) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"uid": object.uid}, "status": status}));
    api.patch_status(object.name.as_deref().unwrap_or_default(), &PatchParams::default(), &patch).await.map(drop)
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
