//! Records rejected enrolments and tunnels. Every replica does so, since the leader may not have seen the rejection.

use std::{sync::Arc, time::SystemTime};

use anyhow::Context as _;
use kube::{
    Resource,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::json;
use spokegate_api::{
    WrongCluster,
    spoke::{EARLIER_AGENT_ANNOTATION, WRONG_CLUSTER},
};
use spokegate_storage::{enrolment::Enrolment, hub_secret::enrolment_secret};
use spokegate_supervisor::{Backoff, changed};
use spokegate_types::names::ClusterName;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::{
    agent_issuer::FetchFailure,
    context::Context,
    fleet::{entry::SpokeEntry, index::IndexReceiver},
};

/// Marks an enrolment as void once `spec.agentPublicKey` has changed, so that reverting the key does not revive it.
pub async fn void_enrolments(ctx: Arc<Context>, mut index: IndexReceiver) {
    let mut backoff = Backoff::for_api_server();
    loop {
        let entries: Vec<_> = (index.borrow_and_update().iter())
            .flat_map(|index| index.summary.newly_void.iter().filter_map(|name| index.entries.get(name).cloned()))
            .collect();
        let mut has_failed = false;
        for entry in entries {
            let Some(enrolment) = entry.newly_void() else { continue };
            let voided = Enrolment { voided_at: Some(SystemTime::now()), ..enrolment.clone() };
            let secret = enrolment_secret(entry.enrolment_secret.as_deref(), &entry.name, &voided);
            has_failed |= ctx.write_secret(secret).await.inspect_err(|error| ctx.record_error(error)).is_err();
        }
        if has_failed {
            backoff.wait().await;
        } else {
            backoff.reset();
            changed(&mut index).await;
        }
    }
}

/// Annotates a Spoke whose name an agent of an earlier Spoke still dials with. That agent dials again within seconds,
/// so a lost report or a failed write needs no retry here.
pub async fn mark_earlier_agents(
    ctx: Arc<Context>,
    index: IndexReceiver,
    mut refused: broadcast::Receiver<ClusterName>,
) {
    while let Some(name) = next(&mut refused).await {
        let entry = find_entry(&index, &name);
        let Some(entry) = entry.filter(|it| it.awaits_first_bundle_use() && !it.has_earlier_agent()) else { continue };
        let (uid, version) = (&entry.spoke.metadata.uid, &entry.spoke.metadata.resource_version);
        let metadata = json!({"uid": uid, "resourceVersion": version, "annotations": {EARLIER_AGENT_ANNOTATION: uid}});
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), PatchParams::default());
        let patched = ctx.limited(ctx.spokes.patch(name.as_str(), &params, &patch)).await;
        if let Err(error) = patched.with_context(|| format!("cannot annotate the Spoke {name}")) {
            ctx.record_error(&error);
        }
    }
}

pub async fn record_wrong_cluster_events(
    ctx: Arc<Context>,
    index: IndexReceiver,
    mut rejected: broadcast::Receiver<WrongCluster>,
) {
    while let Some(wrong_cluster) = next(&mut rejected).await {
        if let Some(entry) = find_entry(&index, &wrong_cluster.cluster) {
            let note = format!("a tunnel was refused: {wrong_cluster}");
            ctx.record_event(&entry.spoke.object_ref(&()), EventType::Warning, WRONG_CLUSTER, &note).await;
        }
    }
}

pub async fn record_issuer_events(
    ctx: Arc<Context>,
    index: IndexReceiver,
    mut failures: broadcast::Receiver<FetchFailure>,
) {
    while let Some(FetchFailure { cluster, cause }) = next(&mut failures).await {
        let Some(entry) = find_entry(&index, &cluster) else { continue };
        let note = format!("cannot get the keys of spec.agentIssuer: {cause}");
        ctx.record_event(&entry.spoke.object_ref(&()), EventType::Warning, "AgentIssuerUnavailable", &note).await;
    }
}

/// Skips what was dropped while this reader was behind. `None` once every sender is gone.
async fn next<T: Clone>(reports: &mut broadcast::Receiver<T>) -> Option<T> {
    loop {
        match reports.recv().await {
            Ok(report) => return Some(report),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return None,
        }
    }
}

fn find_entry(index: &IndexReceiver, name: &ClusterName) -> Option<Arc<SpokeEntry>> {
    index.borrow().as_ref()?.entries.get(name).cloned()
}
