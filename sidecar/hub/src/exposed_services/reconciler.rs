//! Watches the allowlist ConfigMap and the resolvers, and publishes the Services that they expose.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::{Api, Resource};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use spokegate_api::settings::HubSettings;
use spokegate_k8s::{ObjectMap, PodContext, SyncState, WatchSpec};
use spokegate_services::{ExposedServices, ServiceName, allowlist};
use spokegate_supervisor::{changed, latest, publish, spawn_finite, spawn_isolated};
use spokegate_types::config::ExposedService;
use tokio::sync::watch;

use super::{
    resolver::{MAX_RESOLVERS, Resolver, by_age},
    status::{self, ClusterSets},
};

/// The value is `None` until both kinds have been listed.
pub fn start(
    pod: &PodContext,
    settings: &HubSettings,
    cluster_sets: ClusterSets,
    registry: &mut Registry,
) -> watch::Receiver<Option<Arc<ExposedServices>>> {
    let (entries, bad_entries): (Gauge, Gauge) = Default::default();
    registry.register("exposed_services", "Entries in force, from the allowlist and from resolvers", entries.clone());
    registry.register("allowlist_bad_entries", "Entries of the allowlist that are left out", bad_entries.clone());
    if !settings.enable_service_proxy {
        let (exposed, receiver) = watch::channel(Some(Arc::default()));
        // A closed channel would tell its readers that this task has died.
        spawn_isolated(async move { exposed.closed().await });
        return receiver;
    }

    let (exposed, receiver) = watch::channel(None);
    let allowlist_problems = watch::Sender::default();

    let mut config_map = WatchSpec::named(pod.api::<ConfigMap>(), &settings.exposed_services_config_map_name).reflect();
    let mut resolvers =
        WatchSpec::all(Api::all(pod.client.clone())).allow_missing_crd().reflect_with(|it| Some(Resolver::read(&it)));
    status::start(pod, allowlist_problems.subscribe(), resolvers.clone(), cluster_sets);

    spawn_finite("allowlist reconciler", async move {
        let (mut listed, mut resolved) = (None, None);
        loop {
            tokio::select! {
                () = changed(&mut config_map) => {
                    let SyncState::Synced(config_map) = latest(&mut config_map).single() else { continue };
                    let config_map = config_map.unwrap_or_default();
                    // A megabyte of YAML must not hold up the connections that this thread relays.
                    let list = tokio::task::block_in_place(|| allowlist::read(&config_map));
                    bad_entries.set(list.problems.len() as i64);
                    // A new resourceVersion with the same problems is not reported again.
                    let reference = ObjectReference { resource_version: None, ..config_map.object_ref(&()) };
                    if publish(&allowlist_problems, (reference, list.problems.clone())) {
                        list.problems.iter().for_each(|problem| tracing::warn!("in the allowlist, {problem}"));
                    }
                    listed = Some(list.entries);
                }
                () = changed(&mut resolvers) => resolved = latest(&mut resolvers).synced().map(resolver_entries),
                () = exposed.closed() => return,
            }
            if let (Some(listed), Some(resolved)) = (&listed, &resolved) {
                let services = [listed.as_slice(), resolved].concat();
                entries.set(services.len() as i64);
                publish(&exposed, Some(Arc::new(ExposedServices { services })));
            }
        }
    });
    receiver
}

fn resolver_entries(resolvers: &ObjectMap<Resolver>) -> Vec<ExposedService> {
    let mut entries: Vec<_> =
        by_age(resolvers).into_iter().take(MAX_RESOLVERS).flat_map(|it| it.entry.clone()).collect();
    let mut seen = BTreeSet::new();
    entries.retain(|entry| seen.insert((ServiceName::from(entry), entry.cluster_set.clone())));
    entries
}
