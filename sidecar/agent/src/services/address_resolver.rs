//! Resolves the DNS names of one Service, so that a slow name delays no other Service.

use std::{sync::Arc, time::Duration};

use spokegate_k8s::SyncState;
use spokegate_services::ServiceName;
use spokegate_supervisor::{changed, latest};
use tokio::sync::{mpsc, watch};

use super::{backend::ObservedService, network};

/// The TTL of cluster DNS.
const DNS_REFRESH: Duration = Duration::from_secs(30);
/// A name with no address is retried sooner, since its Service is down meanwhile.
const DNS_RETRY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct AddressResolver {
    pub name: ServiceName,
    /// The Service and its EndpointSlices, with no address resolved.
    pub objects: watch::Receiver<SyncState<Arc<ObservedService>>>,
    /// Without it no name is looked up, as none would be dialled.
    pub allow_external_name: bool,
    /// Envoy spreads requests over all endpoints, so it must get none of a family that the pod lacks.
    pub prefer_ipv6: bool,
    pub updates: mpsc::Sender<(ServiceName, SyncState<Arc<ObservedService>>)>,
}

impl AddressResolver {
    pub async fn run(mut self) {
        let (mut last, mut sent) = (Arc::new(ObservedService::default()), SyncState::Pending);
        loop {
            let mut state = latest(&mut self.objects);
            if let SyncState::Synced(observed) = &mut state {
                let resolved = self.resolve_addresses(ObservedService::clone(observed), &last).await;
                last = Arc::new(resolved);
                *observed = last.clone();
            }
            // Most DNS refreshes change nothing, and each update has the reconciler visit every entry.
            if state != sent {
                sent = state.clone();
                if self.updates.send((self.name.clone(), state)).await.is_err() {
                    return;
                }
            }
            let names = last.dns_names().len();
            let interval = if last.addresses.len() < names { DNS_RETRY } else { DNS_REFRESH };
            tokio::select! {
                () = changed(&mut self.objects) => {}
                () = tokio::time::sleep(interval), if names > 0 && self.allow_external_name => {}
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
