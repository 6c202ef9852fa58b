//! The hub events that one version of an object shows. Their ids come from the object alone, so all replicas agree.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};
use spokegate_api::{
    access::{AccessPolicy, AccessRequest, Actor, Lock, RawObject, RequestState},
    spoke::SUSPENDED_BY_ANNOTATION,
};
use spokegate_audit::HubEvent;
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    hub_secret::{HubSecret, HubSecretContent},
};

pub const LOCKS: &str = "locks.spokegate.io";
pub const POLICIES: &str = "accesspolicies.spokegate.io";
pub const REQUESTS: &str = "accessrequests.spokegate.io";
pub const SPOKES: &str = "spokes.spokegate.io";
pub const SECRETS: &str = "secrets";

/// Its time is `None` if the object does not say, and then is when a replica first sees it.
pub type Timed = (HubEvent, Option<SystemTime>);

#[derive(Default)]
pub struct Snapshot {
    pub uid: String,
    pub events: Vec<Timed>,
    /// What its deletion would be.
    pub deletion: Option<HubEvent>,
    pub spoke: Option<Suspension>,
}

pub struct Suspension {
    pub is_suspended: bool,
    /// The value of the annotation, which suspends without a new generation.
    pub annotation: Option<String>,
    pub generation: i64,
    pub resource_version: String,
}

pub fn of_lock(lock: RawObject<Lock>) -> Option<Snapshot> {
    Some(of_rule(LOCKS, ["locked", "unlocked"], &lock.metadata, &lock.spec))
}

/// One that is being deleted grants nothing.
pub fn of_policy(policy: RawObject<AccessPolicy>) -> Option<Snapshot> {
    let snapshot = || of_rule(POLICIES, ["policySet", "policyDeleted"], &policy.metadata, &policy.spec);
    policy.metadata.deletion_timestamp.is_none().then(snapshot)
}

fn of_rule(resource: &str, [set, deleted]: [&str; 2], metadata: &ObjectMeta, spec: &Value) -> Snapshot {
    let (uid, name) = (metadata.uid.clone().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default());
    let (generation, created) = (metadata.generation.unwrap_or_default(), metadata.creation_timestamp.as_ref());
    let details = json!({"generation": generation, "spec": spec});
    let event = HubEvent::new(set, &[&uid, &generation.to_string()]).about(resource, name).with(details);
    Snapshot {
        events: vec![(event, created.filter(|_| generation == 1).map(|time| time.0.into()))],
        deletion: Some(HubEvent::new(deleted, &[&uid]).about(resource, name)),
        uid,
        spoke: None,
    }
}

/// An object that the gateway did not make has none, whatever its status says.
pub fn of_request(object: RawObject<AccessRequest>) -> Option<Snapshot> {
    let request = object.parse().ok()?;
    let (status, spec, uid) = (request.own_status()?, &request.spec, request.uid()?);
    let event = |kind: &str, key: &str, user: Option<&str>, mut details: Value| {
        (details["policy"], details["requester"]) = (json!(spec.policy), json!(status.requester.user));
        let event = HubEvent::new(kind, &[&uid, key]).about(REQUESTS, &request.name_any()).by(user).with(details);
        if let [only] = &status.clusters[..] { event.on(only) } else { event }
    };
    let act = |kind: &str, actor: &Actor, mut details: Value| {
        details["authority"] = json!(actor.authority);
        let key = json!([actor.user, actor.authority, actor.time]).to_string();
        (event(kind, &key, Some(&actor.user), details), Some(actor.time.0.into()))
    };
    let terms =
        json!({"clusters": status.clusters, "duration": spec.duration, "reason": spec.reason, "role": status.role});
    let mut events = vec![act("accessRequested", &status.requester, terms.clone())];
    events.extend(status.approvals.iter().map(|approver| act("accessApproved", approver, json!({}))));
    let has_approvals = status.approvals.len() >= status.required_approvals.into();
    if has_approvals && !matches!(status.state, RequestState::Pending | RequestState::Denied) {
        let (mut details, last) = (terms, status.approvals.last().unwrap_or(&status.requester));
        details["approvers"] = status.approvals.iter().map(|approver| approver.user.as_str()).collect();
        events.push((event("accessGranted", "", Some(&status.requester.user), details), Some(last.time.0.into())));
    }
    let end = match status.state {
        RequestState::Pending | RequestState::Approved => None,
        RequestState::Denied => Some("accessDenied"),
        RequestState::Revoked => Some("accessRevoked"),
        RequestState::Expired => Some("accessExpired"),
    };
    let ended_by = status.ended_by.as_ref().map(|actor| actor.user.as_str());
    events.extend(
        end.map(|kind| (event(kind, "", ended_by, json!({"message": status.message})), Some(status.until.0.into()))),
    );
    let deletion =
        end.is_none().then(|| event("accessRevoked", "", None, json!({"message": "the request was deleted"})));
    Some(Snapshot { uid, events, deletion, spoke: None })
}

/// One that is being deleted is unreachable already.
pub fn of_spoke(spoke: DynamicObject) -> Option<Snapshot> {
    let (uid, name) = (spoke.uid().filter(|_| spoke.metadata.deletion_timestamp.is_none())?, spoke.name_any());
    let annotation = spoke.annotations().get(SUSPENDED_BY_ANNOTATION).cloned();
    let suspension = Suspension {
        is_suspended: annotation.is_some() || spoke.data["spec"]["suspended"] == true,
        annotation,
        generation: spoke.metadata.generation.unwrap_or_default(),
        resource_version: spoke.resource_version().unwrap_or_default(),
    };
    let deletion = Some(HubEvent::new("spokeDeleted", &[&uid]).about(SPOKES, &name).on(&name));
    Some(Snapshot { uid, events: Vec::new(), deletion, spoke: Some(suspension) })
}

pub fn of_secret(secret: Secret) -> Option<Snapshot> {
    let secret = HubSecret::read(secret)?;
    let event = match &secret.content {
        HubSecretContent::Enrolment(Ok(enrolment)) => {
            let (cluster, id, key) = (secret.cluster()?, enrolment.id.to_string(), enrolment.key.id());
            let event = HubEvent::new("joined", &[cluster, &id, &key]).about(SPOKES, cluster).on(cluster);
            (event.with(json!({"enrolment": id, "key": key})), enrolment.enrolled_at)
        }
        HubSecretContent::FleetCa { state: Ok(ca), .. } => (rotation_stage(ca)?, None),
        _ => return None,
    };
    Some(Snapshot { uid: secret.metadata.uid?, events: vec![event], ..Snapshot::default() })
}

fn rotation_stage(ca: &FleetCa) -> Option<HubEvent> {
    let (stage, new_ca) = match (&ca.rotation, ca.incoming()) {
        (_, Some(incoming)) => ("trusting", fleet_ca::id(incoming)),
        (Some(_), None) => ("signing", ca.signer_id()),
        (None, None) if ca.signer_id() == ca.origin => return None,
        (None, None) => ("finished", ca.signer_id()),
    };
    let mut details = json!({"stage": stage, "ca": new_ca});
    if let Some(rotation) = &ca.rotation {
        details["forced"] = rotation.forced.into();
    }
    Some(HubEvent::new("caRotation", &[&details.to_string()]).about(SECRETS, fleet_ca::NAME).with(details))
}
