//! Writes each AddOnDeploymentConfig's hash to the ClusterManagementAddOn. A new hash starts addon-manager's rollout.

use kube::Client;
use serde_json::{Value, json};
use spokegate_k8s::ObjectMap;
use spokegate_supervisor::{Backoff, changed, sleep_until};

use super::{
    config_references::desired_key,
    reconciler::{is_stale, patch_status},
    resources::{ADDON_NAME, Config, MANAGEMENT_ADDON},
    sources::{Sources, get},
};

pub async fn run(client: Client, mut sources: Sources) {
    let (api, mut backoff) = (MANAGEMENT_ADDON.all(&client), Backoff::for_api_server());
    loop {
        sources.management.mark_unchanged();
        let addon = get(&sources.management, ADDON_NAME);
        let status = {
            let configs = sources.configs.borrow_and_update();
            addon.as_ref().zip(configs.synced()).map(|(addon, configs)| with_hashes(addon.status.clone(), configs))
        };
        let mut retry_at = None;
        if let Some((addon, status)) = addon.zip(status).filter(|(addon, status)| addon.status != *status) {
            match patch_status(&api, &addon, status).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    if !is_stale(&error) {
                        tracing::warn!(%error, "cannot write the status of the ClusterManagementAddOn");
                    }
                    retry_at = Some(backoff.next_deadline());
                }
            }
        }
        tokio::select! {
            () = changed(&mut sources.management) => {}
            () = changed(&mut sources.configs) => {}
            () = sleep_until(retry_at) => {}
        }
    }
}

fn with_hashes(mut status: Value, configs: &ObjectMap<Config>) -> Value {
    let set_hashes = |references: Option<&mut Value>| {
        for reference in references.and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(key) = desired_key(reference) {
                reference["desiredConfig"]["specHash"] = json!(configs.get(&key).map_or("", |it| &it.spec_hash));
            }
        }
    };
    // v1alpha1 spells it with a small c.
    set_hashes(status.get_mut("defaultconfigReferences"));
    for progression in status.get_mut("installProgressions").and_then(Value::as_array_mut).into_iter().flatten() {
        set_hashes(progression.get_mut("configReferences"));
    }
    status
}
