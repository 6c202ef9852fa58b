//! The add-on's part of a ManagedClusterAddOn's status.

use std::time::SystemTime;

use serde_json::{Value, json};
use spokegate_api::{spoke::READY, timestamp::rfc3339};

use super::{
    config_references::{ReferenceError, desired_key, own_keys},
    manifest_work::Progress,
    plan::{Objects, Plan, RenderError, Shared},
    resources::{DEPLOYMENT_CONFIG, SPOKE_NOT_MANAGED, items},
};

#[derive(Clone)]
struct State<'a> {
    is_true: bool,
    reason: &'a str,
    message: String,
}

fn failure(reason: &str, message: impl ToString) -> State<'_> {
    State { is_true: false, reason, message: message.to_string() }
}

/// Why the planned writes have failed.
#[derive(Default)]
pub struct WriteErrors {
    pub work: Option<String>,
    pub spoke: Option<String>,
}

/// The whole status, if it differs from the present one.
pub fn update(objects: &Objects, shared: &Shared, plan: &Plan, errors: &WriteErrors, now: SystemTime) -> Option<Value> {
    let (cluster, addon, rendered) = (objects.cluster.as_ref()?, objects.addon.as_ref()?, plan.rendered.as_ref()?);
    let mut status = if addon.status.is_object() { addon.status.clone() } else { json!({}) };
    status["healthCheck"] = json!({"mode": "Customized"});
    status["supportedConfigs"] = json!([{"group": DEPLOYMENT_CONFIG.group, "resource": DEPLOYMENT_CONFIG.plural}]);
    if let Ok(namespace) = rendered {
        status["namespace"] = json!(namespace);
    }
    if objects.own_spoke().is_some() {
        status["relatedObjects"] = json!([{"group": "spokegate.io", "resource": "spokes", "name": objects.name}]);
    }

    let own = own_keys(addon);
    for reference in status.get_mut("configReferences").and_then(Value::as_array_mut).into_iter().flatten() {
        let key = desired_key(reference).filter(|key| own.contains(key) || shared.config_keys.contains(key));
        let Some((key, config)) = key.as_ref().and_then(|key| Some((key, shared.configs?.get(key)?))) else { continue };
        reference["lastObservedGeneration"] = json!(config.generation);
        // addon-manager copies the other hashes from the ClusterManagementAddOn, cluster by cluster.
        if own.contains(key) {
            reference["desiredConfig"]["specHash"] = json!(config.spec_hash);
        }
    }

    let applied = match &errors.work {
        Some(error) => failure("ManifestWorkApplyFailed", format!("cannot write the ManifestWork: {error}")),
        None => manifest_applied(objects, rendered.as_ref().err(), plan.work.is_some()),
    };
    // OCM sets it to Unknown again at each change of such a cluster, and each of our writes would cause one.
    if !cluster.is_unknown {
        let refused =
            errors.spoke.as_ref().map(|it| failure("SpokeWriteFailed", format!("cannot write the Spoke: {it}")));
        set_condition(&mut status, "Available", refused.unwrap_or_else(|| available(objects, &applied)), now);
    }
    set_condition(&mut status, "ManifestApplied", applied, now);
    (status != addon.status).then_some(status)
}

fn manifest_applied(objects: &Objects, error: Option<&RenderError>, is_being_written: bool) -> State<'static> {
    let progress = objects.work.as_ref().filter(|_| !is_being_written).map(|work| &work.progress);
    // Until its turn comes, a cluster rightly runs the earlier config.
    let is_waiting =
        |error: &&RenderError| progress.is_some() && **error == RenderError::Reference(ReferenceError::AwaitingRollout);
    match (error.filter(|error| !is_waiting(error)), progress) {
        (Some(error), _) => failure(reason(error), error),
        (None, Some(Progress::Applied)) => {
            State { is_true: true, reason: "AddonManifestApplied", message: "the agent is installed".into() }
        }
        (None, Some(Progress::Failed(cause))) => failure("AddonManifestAppliedFailed", cause),
        (None, _) => failure("WorkNotApplied", "waiting for the cluster to apply the ManifestWork"),
    }
}

fn reason(error: &RenderError) -> &'static str {
    match error {
        RenderError::NotAccepted => "ClusterNotAccepted",
        RenderError::Name(_) => "InvalidClusterName",
        RenderError::Hosted => "HostedModeUnsupported",
        RenderError::ForeignSpoke => SPOKE_NOT_MANAGED,
        RenderError::WorkTerminating => "WorkTerminating",
        RenderError::HubUnknown => "AwaitingHub",
        RenderError::Reference(ReferenceError::AwaitingRollout) => "AwaitingRollout",
        RenderError::Reference(_) | RenderError::Config(..) => "InvalidConfig",
        RenderError::Values(_) => "InvalidAgentValues",
    }
}

/// The Spoke's `Ready`, or why there is no Spoke.
fn available<'a>(objects: &'a Objects, applied: &State<'a>) -> State<'a> {
    match objects.own_spoke().map(|spoke| spoke.condition(READY)) {
        Some(Some(ready)) => {
            State { is_true: ready.status == "True", reason: &ready.reason, message: ready.message.clone() }
        }
        Some(None) => failure("AwaitingHub", "the hub has not reported on the Spoke yet"),
        None if applied.is_true => failure("AwaitingKey", "the agent has reported no usable public key; see its pod"),
        None => applied.clone(),
    }
}

fn set_condition(status: &mut Value, type_: &str, state: State, now: SystemTime) {
    let mut conditions: Vec<Value> = items(&status["conditions"]).cloned().collect();
    let (index, value) =
        (conditions.iter().position(|it| it["type"] == type_), if state.is_true { "True" } else { "False" });
    let unchanged = index.map(|index| &conditions[index]).filter(|previous| previous["status"] == value);
    let condition = json!({
        "type": type_,
        "status": value,
        "reason": state.reason,
        "message": state.message,
        "lastTransitionTime": unchanged.map_or_else(|| json!(rfc3339(now)), |it| it["lastTransitionTime"].clone()),
    });
    match index {
        Some(index) => conditions[index] = condition,
        None => conditions.push(condition),
    }
    status["conditions"] = conditions.into();
}
