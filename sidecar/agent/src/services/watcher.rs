//! Watches one Service: its object, its EndpointSlices, and the DNS names that they hold.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{Api, Client};
use spokegate_k8s::{SyncState, WatchSpec};
use spokegate_services::ServiceName;
use spokegate_supervisor::{changed, latest};
use tokio::sync::mpsc;

use super::{backend::ObservedService, network};

/// The TTL of cluster DNS.
const DNS_REFRESH: Duration = Duration::from_secs(30);
/// A name with no address is retried sooner, since its Service is down meanwhile.
const DNS_RETRY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct ServiceWatcher {
    pub client: Client,
    pub name: ServiceName,
    /// Without it no name is looked up, as none would be dialled.
    pub allow_external_name: bool,
    /// Envoy spreads requests over all endpoints, so it must get none of a family that the pod lacks.
    pub prefer_ipv6: bool,
    pub updates: mpsc::Sender<(ServiceName, SyncState<Arc<ObservedService>>)>,
}

impl ServiceWatcher {
    pub async fn run(self) {
        let ServiceName { namespace, service } = &self.name;
        let selector = format!("kubernetes.io/service-name={service}");
        let mut object =
            WatchSpec::<Service>::named(Api::namespaced(self.client.clone(), namespace), service).reflect();
        let mut slices =
            WatchSpec::<EndpointSlice>::labelled(Api::namespaced(self.client.clone(), namespace), &selector).reflect();
        let mut last = Arc::new(ObservedService::default());
        loop {
            let names = last.dns_names().len();
            let interval = if last.addresses.len() < names { DNS_RETRY } else { DNS_REFRESH };
            tokio::select! {
                () = changed(&mut object) => {}
                () = changed(&mut slices) => {}
                () = tokio::time::sleep(interval), if names > 0 && self.allow_external_name => {}
            }
            let state = match (latest(&mut object).single(), latest(&mut slices)) {
                (SyncState::Failed(error), _) | (_, SyncState::Failed(error)) => SyncState::Failed(error),
                (SyncState::Synced(service), SyncState::Synced(slices)) => {
                    let service = service.as_deref().cloned();
                    let slices = slices.values().cloned().map(Arc::unwrap_or_clone).collect();
                    let observed = ObservedService { service, slices, ..ObservedService::default() };
                    last = Arc::new(self.resolve_addresses(observed, &last).await);
                    SyncState::Synced(last.clone())
                }
                _ => continue,
            };
            if self.updates.send((self.name.clone(), state)).await.is_err() {
                return;
            }
        }
    }

    async fn resolve_addresses(&self, mut observed: ObservedService, last: &ObservedService) -> ObservedService {
        let names = observed.dns_names().into_iter().filter(|_| self.allow_external_name).map(str::to_owned);
        for name in names.collect::<Vec<_>>() {
            let mut addresses = network::lookup_addresses(&name).await.unwrap_or_else(|error| {
                let error = error.to_string();
                tracing::debug!(service = %self.name, name, error, "cannot look up a name; keeping its last addresses");
                last.addresses.get(&name).cloned().unwrap_or_default()
            });
            if addresses.iter().any(|address| address.is_ipv6() == self.prefer_ipv6) {
                addresses.retain(|address| address.is_ipv6() == self.prefer_ipv6);
            }
            if !addresses.is_empty() {
                observed.addresses.insert(name, addresses);
            }
        }
        // The default port is arbitrary: only the addresses matter here.
        let destinations =
            observed.ports(Some(1)).into_iter().flat_map(|port| port.destinations).map(|socket| socket.ip());
        observed.local = destinations.filter(|address| network::is_local(*address)).collect();
        observed
    }
}
