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
use serde_json::json;

use super::{Desk, status};
use crate::{
    clock::Allowance,
    hub::{
        records::{Enrolment, enrolment_secret},
        roster::Member,
    },
    spoke::{JOINED_ANNOTATION, SpokeStatus},
};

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
    events: Allowance,
}

impl Scribe {
    pub fn new(desk: Arc<Desk>, member: &Member) -> Self {
        let status = member.spoke.status.clone().unwrap_or_default();
        Self { desk, status, echo_ends: SystemTime::UNIX_EPOCH, events: Allowance::new(EVENT_BURST, EVENT_INTERVAL) }
    }

    /// Ties the enrolment to today's UIDs, and marks the Spoke as one that has joined.
    pub async fn bind(&self, member: &Member) -> anyhow::Result<()> {
        let (Some(record), Some(held)) = (&member.enrolment_record, member.enrolment()) else { return Ok(()) };
        let spoke_uid = member.spoke.uid().unwrap_or_default();
        let bound = Enrolment { spoke_uid, secret_uid: record.metadata.uid.clone(), ..held.clone() };
        if bound != *held {
            self.desk.write(enrolment_secret(Some(record), &member.name, &bound)).await?;
        }
        if !member.spoke.annotations().contains_key(JOINED_ANNOTATION) {
            let mark =
                Patch::Merge(json!({"metadata": {"uid": bound.spoke_uid, "annotations": {JOINED_ANNOTATION: "true"}}}));
            let marked =
                self.desk.call(self.desk.spokes.patch(member.name.as_str(), &PatchParams::default(), &mark)).await;
            marked.with_context(|| format!("cannot annotate the Spoke {}", member.name))?;
        }
        Ok(())
    }

    pub async fn report(&mut self, member: &Member, status: SpokeStatus) -> anyhow::Result<()> {
        let is_stored = member.spoke.status.as_ref() == Some(&status) || SystemTime::now() < self.echo_ends;
        if status == self.status && is_stored {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"metadata": {"uid": member.spoke.uid()}, "status": status}));
        let written =
            self.desk.call(self.desk.spokes.patch_status(member.name.as_str(), &PatchParams::default(), &patch)).await;
        written.with_context(|| format!("cannot write the status of the Spoke {}", member.name))?;
        self.echo_ends = SystemTime::now() + ECHO_TIME;
        let before = std::mem::replace(&mut self.status, status);
        for condition in status::news(&before, &self.status).collect::<Vec<_>>() {
            if !self.events.take(SystemTime::now()) {
                tracing::info!(object = %member.name, reason = condition.reason, "{}", condition.message);
                continue;
            }
            let type_ = if condition.status == "True" { EventType::Normal } else { EventType::Warning };
            self.desk.announce(&member.spoke.object_ref(&()), type_, &condition.reason, &condition.message).await;
        }
        Ok(())
    }
}
