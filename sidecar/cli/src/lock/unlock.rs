//! Deletes the Lock that `lock` has written, and names the others that may still hold.

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use serde_json::json;

use super::target::{Target, list_locks, names, until};
use crate::{
    hub::Hub,
    terminal::{json_line, print_ignoring_epipe, sanitize},
};

pub async fn run(target: Target, hub: &Hub, json: bool) -> Result<()> {
    let (api, locks) = list_locks(hub).await?;
    let mut deleted = Vec::new();
    for lock in locks.iter().filter(|lock| target.owns(lock)) {
        // Someone may have added another name to it since.
        let preconditions = Preconditions { uid: lock.uid(), resource_version: lock.resource_version() };
        let (name, params) = (lock.name_any(), DeleteParams::default().preconditions(preconditions));
        hub.request(api.delete(&name, &params)).await.with_context(|| format!("cannot delete the Lock {name}"))?;
        deleted.push(name);
    }

    // A finalizer keeps a deleted Lock.
    let (_, locks) = list_locks(hub).await?;
    let (holding, others): (Vec<_>, Vec<_>) =
        locks.iter().filter(|lock| !has_ended(lock)).partition(|lock| target.is_named_in(lock));
    let by_group: Vec<_> =
        others.into_iter().filter(|lock| !target.is_group() && !names(lock, "groups").is_empty()).collect();
    let text = if json {
        let [holding, by_group] =
            [&holding, &by_group].map(|locks| Vec::from_iter(locks.iter().map(|it| it.name_any())));
        json_line(&json!({"deleted": deleted, "stillLockedBy": holding, "groupLocks": by_group}))
    } else {
        let deletions = deleted.iter().map(|name| format!("Deleted the Lock {name}."));
        let holding = holding.iter().map(|lock| {
            let name = lock.name_any();
            format!("The Lock {name} still holds {target}; to change it, run: kubectl edit locks.spokegate.io {name}")
        });
        let by_group = by_group
            .iter()
            .map(|lock| format!("The Lock {} still holds any member of {:?}.", lock.name_any(), names(lock, "groups")));
        deletions.chain(holding).chain(by_group).map(|line| sanitize(&line) + "\n").collect()
    };
    print_ignoring_epipe(&text)?;
    ensure!(!deleted.is_empty() || holding.is_empty(), "nothing was unlocked, as {target} has no Lock of its own");
    if deleted.is_empty() {
        eprintln!("No Lock names {target}.");
    }
    Ok(())
}

fn has_ended(lock: &DynamicObject) -> bool {
    until(lock).is_some_and(|until| until <= Timestamp::now())
}
