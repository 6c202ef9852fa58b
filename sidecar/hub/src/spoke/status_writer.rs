//! The writes for one Spoke, each made only if it changes something.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::{Map, json};
use spokegate_api::{
    agent_info::AgentInfo,
    cluster_uid::{ACCEPT_CLUSTER_ANNOTATION, ClusterUid},
    spoke::{ENROLMENT_ANNOTATION, JOINED_ANNOTATION, SpokeStatus},
};
use spokegate_k8s::status::patch_status;
use spokegate_storage::hub_secret::enrolment_secret;
use spokegate_supervisor::rate_limiter::RateLimiter;

use super::status;
use crate::{context::Desk, fleet::index::Member};

/// How long the watch may take to show our own write.
const ECHO_TIME: Duration = Duration::from_secs(2);
/// An agent decides how often its conditions change, and must not fill the hub's etcd with Events.
const EVENT_BURST: u32 = 25;
const EVENT_INTERVAL: Duration = Duration::from_secs(300);

pub struct Scribe {
    desk: Arc<Desk>,
    /// As last written, or found.
    pub status: SpokeStatus,
    /// From then on, a stored status that differs is someone else's change, and is written over.
    pub echo_ends: SystemTime,
    events: RateLimiter,
}

impl Scribe {
    pub fn new(desk: Arc<Desk>, member: &Member) -> Self {
        let status = member.spoke.status.clone().unwrap_or_default();
        Self { desk, status, echo_ends: SystemTime::UNIX_EPOCH, events: RateLimiter::new(EVENT_BURST, EVENT_INTERVAL) }
    }

    /// Ties enrolment and Spoke to each other, stores the agent's report, and applies an accepted cluster UID.
    pub async fn bind(&self, member: &Member, agent: Option<AgentInfo>) -> anyhow::Result<()> {
        let (Some(record), Some(held)) = (&member.enrolment_record, member.own_enrolment()) else { return Ok(()) };
        let (spoke_uid, annotations) = (member.spoke.uid().unwrap_or_default(), member.spoke.annotations());
        let accepted = annotations.get(ACCEPT_CLUSTER_ANNOTATION).map(|text| text.parse::<ClusterUid>());
        let mut bound = held.clone();
        bound.spoke_generation.take_if(|_| held.spoke_uid != spoke_uid);
        bound.spoke_uid.clone_from(&spoke_uid);
        bound.secret_uid.clone_from(&record.metadata.uid);
        if let Some(Ok(uid)) = &accepted {
            bound.cluster_uid = Some(uid.clone());
        }
        if let Some(agent) = agent {
            bound.update_agent_info(agent, SystemTime::now());
        }
        if bound != *held {
            self.desk.write(enrolment_secret(Some(record), &member.name, &bound)).await?;
        }

        let mut changes = Map::new();
        if !annotations.contains_key(JOINED_ANNOTATION) {
            changes.insert(JOINED_ANNOTATION.into(), json!("true"));
        }
        if annotations.get(ENROLMENT_ANNOTATION).map(String::as_str) != Some(held.id.as_str()) {
            changes.insert(ENROLMENT_ANNOTATION.into(), json!(held.id));
        }
        changes.extend(accepted.as_ref().map(|_| (ACCEPT_CLUSTER_ANNOTATION.into(), json!(null))));
        if changes.is_empty() {
            return Ok(());
        }
        let mut metadata = json!({"uid": spoke_uid, "annotations": changes});
        if accepted.is_some() {
            // The annotation must not be removed if it has been given another value since.
            metadata["resourceVersion"] = json!(member.spoke.resource_version());
        }
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        let patched = self.desk.call(self.desk.spokes.patch(member.name.as_str(), &params, &patch)).await;
        patched.with_context(|| format!("cannot annotate the Spoke {}", member.name))?;
        let (type_, reason, note) = match accepted {
            Some(Ok(_)) => (EventType::Normal, "ClusterAccepted", "the enrolment is pinned to the accepted UID".into()),
            Some(Err(why)) => (EventType::Warning, "Invalid", format!("ignored {ACCEPT_CLUSTER_ANNOTATION}: {why}")),
            None => return Ok(()),
        };
        self.desk.announce(&member.spoke.object_ref(&()), type_, reason, &note).await;
        Ok(())
    }

    pub async fn report(&mut self, member: &Member, status: SpokeStatus) -> anyhow::Result<()> {
        let is_stored = member.spoke.status.as_ref() == Some(&status) || SystemTime::now() < self.echo_ends;
        if status == self.status && is_stored {
            return Ok(());
        }
        let written = self.desk.call(patch_status(&self.desk.spokes, &member.spoke.metadata, &status)).await;
        written.with_context(|| format!("cannot write the status of the Spoke {}", member.name))?;
        self.echo_ends = SystemTime::now() + ECHO_TIME;
        let before = std::mem::replace(&mut self.status, status);
        for condition in status::news(&before, &self.status).collect::<Vec<_>>() {
            if !self.events.try_acquire(SystemTime::now()) {
                tracing::info!(object = %member.name, reason = condition.reason, "{}", condition.message);
                continue;
            }
            let type_ = if condition.status == "True" { EventType::Normal } else { EventType::Warning };
            self.desk.announce(&member.spoke.object_ref(&()), type_, &condition.reason, &condition.message).await;
        }
        Ok(())
    }
}
