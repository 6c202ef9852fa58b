//! Writes one Spoke's status, annotations, enrolment Secret and Events, skipping writes that change nothing.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::{Map, json};
use spokegate_api::{
    ACCEPT_CLUSTER_ANNOTATION, AgentInfo, ClusterUid,
    spoke::{EARLIER_AGENT_ANNOTATION, ENROLMENT_ANNOTATION, HUB_CONDITIONS, JOINED_ANNOTATION, Spoke, SpokeStatus},
};
use spokegate_k8s::status::{apply_status, patch_status};
use spokegate_storage::{hub_secret::enrolment_secret, role_report::RoleReport};
use spokegate_supervisor::RateLimiter;

use super::status;
use crate::{
    context::{Context, SpokeWithoutSpec},
    fleet::entry::SpokeEntry,
};

/// How long our own write may take to reach the watch cache.
const MAX_CACHE_LAG: Duration = Duration::from_secs(2);
/// An agent controls how often its conditions change, and must not fill the hub's etcd with Events.
const EVENT_BURST: u32 = 25;
const EVENT_INTERVAL: Duration = Duration::from_secs(300);

pub struct StatusWriter {
    ctx: Arc<Context>,
    /// The hub's part of the status, as last written, or as first read.
    pub status: SpokeStatus,
    /// From this time on, a cached status that differs is another writer's change, and is overwritten.
    pub cache_synced_by: SystemTime,
    events: RateLimiter,
}

impl StatusWriter {
    pub fn new(ctx: Arc<Context>, entry: &SpokeEntry) -> Self {
        let status = entry.spoke.status.as_ref().map(SpokeStatus::hub_part).unwrap_or_default();
        let events = RateLimiter::new(EVENT_BURST, EVENT_INTERVAL);
        Self { ctx, status, cache_synced_by: SystemTime::UNIX_EPOCH, events }
    }

    /// Binds the enrolment and the Spoke to each other, stores the agent's reports, and applies an accepted cluster UID.
    pub async fn bind_enrolment(
        &self,
        entry: &SpokeEntry,
        agent: Option<AgentInfo>,
        roles: Option<RoleReport>,
    ) -> anyhow::Result<()> {
        let (Some(secret), Some(stored)) = (&entry.enrolment_secret, entry.own_enrolment()) else { return Ok(()) };
        let (spoke_uid, annotations) = (entry.spoke.uid().unwrap_or_default(), entry.spoke.annotations());
        let accepted = annotations.get(ACCEPT_CLUSTER_ANNOTATION).map(|text| text.parse::<ClusterUid>());
        let mut updated = stored.clone();
        updated.roles = roles;
        updated.spoke_generation.take_if(|_| stored.spoke_uid != spoke_uid);
        updated.spoke_uid.clone_from(&spoke_uid);
        updated.secret_uid.clone_from(&secret.metadata.uid);
        if let Some(Ok(uid)) = &accepted {
            updated.cluster_uid = Some(uid.clone());
        }
        if let Some(agent) = agent {
            updated.update_agent_info(agent, SystemTime::now());
        }
        if updated != *stored {
            self.ctx.write_secret(enrolment_secret(Some(secret), &entry.name, &updated)).await?;
        }

        let mut changes = Map::new();
        if !annotations.contains_key(JOINED_ANNOTATION) {
            changes.insert(JOINED_ANNOTATION.into(), json!("true"));
        }
        if annotations.get(ENROLMENT_ANNOTATION).map(String::as_str) != Some(stored.id.as_str()) {
            changes.insert(ENROLMENT_ANNOTATION.into(), json!(stored.id));
        }
        if annotations.contains_key(EARLIER_AGENT_ANNOTATION) {
            changes.insert(EARLIER_AGENT_ANNOTATION.into(), json!(null));
        }
        changes.extend(accepted.as_ref().map(|_| (ACCEPT_CLUSTER_ANNOTATION.into(), json!(null))));
        if changes.is_empty() {
            return Ok(());
        }
        let mut metadata = json!({"uid": spoke_uid, "annotations": changes});
        if accepted.is_some() {
            // The annotation must not be removed if it has been given another value since.
            metadata["resourceVersion"] = json!(entry.spoke.resource_version());
        }
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        let patched = self.ctx.limited(self.ctx.spokes.patch(entry.name.as_str(), &params, &patch)).await;
        patched.with_context(|| format!("cannot annotate the Spoke {}", entry.name))?;
        let (type_, reason, note) = match accepted {
            Some(Ok(_)) => (EventType::Normal, "ClusterAccepted", "the enrolment is pinned to the accepted UID".into()),
            Some(Err(error)) => {
                (EventType::Warning, "Invalid", format!("ignored {ACCEPT_CLUSTER_ANNOTATION}: {error}"))
            }
            None => return Ok(()),
        };
        self.ctx.record_event(&entry.spoke.object_ref(&()), type_, reason, &note).await;
        Ok(())
    }

    pub async fn write_status(&mut self, entry: &SpokeEntry, status: SpokeStatus) -> anyhow::Result<()> {
        let cached = entry.spoke.status.as_ref().map(SpokeStatus::hub_part);
        let is_stored = cached.as_ref() == Some(&status) || SystemTime::now() < self.cache_synced_by;
        if status == self.status && is_stored {
            return Ok(());
        }
        let written = self.ctx.limited(store(&self.ctx.spokes, &entry.spoke, &status)).await;
        written.with_context(|| format!("cannot write the status of the Spoke {}", entry.name))?;
        self.cache_synced_by = SystemTime::now() + MAX_CACHE_LAG;
        let before = std::mem::replace(&mut self.status, status);
        for condition in status::notable_changes(&before, &self.status).collect::<Vec<_>>() {
            if !self.events.try_acquire(SystemTime::now()) {
                tracing::info!(object = %entry.name, reason = condition.reason, "{}", condition.message);
                continue;
            }
            let type_ = if condition.status == "True" { EventType::Normal } else { EventType::Warning };
            self.ctx.record_event(&entry.spoke.object_ref(&()), type_, &condition.reason, &condition.message).await;
        }
        Ok(())
    }
}

async fn store(api: &Api<SpokeWithoutSpec>, spoke: &Spoke, status: &SpokeStatus) -> kube::Result<()> {
    let applied = apply_status(api, &spoke.metadata, status).await?;
    // An unreadable status is written anew.
    let stored: SpokeStatus = serde_json::from_value(applied.status).unwrap_or_default();
    if stored.hub_part() == *status {
        return Ok(());
    }
    // Apply does not remove a field that another manager owns too, as 0.1.0 does of all that it wrote.
    let others = stored.conditions.into_iter().filter(|condition| !HUB_CONDITIONS.contains(&&*condition.type_));
    let conditions = status.conditions.iter().cloned().chain(others).collect();
    patch_status(api, &applied.metadata, SpokeStatus { conditions, ..status.clone() }).await
}
