//! On the leader, records Events for the allowlist, and writes the resolvers' conditions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::Api;
use serde_json::json;
use spokegate_k8s::{Event, EventRecorder, PodContext, Reflector, status::patch_status};
use spokegate_services::allowlist::EntryError;
use spokegate_supervisor::{latest, spawn_finite};
use tokio::{sync::watch, time::Instant};

use super::resolver::{GuardedResolver, Resolver, new_condition, past_limit};

/// The delay before retrying a failed write, and before restoring a condition that another controller (cluster-proxy's,
/// during a migration) has overwritten.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// Events expire after an hour, so they are repeated for as long as an entry is invalid.
const EVENT_REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// A wholly invalid list must not flood the API server. The log and the metric cover every entry.
const MAX_EVENTS: usize = 20;

/// The problems of one version of the ConfigMap.
type AllowlistProblems = (ObjectReference, Vec<EntryError>);

pub(super) fn start(
    pod: &PodContext,
    problems: watch::Receiver<AllowlistProblems>,
    resolvers: Reflector<Resolver>,
    sets: ClusterSets,
) {
    let (recorder_pod, api) = (pod.clone(), Api::all(pod.client.clone()));
    let events = move || record_problem_events(EventRecorder::new(&recorder_pod), problems.clone());
    spawn_finite("allowlist Events", pod.leadership.clone().while_leading(events));
    let conditions = move || write_conditions(api.clone(), resolvers.clone(), sets.clone());
    spawn_finite("resolver status", pod.leadership.clone().while_leading(conditions));
}

async fn record_problem_events(recorder: EventRecorder, mut allowlist_problems: watch::Receiver<AllowlistProblems>) {
    loop {
        let (config_map, problems) = latest(&mut allowlist_problems);
        let mut delay = EVENT_REPEAT_INTERVAL;
        for problem in problems.iter().take(MAX_EVENTS) {
            if let Err(error) = recorder.publish(&Event::warning("BadEntry", problem.to_string()), &config_map).await {
                tracing::warn!(%error, "cannot record an Event on the allowlist");
                delay = RETRY_INTERVAL;
                break;
            }
        }
        if let Ok(Err(_closed)) = tokio::time::timeout(delay, allowlist_problems.changed()).await {
            return;
        }
    }
}

async fn write_conditions(api: Api<GuardedResolver>, mut resolvers: Reflector<Resolver>, mut sets: ClusterSets) {
    let mut written: BTreeMap<_, (_, Instant)> = BTreeMap::new();
    loop {
        written.retain(|_, (_, at)| at.elapsed() < RETRY_INTERVAL);
        let current = latest(&mut resolvers);
        let (cluster_sets, past_limit) = (latest(&mut sets), current.synced().map(past_limit).unwrap_or_default());
        for (name, resolver) in current.synced().into_iter().flatten() {
            let Some(cluster_sets) = &cluster_sets else { break };
            let Some(condition) = new_condition(resolver, &past_limit, cluster_sets, Timestamp::now()) else {
                continue;
            };
            let state = (condition.observed_generation, condition.reason.clone());
            if written.get(&resolver.metadata.uid).is_some_and(|(last, _)| *last == state) {
                continue;
            }
            // Not server-side apply: the CRD may be cluster-proxy's, whose list of conditions is atomic.
            let conditions: Vec<_> = [&condition].into_iter().chain(&resolver.other_conditions).collect();
            match patch_status(&api, &resolver.metadata, json!({"conditions": conditions})).await {
                // The watch brings the newer version.
                Err(kube::Error::Api(status)) if status.code == 409 => continue,
                Err(error) => tracing::warn!(%error, resolver = name, "cannot write the status of a resolver"),
                Ok(()) => {}
            }
            written.insert(resolver.metadata.uid.clone(), (state, Instant::now()));
        }
        tokio::select! {
            changed = resolvers.changed() => if changed.is_err() { return },
            changed = sets.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(RETRY_INTERVAL) => {}
        }
    }
}

/// The cluster sets that have at least one Spoke.
pub(super) type ClusterSets = watch::Receiver<Option<Arc<BTreeSet<String>>>>;
