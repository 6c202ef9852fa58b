//! Tells people what became of their allowlist and resolvers: Events and conditions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::Api;
use serde_json::json;
use spokegate_k8s::{
    events::{Event, EventRecorder},
    reflector::Reflector,
    status::patch_status,
};
use spokegate_services::allowlist::EntryError;
use spokegate_supervisor::channel::latest;
use tokio::{sync::watch, time::Instant};

use super::resolver::{self, Resolver, Watched};

/// How soon a failed write is tried again, and how often a condition is put back that someone else
/// (cluster-proxy's controller, during a move) has overwritten.
const RETRY: Duration = Duration::from_secs(15);
/// The API server drops an Event after an hour, and a bad entry should be found for as long as it is there.
const REMINDER: Duration = Duration::from_secs(30 * 60);
/// A list that is wrong throughout must not flood the API server. The log and the metric have all.
const MOST_EVENTS: usize = 20;

/// The problems of one version of the ConfigMap.
pub(super) type Findings = (ObjectReference, Vec<EntryError>);

pub(super) async fn announce_problems(recorder: EventRecorder, mut findings: watch::Receiver<Findings>) {
    loop {
        let (config_map, problems) = latest(&mut findings);
        let mut pause = REMINDER;
        for problem in problems.iter().take(MOST_EVENTS) {
            if let Err(error) = recorder.publish(&Event::warning("BadEntry", problem.to_string()), &config_map).await {
                tracing::warn!(%error, "cannot record an Event on the allowlist");
                pause = RETRY;
                break;
            }
        }
        if let Ok(Err(_closed)) = tokio::time::timeout(pause, findings.changed()).await {
            return;
        }
    }
}

pub(super) async fn write_conditions(api: Api<Watched>, mut resolvers: Reflector<Resolver>, mut sets: ClusterSets) {
    let mut written: BTreeMap<_, (_, Instant)> = BTreeMap::new();
    loop {
        written.retain(|_, (_, at)| at.elapsed() < RETRY);
        let current = latest(&mut resolvers);
        let known: Option<Arc<BTreeSet<String>>> = latest(&mut sets);
        for (name, resolver) in current.synced().into_iter().flatten() {
            let Some(condition) = known.as_ref().and_then(|s| resolver::new_condition(resolver, s, Timestamp::now()))
            else {
                continue;
            };
            let verdict = (condition.observed_generation, condition.reason.clone());
            if written.get(&resolver.metadata.uid).is_some_and(|(last, _)| *last == verdict) {
                continue;
            }
            written.insert(resolver.metadata.uid.clone(), (verdict, Instant::now()));
            if let Err(error) = patch_status(&api, &resolver.metadata, json!({"conditions": [condition]})).await {
                tracing::warn!(%error, resolver = name, "cannot write the status of a resolver");
            }
        }
        tokio::select! {
            changed = resolvers.changed() => if changed.is_err() { return },
            changed = sets.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(RETRY) => {}
        }
    }
}

/// The cluster sets that some Spoke is in.
pub(super) type ClusterSets = watch::Receiver<Option<Arc<BTreeSet<String>>>>;
