//! Picks a cluster's AddOnDeploymentConfig from the references that addon-manager writes, at the pace of its rollout.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spokegate_k8s::ObjectMap;

use super::resources::{AddOn, Config, DEPLOYMENT_CONFIG, condition, items, text};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReferenceError {
    #[error("waiting for this cluster's turn in addon-manager's rollout")]
    AwaitingRollout,
    #[error("this add-on takes one AddOnDeploymentConfig, and no other config")]
    Unsupported,
    #[error("status.configReferences names a config that is in no spec of this add-on")]
    NotInSpec,
    #[error("the AddOnDeploymentConfig {0} does not exist")]
    Missing(String),
}

pub struct Chosen<'a> {
    /// `namespace/name`
    pub key: String,
    pub config: &'a Config,
}

impl Chosen<'_> {
    /// addon-manager completes a cluster's rollout once its ManifestWork is annotated with this.
    pub fn spec_hashes(&self) -> String {
        let key = format!("{}/{}", DEPLOYMENT_CONFIG.crd_name(), self.key);
        json!({key: self.config.spec_hash}).to_string()
    }
}

/// `namespace/name` of the AddOnDeploymentConfig that `referent` names, if `entry` is of that kind.
fn key(entry: &Value, referent: &Value) -> Option<String> {
    let is_config = entry["group"] == DEPLOYMENT_CONFIG.group && entry["resource"] == DEPLOYMENT_CONFIG.plural;
    (is_config && referent.is_object()).then(|| format!("{}/{}", text(&referent["namespace"]), text(&referent["name"])))
}

/// The same of a reference in a status.
pub fn desired_key(reference: &Value) -> Option<String> {
    key(reference, &reference["desiredConfig"])
}

/// The configs in a ManagedClusterAddOn's own spec, which override the others.
pub fn own_keys(addon: &AddOn) -> BTreeSet<String> {
    items(&addon.spec["configs"]).filter_map(|entry| key(entry, entry)).collect()
}

/// The configs in the ClusterManagementAddOn's spec.
pub fn shared_keys(management: &AddOn) -> BTreeSet<String> {
    let defaults = items(&management.spec["supportedConfigs"]).filter_map(|entry| key(entry, &entry["defaultConfig"]));
    let placed = items(&management.spec["installStrategy"]["placements"]).flat_map(|it| items(&it["configs"]));
    defaults.chain(placed.filter_map(|entry| key(entry, entry))).collect()
}

/// `None` if the cluster has no config.
pub fn choose<'a>(
    addon: &AddOn,
    shared: &BTreeSet<String>,
    configs: Option<&'a ObjectMap<Config>>,
) -> Result<Option<Chosen<'a>>, ReferenceError> {
    if condition(&addon.status, "Configured")["status"] != "True" {
        return Err(ReferenceError::AwaitingRollout);
    }
    let reference = match items(&addon.status["configReferences"]).collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [only] => only,
        _ => return Err(ReferenceError::Unsupported),
    };
    let (key, own) = (desired_key(reference).ok_or(ReferenceError::Unsupported)?, own_keys(addon));
    // The cluster can write this status, and could name any config of the hub in it.
    if !(if own.is_empty() { shared } else { &own }).contains(&key) {
        return Err(ReferenceError::NotInSpec);
    }
    let config = configs.and_then(|all| all.get(&key)).ok_or_else(|| ReferenceError::Missing(key.clone()))?;
    if reference["desiredConfig"]["specHash"] != config.spec_hash {
        return Err(ReferenceError::AwaitingRollout);
    }
    Ok(Some(Chosen { key, config }))
}
