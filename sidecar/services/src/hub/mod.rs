//! The hub's side: watches the allowlist and the resolvers, and publishes what they expose.

mod reports;
mod resolver;

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Resource, runtime::watcher};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use spokegate_policy::config::ExposedService;
use spokegate_settings::HubSettings;
use tokio::sync::watch;

use crate::{
    Exposure, allowlist,
    mirror::{mirror, named},
};

/// The cluster sets that some Spoke is in.
type ClusterSets = watch::Receiver<Option<Arc<BTreeSet<String>>>>;

/// The exposure is `None` until both kinds have been listed.
pub fn start_hub(
    client: Client,
    settings: &HubSettings,
    cluster_sets: ClusterSets,
    registry: &mut Registry,
) -> watch::Receiver<Option<Arc<Exposure>>> {
    let (entries, bad_entries): (Gauge, Gauge) = Default::default();
    registry.register("exposed_services", "Entries in force, from the allowlist and from resolvers", entries.clone());
    registry.register("allowlist_bad_entries", "Entries of the allowlist that are left out", bad_entries.clone());
    if !settings.enable_service_proxy {
        let (exposure, receiver) = watch::channel(Some(Arc::default()));
        // A closed channel would tell its readers that this task has died.
        tokio::spawn(async move { exposure.closed().await });
        return receiver;
    }

    let (exposure, receiver) = watch::channel(None);
    let findings = watch::Sender::default();
    let resolvers = watch::Sender::default();
    tokio::spawn(reports::announce_problems(client.clone(), findings.subscribe()));
    tokio::spawn(reports::write_conditions(Api::all(client.clone()), resolvers.subscribe(), cluster_sets));
    let config_maps: Api<ConfigMap> = Api::namespaced(client.clone(), &settings.namespace);
    let config_map_changes = mirror(config_maps, named(&settings.exposed_services_config_map_name));
    let resolver_changes = mirror::<resolver::Watched>(Api::all(client), watcher::Config::default());

    tokio::spawn(async move {
        let mut config_map_changes = pin!(config_map_changes.filter_map(async |snapshot| snapshot.ok()));
        let mut resolver_changes = pin!(resolver_changes.filter_map(async |snapshot| snapshot.ok()));
        let (mut listed, mut resolved) = (None, None);
        loop {
            tokio::select! {
                Some(found) = config_map_changes.next() => {
                    let config_map = found.first().cloned().unwrap_or_default();
                    let list = allowlist::read(&config_map);
                    bad_entries.set(list.problems.len() as i64);
                    report(&findings, &config_map, list.problems);
                    listed = Some(list.entries);
                }
                Some(found) = resolver_changes.next() => {
                    resolved = Some(resolver_entries(&found));
                    resolvers.send_replace(found);
                }
                () = exposure.closed() => return,
            }
            if let (Some(listed), Some(resolved)) = (&listed, &resolved) {
                let services = [listed.as_slice(), resolved].concat();
                entries.set(services.len() as i64);
                crate::publish(&exposure, Some(Arc::new(Exposure { services })));
            }
        }
    });
    receiver
}

fn report(findings: &watch::Sender<reports::Findings>, config_map: &ConfigMap, problems: Vec<allowlist::Problem>) {
    let mut reference = config_map.object_ref(&());
    // The same problems in a new version are no news.
    reference.resource_version = None;
    if crate::publish(findings, (reference, problems.clone())) {
        for problem in problems {
            tracing::warn!("in the allowlist, {problem}");
        }
    }
}

fn resolver_entries(resolvers: &[Arc<resolver::Watched>]) -> Vec<ExposedService> {
    let live = resolvers.iter().filter(|resolver| resolver.meta().deletion_timestamp.is_none());
    let mut entries: Vec<_> = live.flat_map(|resolver| resolver::entry(resolver)).collect();
    entries.sort_by_cached_key(|entry| (entry.namespace.clone(), entry.service.clone(), entry.cluster_set.clone()));
    entries.dedup();
    entries
}
