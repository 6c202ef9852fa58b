//! Writes the status of each AccessPolicy whose spec or coverage has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use futures::future::join_all;
use kube::Api;
use serde_json::json;
use spokegate_api::{
    access::{AccessPolicy, AccessPolicyStatus, RawObject},
    timestamp::timestamp,
};
use spokegate_k8s::{ObjectMap, Reflector, status::apply_status};
use spokegate_supervisor::{Backoff, Cursor, changed, sleep, sleep_until};
use spokegate_types::names::ClusterName;

use super::{
    cache::Policy,
    coverage::{Coverage, coverage},
    status::{is_stored, status},
};
use crate::{
    context::{Context, Sources},
    fleet::{entry::SpokeEntry, index::FleetIndex},
};

/// Changes are collected before each round of writes, for longer in a larger fleet. So a policy that 1,000 clusters
/// bind one after the other is written once in 3 s.
const MIN_DELAY: Duration = Duration::from_millis(500);
const DELAY_PER_SPOKE: Duration = Duration::from_micros(2_500);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// Each status takes a pass over the fleet, and this thread relays requests between two batches.
const BATCH: usize = 4;

impl Policy {
    fn coverage<'a>(&self, name: &str, entry: Option<&'a Arc<SpokeEntry>>) -> Coverage<'a> {
        self.rule.as_ref().ok().zip(entry).map_or(Coverage::NotSelected, |(rule, entry)| coverage(name, rule, entry))
    }
}

#[derive(Default)]
struct Reconciler {
    /// As last seen, to tell which policies a change of a Spoke concerns.
    entries: BTreeMap<ClusterName, Arc<SpokeEntry>>,
    entry_cursor: Cursor,
    policy_cursor: Cursor,
    outdated: BTreeSet<String>,
}

pub async fn run(ctx: Arc<Context>, sources: Sources, mut policies: Reflector<Policy>) {
    let api = Api::<RawObject<AccessPolicy>>::all(ctx.pod.client.clone());
    let (mut index, mut reconciler) = (sources.index.clone(), Reconciler::default());
    let mut backoff = Backoff::for_api_server();
    loop {
        sleep((MIN_DELAY + DELAY_PER_SPOKE * sources.fleet_size() as u32).min(MAX_DELAY)).await;
        let outdated = match (policies.borrow_and_update().synced(), &*index.borrow_and_update()) {
            (Some(policies), Some(index)) => reconciler.take_outdated(policies, index),
            _ => Vec::new(),
        };
        for batch in outdated.chunks(BATCH) {
            let writes = batch.iter().map(|(name, policy)| reconciler.write(&ctx, &api, name, policy));
            let results = join_all(Vec::from_iter(writes)).await;
            for ((name, _), error) in batch.iter().zip(results.into_iter().map(Result::err)) {
                if let Some(error) = error {
                    ctx.record_error(&error);
                    reconciler.outdated.insert(name.clone());
                }
            }
            tokio::task::yield_now().await;
        }
        if reconciler.outdated.is_empty() {
            backoff.reset();
        }
        let retry_at = (!reconciler.outdated.is_empty()).then(|| backoff.next_deadline());
        tokio::select! {
            () = changed(&mut policies) => {}
            () = changed(&mut index) => {}
            () = sleep_until(retry_at) => {}
        }
    }
}

impl Reconciler {
    fn take_outdated(&mut self, policies: &ObjectMap<Policy>, index: &FleetIndex) -> Vec<(String, Arc<Policy>)> {
        self.outdated.extend(policies.changed_keys(&mut self.policy_cursor, Vec::<String>::new()));
        let mut current: Vec<_> = policies.iter().filter(|(name, _)| !self.outdated.contains(*name)).collect();
        for cluster in index.entries.changed_keys(&mut self.entry_cursor, self.entries.keys()) {
            let (old, new) = (self.entries.remove(&cluster), index.entries.get(&cluster));
            let differs = current
                .extract_if(.., |(name, policy)| policy.coverage(name, old.as_ref()) != policy.coverage(name, new));
            self.outdated.extend(differs.map(|(name, _)| name.clone()));
            self.entries.extend(new.map(|new| (cluster, new.clone())));
        }
        let names = std::mem::take(&mut self.outdated).into_iter();
        names.filter_map(|name| policies.get(&name).cloned().map(|policy| (name, policy))).collect()
    }

    async fn write(
        &self,
        ctx: &Context,
        api: &Api<RawObject<AccessPolicy>>,
        name: &str,
        policy: &Policy,
    ) -> anyhow::Result<()> {
        let new = self.status(name, policy);
        if is_stored(&new, &policy.status) {
            return Ok(());
        }
        // An empty list is applied too, so that it replaces one of any other writer.
        let mut applied = json!(new);
        applied["notInForce"] = json!(new.not_in_force);
        match ctx.limited(apply_status(api, &policy.metadata, applied)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            written => written.map(drop).with_context(|| format!("cannot write the status of the AccessPolicy {name}")),
        }
    }

    fn status(&self, name: &str, policy: &Policy) -> AccessPolicyStatus {
        let clusters =
            self.entries.iter().map(|(cluster, entry)| (cluster.as_str(), policy.coverage(name, Some(entry))));
        let clusters = policy.rule.as_ref().map(|_| clusters).map_err(String::as_str);
        status(&policy.metadata, clusters, &policy.status, timestamp(SystemTime::now()))
    }
}
