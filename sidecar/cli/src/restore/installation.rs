//! Distinguishes a new hub from one that has served the saved fleet, where a missing enrolment was invalidated rather
//! than lost.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ObjectMeta};
use spokegate_api::spoke::{JOINED_ANNOTATION, Spoke};

use super::step::{Action, Decision};
use crate::backup::{Kind, Objects, to_dynamic};

/// The ConfigMap that the first restore onto a new hub creates. It has no data; its creationTimestamp is what counts.
pub const MARKER: &str = "spokegate-restored";

/// Any single object may have been deleted or recreated since the backup, so all are compared.
fn any_uid_matches(saved: &Objects, live: &Objects, kinds: &[Kind]) -> bool {
    let mut objects = saved.0.iter().filter(|((kind, _), object)| kinds.contains(kind) && object.uid().is_some());
    objects.any(|(key, object)| live.0.get(key).is_some_and(|current| current.uid() == object.uid()))
}

/// Whether the hub's namespace is neither the one that was saved, nor one that has been restored.
pub fn is_new(saved: &Objects, live: &Objects) -> bool {
    !any_uid_matches(saved, live, &[Kind::Secret, Kind::ConfigMap]) && live.get(Kind::ConfigMap, MARKER).is_none()
}

/// Whether `spoke` was created on a new hub before the restore, for example by GitOps.
pub fn awaits_restore(spoke: &Spoke, saved: &Objects, live: &Objects) -> bool {
    let has_joined = spoke.annotations().contains_key(JOINED_ANNOTATION);
    let marker = live.get(Kind::ConfigMap, MARKER);
    !any_uid_matches(saved, live, &Kind::ALL)
        && marker.is_none_or(|marker| !has_joined && spoke.creation_timestamp() < marker.creation_timestamp())
}

pub fn marker() -> Decision {
    let metadata = ObjectMeta { name: Some(MARKER.into()), ..ObjectMeta::default() };
    Action::Write(Box::new(to_dynamic(&ConfigMap { metadata, ..ConfigMap::default() })))
        .with_reason("it tells a later restore that this hub is no longer new")
}
