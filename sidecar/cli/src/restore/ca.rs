//! Decides whether the saved fleet CA and serving CA replace the hub's.
//!
//! The unused CAs of a freshly installed hub are replaced. A successor of the saved CA is not, since the saved one may
//! have leaked.

use k8s_openapi::api::core::v1::Secret;
use kube::api::DynamicObject;
use serde_json::Value;
use spokegate_pki::issue::IssuedCertificate;
use spokegate_storage::{
    enrolment_restore::enrolled_cluster,
    fleet_ca::{self, FleetCa, STATE_KEY},
    serving_ca::{SERVING_CA_SECRET, ServingCaError, serving_cas},
};

use super::{
    installation,
    step::{Action, Decision},
};
use crate::backup::{Kind, Objects, parse};

fn enrolments(objects: &Objects) -> impl Iterator<Item = Secret> {
    objects.of_kind(Kind::Secret).filter_map(parse).filter(|secret| enrolled_cluster(secret).is_some())
}

fn value(secret: Option<Secret>, key: &str) -> Vec<u8> {
    secret.and_then(|secret| secret.data?.remove(key)).unwrap_or_default().0
}

/// A field of a stored format, whatever its version.
fn field(bytes: &[u8], name: &str) -> Option<Value> {
    serde_json::from_slice::<Value>(bytes).ok()?.get(name).cloned()
}

pub fn fleet_ca(object: &DynamicObject, live: &Objects) -> Decision {
    let saved_state = value(parse(object), STATE_KEY);
    let saved = match FleetCa::read(&saved_state) {
        Ok(saved) => saved,
        Err(error) => return Action::Fail.with_reason(format!("cannot use the saved fleet CA: {error}")),
    };
    let live_object = live.get(Kind::Secret, fleet_ca::NAME);
    let write = || Action::write(object, live_object);
    let live_state = value(live_object.and_then(parse), STATE_KEY);
    let current = match FleetCa::read(&live_state) {
        Ok(current) => current,
        Err(error) if field(&live_state, "version").is_some_and(|it| Some(it) != field(&saved_state, "version")) => {
            return Action::Fail.with_reason(format!("cannot compare it with the hub's: {error}"));
        }
        _ if was_rotated_away(&saved, live) => {
            return Action::Fail.with_reason(
                "the fleet has rotated to a later CA; restore a later backup, or run `spokegate rotate-ca --force`",
            );
        }
        _ => return write().with_reason(""),
    };
    if current == saved {
        return Action::Unchanged.with_reason("");
    }
    if current.origin == saved.origin {
        return match is_successor(&saved, &current) {
            true => write().with_reason("the saved fleet CA is the successor of the hub's"),
            false => Action::Keep.with_reason("the hub's fleet CA has been rotated or renewed since"),
        };
    }
    let origin = |secret: &Secret| field(&value(Some(secret.clone()), "enrolment.json"), "origin");
    let joined = enrolments(live).filter(|secret| origin(secret).is_some_and(|origin| origin == current.origin));
    match Vec::from_iter(joined.filter_map(|secret| enrolled_cluster(&secret))).as_slice() {
        [] => write().with_reason("no cluster has joined under the CA that the hub has made"),
        joined @ [first, ..] => Action::Fail.with_reason(format!(
            "clusters have joined under another fleet CA ({} of them, such as {first}). Delete their Spokes and \
             restore again, or join the saved clusters again",
            joined.len(),
        )),
    }
}

/// Whether a staged rotation leads from `earlier` to `later`.
fn is_successor(later: &FleetCa, earlier: &FleetCa) -> bool {
    let has_retired = |ca: &FleetCa, id: String| ca.retired.iter().any(|it| fleet_ca::id(&it.certificate) == id);
    let is_forced = earlier.rotation.as_ref().is_some_and(|rotation| rotation.forced);
    !is_forced && has_retired(later, earlier.signer_id()) && !has_retired(earlier, later.signer_id())
}

/// With its Secret lost, the ConfigMap still shows which CAs the agents trust.
fn was_rotated_away(saved: &FleetCa, live: &Objects) -> bool {
    let published = live.config_map(fleet_ca::NAME).and_then(|config_map| config_map.data?.remove("ca.crt"));
    let Some(published) = published.and_then(|pem| IssuedCertificate::chain_from_pem(&pem).ok()) else { return false };
    let is_later = |ca: &IssuedCertificate| {
        !saved.is_known_ca(&fleet_ca::id(ca)) && ca.not_before >= saved.signer.certificate().not_before
    };
    published.iter().all(is_later) && enrolments(live).next().is_some()
}

pub fn serving_ca(object: &DynamicObject, saved: &Objects, live: &Objects) -> Decision {
    let read = |object: &DynamicObject| serving_cas(&parse(object).unwrap_or_default());
    let saved_cas = match read(object) {
        Ok(cas) => cas,
        Err(error) => return Action::Fail.with_reason(format!("cannot use the saved serving CA: {error}")),
    };
    let live_object = live.get(Kind::Secret, SERVING_CA_SECRET);
    let write = || Action::write(object, live_object);
    let current = match live_object.map(read) {
        Some(Ok(current)) => current,
        Some(Err(error @ ServingCaError::Version(_))) => {
            return Action::Fail.with_reason(format!("cannot compare it with the hub's: {error}"));
        }
        _ => return write().with_reason(""),
    };
    if current.last() == saved_cas.last() {
        Action::Unchanged.with_reason("")
    } else if current.last().is_some_and(|newest| saved_cas.contains(newest)) {
        write().with_reason("the saved serving CA is the successor of the hub's")
    } else if saved_cas.last().is_some_and(|newest| current.contains(newest)) {
        Action::Keep.with_reason("the hub's serving CA is the successor of the saved one")
    } else if installation::is_new(saved, live) && enrolments(live).next().is_none() {
        write().with_reason("the hub is new; kubeconfigs made since it was installed stop working")
    } else {
        Action::Keep.with_reason(
            "the hub is in use with another serving CA, so kubeconfigs of the saved one do not work. Unless that one \
             has leaked, delete this Secret and restore again",
        )
    }
}
