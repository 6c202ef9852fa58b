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

use crate::{agent_issuer::FetchFailure, context::Context, fleet::index::IndexReceiver};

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
    loop {
        let name = match refused.recv().await {
            Ok(name) => name,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let entry = index.borrow().as_ref().and_then(|index| index.entries.get(&name).cloned());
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
    loop {
        let wrong_cluster = match rejected.recv().await {
            Ok(wrong_cluster) => wrong_cluster,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let entry = index.borrow().as_ref().and_then(|index| index.entries.get(&wrong_cluster.cluster).cloned());
        if let Some(entry) = entry {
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
    loop {
        let FetchFailure { cluster, cause } = match failures.recv().await {
            Ok(failure) => failure,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let Some(entry) = index.borrow().as_ref().and_then(|index| index.entries.get(&cluster).cloned()) else {
            continue;
        };
        let note = format!("cannot get the keys of spec.agentIssuer: {cause}");
        ctx.record_event(&entry.spoke.object_ref(&()), EventType::Warning, "AgentIssuerUnavailable", &note).await;
    }
}
