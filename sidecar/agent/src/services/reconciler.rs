//! Watches only the Services that the local policy allows, and publishes what they resolve to.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use prometheus_client::metrics::gauge::Gauge;
use spokegate_api::settings::AgentSettings;
use spokegate_k8s::{PodContext, SyncState};
use spokegate_services::{ServiceName, ServicePolicy};
use spokegate_supervisor::{changed, latest, publish, spawn_restarting};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use super::{
    address_resolver::AddressResolver,
    ca_bundle::ServiceCaBundle,
    local_policy::{CheckedEntry, check_entries},
    network,
    raw_dial::{RawRoutes, RawService},
    resolve::ClusterState,
    resolved::Resolved,
    selection::Selection,
    watcher::{ServiceChannels, ServiceWatcher},
};

/// A rollout changes a Service's endpoints many times a second, and Envoy need not get each change.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long a steady flow of changes may delay the first.
const MAX_DEBOUNCE: Duration = Duration::from_millis(500);

pub struct ServiceInputs {
    pub pod: PodContext,
    pub settings: Arc<AgentSettings>,
    /// The host and port at which the sidecar reaches its API server.
    pub api_server: (String, u16),
    pub cluster_ca_pem: String,
    /// The ports that the agent's pod listens on.
    pub own_ports: Vec<u16>,
    pub service_policy: watch::Receiver<Option<Arc<ServicePolicy>>>,
}

#[derive(Default)]
pub(super) struct Outputs {
    pub resolved: watch::Sender<Arc<Resolved>>,
    pub raw_routes: watch::Sender<Arc<RawRoutes>>,
    pub refused: Gauge,
}

pub(super) async fn run(mut inputs: ServiceInputs, outputs: Outputs) {
    let mut cluster = ClusterState {
        settings: inputs.settings.clone(),
        own_ports: inputs.own_ports.clone(),
        api_server: api_server_sockets(&inputs.api_server).await,
        roots_pem: "".into(),
        services: BTreeMap::new(),
    };
    let (sender, mut updates) = mpsc::channel(256);
    let (mut channels, mut resolvers, mut watchers) = (ServiceChannels::new(), BTreeMap::new(), BTreeMap::new());
    let mut roots = ServiceCaBundle::watch(&inputs.pod, &inputs.settings, &inputs.cluster_ca_pem);
    loop {
        let roots_synced;
        (cluster.roots_pem, roots_synced) = roots.current();
        let service_policy = latest(&mut inputs.service_policy);
        let (has_policy, service_policy) = (service_policy.is_some(), service_policy.unwrap_or_default());
        let (entries, problems) = check_entries(&service_policy, &inputs.settings);
        let wanted = services_to_watch(&entries);
        channels.retain(|name, _| wanted.contains(name));
        resolvers.retain(|name, _| wanted.contains(name));
        cluster.services.retain(|name, _| wanted.contains(name));
        for name in &wanted {
            let channel = channels.entry(name.clone()).or_insert_with(|| watch::Sender::new(SyncState::Pending));
            resolvers.entry(name.clone()).or_insert_with(|| {
                let resolver = AddressResolver {
                    name: name.clone(),
                    objects: channel.subscribe(),
                    allow_external_name: inputs.settings.allow_external_name,
                    prefer_ipv6: cluster.api_server.iter().all(SocketAddr::is_ipv6),
                    updates: sender.clone(),
                };
                spawn_restarting("Service address resolver", move || resolver.clone().run())
            });
        }
        let selections = Selection::cover(&wanted);
        watchers.retain(|selection, _| selections.contains(selection));
        for selection in selections {
            let start = |selection: &Selection| ServiceWatcher::start(&inputs.pod.client, selection.clone(), &channels);
            watchers.entry(selection).or_insert_with_key(start);
        }
        outputs.raw_routes.send_replace(Arc::new(raw_routes(&service_policy, &entries, &cluster)));
        let synced = has_policy && roots_synced && cluster.services.len() == wanted.len();
        outputs.publish(Resolved { synced, ..cluster.resolve(&entries, problems) });

        tokio::select! {
            () = changed(&mut inputs.service_policy) => {}
            Ok(()) = roots.watched.changed() => {}
            Some(first) = updates.recv() => {
                cluster.services.extend([first]);
                let start = Instant::now();
                while start.elapsed() < MAX_DEBOUNCE && let Ok(Some(next)) = timeout(DEBOUNCE, updates.recv()).await {
                    cluster.services.extend([next]);
                }
            }
            () = outputs.resolved.closed() => return,
        }
    }
}

impl Outputs {
    fn publish(&self, resolved: Resolved) {
        for problem in resolved.problems.iter().filter(|problem| !self.resolved.borrow().problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        self.refused.set(resolved.problems.len() as i64);
        publish(&self.resolved, Arc::new(resolved));
    }
}

/// No Service is resolved before this is known, since none may point at it.
async fn api_server_sockets((host, port): &(String, u16)) -> Vec<SocketAddr> {
    loop {
        match network::lookup_sockets(host, *port).await {
            Ok(sockets) => return sockets,
            Err(error) => {
                tracing::warn!(host, error = error.to_string(), "cannot look up the API server; trying again")
            }
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn services_to_watch(entries: &[CheckedEntry]) -> BTreeSet<ServiceName> {
    let mut names: BTreeSet<_> = entries.iter().filter(|e| e.decision.is_ok()).map(|e| (&e.entry).into()).collect();
    if !names.is_empty() {
        // To know the addresses that no other Service may point at.
        names.insert(ServiceName::api_server());
    }
    names
}

pub(super) fn raw_routes(
    service_policy: &ServicePolicy,
    entries: &[CheckedEntry],
    cluster: &ClusterState,
) -> RawRoutes {
    let endpoints = |CheckedEntry { entry, decision }: &CheckedEntry| -> RawService {
        decision.clone()?;
        Ok(cluster.ports(entry)?.into_iter().map(|port| (port.number, port.endpoints)).collect())
    };
    let resolver_entries = entries.iter().filter(|checked| checked.entry.cluster_set.is_some());
    let services = resolver_entries.map(|checked| ((&checked.entry).into(), endpoints(checked))).collect();
    RawRoutes { service_policy: service_policy.clone(), services }
}
