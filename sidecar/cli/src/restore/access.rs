//! Restores Locks, so that nobody whom the backup locks is let in.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::step::{Action, Decision};
use crate::backup::{Kind, Objects};

/// The Lock's name on the hub, and the decision. One that has changed since the backup stays, and the saved one is
/// created beside it unless the hub's holds all that it does.
pub fn lock(saved: &DynamicObject, live: &Objects) -> (String, Decision) {
    let (name, digest) = (saved.name_any(), Sha256::digest(saved.data["spec"].to_string()));
    let prefix = format!("{name:.200}");
    let copy = format!("{}-restored-{}", prefix.trim_end_matches(['.', '-']), hex::encode(&digest[..4]));
    for (name, reason) in [(name, ""), (copy.clone(), "the hub's Lock of the saved name holds less")] {
        match live.get(Kind::Lock, &name) {
            Some(current) if covers(current, saved) => return (name, Action::Unchanged.with_reason("")),
            Some(_) => {}
            None => {
                let mut object = saved.clone();
                object.metadata.name = Some(name.clone());
                return (name, Action::write(&object, None).with_reason(reason));
            }
        }
    }
    (copy, Action::Keep.with_reason("it was changed after an earlier restore; to take the saved one, delete it"))
}

fn covers(current: &DynamicObject, saved: &DynamicObject) -> bool {
    let is_staying = current.metadata.deletion_timestamp.is_none();
    let (current, saved) = (&current.data["spec"], &saved.data["spec"]);
    let list = |spec: &Value, field: &str| spec[field].as_array().cloned().unwrap_or_default();
    let has_names = |field| list(saved, field).iter().all(|name| list(current, field).contains(name));
    let is_no_narrower = |field: &str| current[field].is_null() || current[field] == saved[field];
    is_staying
        && ["users", "groups"].into_iter().all(has_names)
        && ["clusterSelector", "until"].into_iter().all(is_no_narrower)
}
