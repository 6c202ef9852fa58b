//! Decides what to write, from the saved objects and the hub's.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use spokegate_api::spoke::{ENROLMENT_ANNOTATION, REJOIN_ANNOTATION, Spoke};
use spokegate_storage::{
    enrolment_restore::{self, enrolled_cluster},
    fleet_ca,
    hub_secret::KIND_LABEL,
    merged_client_ca::MERGED_SECRET,
    revocation::{self, RevocationStateError},
    serving_ca::SERVING_CA_SECRET,
};

use super::{
    access, ca, installation,
    step::{Action, Decision, Stage, Step},
};
use crate::backup::{Kind, Objects, parse, to_dynamic};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("cannot read the saved revocations: {0}")]
    Saved(RevocationStateError),
    #[error("cannot read the hub's revocations: {0}")]
    Live(RevocationStateError),
}

/// The ordered steps. Once they are applied, the same backup plans no write.
pub fn plan(saved: &Objects, live: &Objects) -> Result<Vec<Step>, PlanError> {
    let mut steps = Vec::new();
    let mut add = |stage, kind, name: &str, (action, reason): Decision| {
        steps.push(Step { stage, kind, name: name.into(), action, reason });
    };
    if let Some(decision) = revocations(saved, live)? {
        add(Stage::Revocations, Kind::Secret, revocation::SECRET, decision);
    }
    let mut enrolled = BTreeSet::new();
    for ((kind, name), object) in &saved.0 {
        let secret = (*kind == Kind::Secret).then(|| parse::<Secret>(object)).flatten();
        if let Some((cluster, secret)) = secret.as_ref().and_then(|it| Some((enrolled_cluster(it)?, it))) {
            let (secret_decision, spoke_decision) = enrolment_and_spoke(cluster.as_str(), secret, saved, live);
            add(Stage::Enrolments, *kind, name, secret_decision);
            if let Some(decision) = spoke_decision {
                add(Stage::Spokes, Kind::Spoke, cluster.as_str(), decision);
                enrolled.insert(cluster.to_string());
            }
            continue;
        }
        match (kind, name.as_str()) {
            (Kind::Secret, fleet_ca::NAME) => add(Stage::FleetCa, *kind, name, ca::fleet_ca(object, live)),
            (Kind::Secret, SERVING_CA_SECRET) => {
                add(Stage::ServingCa, *kind, name, ca::serving_ca(object, saved, live));
            }
            (Kind::Secret, revocation::SECRET | MERGED_SECRET) | (Kind::Spoke, _) => {}
            (Kind::Lock, _) => {
                let (name, decision) = access::lock(object, live);
                add(Stage::Locks, *kind, &name, decision);
            }
            (Kind::AccessPolicy, _) => {
                add(Stage::AccessPolicies, *kind, name, create_if_missing(object, live.get(*kind, name)));
            }
            // A join bundle may have been used or invalidated since.
            (Kind::Secret, _) if object.labels().get(KIND_LABEL).is_some_and(|kind| kind == "join") => {}
            _ => add(Stage::Configuration, *kind, name, create_if_missing(object, live.get(*kind, name))),
        }
    }
    for spoke in saved.of_kind(Kind::Spoke).filter(|spoke| !enrolled.contains(&spoke.name_any())) {
        let name = spoke.name_any();
        add(Stage::Spokes, Kind::Spoke, &name, create_if_missing(spoke, live.get(Kind::Spoke, &name)));
    }
    if installation::is_new(saved, live) && saved.secret(fleet_ca::NAME).is_some() {
        add(Stage::Marker, Kind::ConfigMap, installation::MARKER, installation::marker());
    }
    steps.sort_by_key(|step| step.stage);
    Ok(steps)
}

/// The union of the live and saved revocations. Undo entries in the backup are ignored.
fn revocations(saved: &Objects, live: &Objects) -> Result<Option<Decision>, PlanError> {
    let saved_revocations = saved.revocations().map_err(PlanError::Saved)?;
    let has_saved_record = saved.secret(revocation::SECRET).is_some();
    let (mut all, is_lost) = match live.revocations() {
        Err(RevocationStateError::Malformed | RevocationStateError::Missing) if has_saved_record => {
            (Default::default(), true)
        }
        current => (current.map_err(PlanError::Live)?, false),
    };
    let missing: Vec<_> = saved_revocations.iter().filter(|(name, revocation)| !all.covers(name, revocation)).collect();
    if missing.is_empty() && !is_lost {
        return Ok(saved_revocations.iter().next().map(|_| Action::Unchanged.with_reason("")));
    }
    saved_revocations.iter().for_each(|(name, revocation)| all.add(name, revocation));
    let record = to_dynamic(&revocation::to_secret(&all, live.secret(revocation::SECRET).as_ref()));
    let reason = match is_lost {
        true => "the hub's is missing or damaged; revoke again whatever was revoked since the backup".into(),
        false => format!("revokes {}", Vec::from_iter(missing.iter().map(|(name, _)| name.as_str())).join(", ")),
    };
    Ok(Some(Action::Write(Box::new(record)).with_reason(reason)))
}

/// Never overwrites a live object: the difference may be a suspension, or a removed CA or Service.
fn create_if_missing(saved: &DynamicObject, live: Option<&DynamicObject>) -> Decision {
    let content = |object: &DynamicObject| {
        let mut fields = ["spec", "data", "binaryData"].map(|field| object.data[field].clone());
        fields.iter_mut().filter_map(Value::as_object_mut).for_each(|map| map.retain(|_, value| !value.is_null()));
        (fields, Objects::is_client_ca(object))
    };
    match live {
        None if Objects::is_client_ca(saved) => Action::write(saved, None).with_reason("its CAs authenticate clients"),
        None if saved.types == Some(Kind::AccessPolicy.types()) => {
            Action::write(saved, None).with_reason("it grants access")
        }
        None => Action::write(saved, None).with_reason(""),
        Some(live) if content(live) == content(saved) => Action::Unchanged.with_reason(""),
        Some(_) => Action::Keep.with_reason("the hub's differs; to take the saved one, delete it and restore again"),
    }
}

/// The second decision is `None` if the Spoke needs no binding to the enrolment, or is neither live nor saved.
fn enrolment_and_spoke(
    cluster: &str,
    secret: &Secret,
    saved: &Objects,
    live: &Objects,
) -> (Decision, Option<Decision>) {
    let (saved_spoke, live_spoke) = (saved.get(Kind::Spoke, cluster), live.get(Kind::Spoke, cluster));
    let live_secret = live.secret(&secret.name_any());
    let typed_live: Option<Spoke> = live_spoke.and_then(parse);
    let plan = match enrolment_restore::plan(secret, live_secret.as_ref(), typed_live.as_ref()) {
        Ok(plan) => plan,
        Err(error) => return (Action::Fail.with_reason(error.to_string()), None),
    };
    let is_voided = |spoke: &Spoke| !plan.is_bound(spoke) && !installation::awaits_restore(spoke, saved, live);
    if typed_live.as_ref().is_some_and(is_voided) && !plan.is_pending && !plan.replaces_older {
        let reason = "its Spoke was made anew or has joined again, which voided this enrolment; to bring the old \
                      agent back, delete the Spoke and restore again";
        return (Action::Keep.with_reason(reason), None);
    }
    let secret_decision = match &plan.secret {
        Some(secret) => Action::Write(Box::new(to_dynamic(secret))).with_reason(""),
        None if plan.keeps_newer => Action::Keep.with_reason("the cluster has joined again since, or this one is void"),
        None => Action::Unchanged.with_reason(""),
    };
    let Some((base, mut spoke)) = live_spoke.or(saved_spoke).and_then(|it| Some((it, parse::<Spoke>(it)?))) else {
        return (secret_decision, None);
    };
    let before = spoke.clone();
    plan.bind(&mut spoke);
    // An interrupted run has written the Secret already, so the Spoke shows what is left to do.
    let needs_binding = spoke.annotations().get(ENROLMENT_ANNOTATION) != before.annotations().get(ENROLMENT_ANNOTATION);
    let applies_saved_spec = !plan.keeps_newer && (needs_binding || plan.secret.is_some());
    if let Some(saved) = saved_spoke.and_then(parse::<Spoke>).filter(|_| applies_saved_spec) {
        // A Spoke recreated by GitOps must not admit a suspended agent.
        spoke.spec.suspended |= saved.spec.suspended;
        if plan.replaces_older {
            // The live Spoke is as old as its enrolment, and its key would invalidate the saved enrolment.
            spoke.spec.agent_public_key.clone_from(&saved.spec.agent_public_key);
            spoke.spec.agent_issuer.clone_from(&saved.spec.agent_issuer);
            spoke.annotations_mut().remove(REJOIN_ANNOTATION);
            let request = saved.annotations().get_key_value(REJOIN_ANNOTATION);
            spoke.annotations_mut().extend(request.map(|(key, value)| (key.clone(), value.clone())));
        }
    }

    let mut object = base.clone();
    object.metadata.annotations = spoke.metadata.annotations.clone();
    object.data["spec"]["suspended"] = json!(spoke.spec.suspended);
    object.data["spec"]["agentPublicKey"] = json!(spoke.spec.agent_public_key);
    object.data["spec"]["agentIssuer"] = json!(spoke.spec.agent_issuer);
    // The API server would store the null.
    if let Some(spec) = object.data["spec"].as_object_mut() {
        spec.retain(|_, value| !value.is_null());
    }
    let reason = match spoke.spec.agent_public_key == before.spec.agent_public_key {
        true => "it takes the enrolment, so that its agent returns",
        false => "it takes the saved enrolment and the saved agentPublicKey, which are later than its own",
    };
    let spoke_decision = match live_spoke {
        None => Some(Action::write(&object, None).with_reason("")),
        Some(_) => (spoke != before).then(|| Action::Write(Box::new(object)).with_reason(reason)),
    };
    (secret_decision, spoke_decision)
}
