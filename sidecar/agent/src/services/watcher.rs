//! Watches the Services of one selection and their EndpointSlices, and keeps no others in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Service, ServiceSpec},
        discovery::v1::{Endpoint, EndpointSlice},
    },
};
use kube::{Api, Client, Resource};
use spokegate_k8s::{ObjectMap, Reflector, SyncState, WatchSpec, is_forbidden};
use spokegate_services::ServiceName;
use spokegate_supervisor::{changed, idle, publish, spawn_restarting};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    backend::ObservedService,
    selection::{SERVICE_NAME_LABEL, Selection},
};
use crate::listed::{ListedEndpointSlice, ListedService};

/// RBAC may be narrow on purpose, and each attempt is a denial in the cluster's audit log.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(5 * 60);

/// Where the objects of each Service are published. A channel outlives the watches, which restart with each change of
/// their selection.
pub(super) type ServiceChannels = BTreeMap<ServiceName, watch::Sender<SyncState<Arc<ObservedService>>>>;

#[derive(Clone)]
pub(super) struct ServiceWatcher {
    client: Client,
    selection: Arc<Selection>,
    channels: Arc<ServiceChannels>,
}

impl ServiceWatcher {
    pub fn start(client: &Client, selection: Selection, all: &ServiceChannels) -> AbortOnDropHandle<()> {
        let channels = selection.names().iter().filter_map(|name| Some((name.clone(), all.get(name)?.clone())));
        let watcher =
            Self { client: client.clone(), channels: Arc::new(channels.collect()), selection: selection.into() };
        spawn_restarting("Service watcher", move || watcher.clone().run().boxed())
    }

    async fn run(self) {
        let mut narrower = Vec::new();
        loop {
            self.watch_until_forbidden(|| narrower.clear()).await;
            if narrower.is_empty() {
                let start = |selection| Self::start(&self.client, selection, &self.channels);
                narrower.extend(self.selection.split().into_iter().map(start));
            }
            idle(tokio::time::sleep(FORBIDDEN_RETRY)).await;
        }
    }

    /// Never returns for a single Service, as no watch is narrower.
    async fn watch_until_forbidden(&self, mut on_synced: impl FnMut()) {
        let (mut services, mut slices) = (self.reflect_services(), self.reflect_slices());
        loop {
            tokio::select! {
                () = changed(&mut services) => {}
                () = changed(&mut slices) => {}
            }
            match (&*services.borrow_and_update(), &*slices.borrow_and_update()) {
                (SyncState::Failed(error), _) | (_, SyncState::Failed(error)) => {
                    if is_forbidden(error) && self.selection.single().is_none() {
                        return;
                    }
                    self.publish_failure(error);
                }
                (SyncState::Synced(services), SyncState::Synced(slices)) => {
                    on_synced();
                    self.publish(services, slices);
                }
                _ => {}
            }
        }
    }

    fn publish(&self, services: &ObjectMap<(ServiceName, Service)>, slices: &ObjectMap<(ServiceName, EndpointSlice)>) {
        let mut observed: BTreeMap<_, ObservedService> = BTreeMap::new();
        for (name, service) in services.values().map(Arc::as_ref) {
            observed.entry(name).or_default().service = Some(service.clone());
        }
        for (name, slice) in slices.values().map(Arc::as_ref) {
            observed.entry(name).or_default().slices.push(slice.clone());
        }
        for (name, channel) in self.channels.iter() {
            publish(channel, SyncState::Synced(Arc::new(observed.remove(name).unwrap_or_default())));
        }
    }

    /// A Service that an earlier watch has seen keeps its last state, as in any outage of the API server.
    fn publish_failure(&self, error: &str) {
        for channel in self.channels.values().filter(|channel| channel.borrow().synced().is_none()) {
            publish(channel, SyncState::Failed(error.into()));
        }
    }

    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        match self.selection.namespace() {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    fn reflect_services(&self) -> Reflector<(ServiceName, Service)> {
        // A field selector cannot list several names.
        let spec = match self.selection.single() {
            Some(name) => WatchSpec::named(self.api(), &name.service),
            None => WatchSpec::all(self.api()),
        };
        let selection = self.selection.clone();
        spec.reflect_with(move |ListedService { metadata, spec }| {
            let name = ServiceName { namespace: metadata.namespace?, service: metadata.name? };
            let ServiceSpec { type_, external_name, cluster_ip, ports, .. } = spec?;
            let spec = Some(ServiceSpec { type_, external_name, cluster_ip, ports, ..ServiceSpec::default() });
            selection.names().contains(&name).then(|| (name, Service { spec, ..Service::default() }))
        })
    }

    fn reflect_slices(&self) -> Reflector<(ServiceName, EndpointSlice)> {
        let selection = self.selection.clone();
        let spec = WatchSpec::labelled(self.api(), &selection.slice_selector());
        spec.reflect_with(move |ListedEndpointSlice { metadata, address_type, endpoints, ports }| {
            let service = metadata.labels?.remove(SERVICE_NAME_LABEL)?;
            let name = ServiceName { namespace: metadata.namespace?, service };
            let trim =
                |it: Endpoint| Endpoint { addresses: it.addresses, conditions: it.conditions, ..Endpoint::default() };
            let endpoints = endpoints.into_iter().flatten().map(trim).collect();
            let slice = EndpointSlice { address_type, endpoints, ports, ..EndpointSlice::default() };
            selection.names().contains(&name).then_some((name, slice))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use http::{Request, Response};
    use kube::client::Body;
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_time_that_cannot_be_decoded_does_not_fail_the_list() {
        let serve = |request: Request<Body>| async move {
            if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                pending::<()>().await;
            }
            let time = "9999-12-31T23:59:59Z";
            let (labels, managed) = (json!({SERVICE_NAME_LABEL: "web"}), json!([{"time": time}]));
            let metadata = json!({"namespace": "apps", "name": "web", "labels": labels, "managedFields": managed});
            let status = json!({"conditions": [{"lastTransitionTime": time}]});
            let item = match request.uri().path().ends_with("/services") {
                true => json!({"metadata": metadata, "spec": {"clusterIP": "10.96.0.7"}, "status": status}),
                false => json!({"metadata": metadata, "addressType": "IPv4", "endpoints": null, "ports": null}),
            };
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": [item]});
            Response::builder().body(Body::from(list.to_string().into_bytes()))
        };
        let client = Client::new(tower::service_fn(serve), "default");
        let name = ServiceName { namespace: "apps".into(), service: "web".into() };
        let (sender, mut receiver) = watch::channel(SyncState::Pending);
        let selection = Selection::cover(&[name.clone()].into()).remove(0);
        let _watcher = ServiceWatcher::start(&client, selection, &[(name, sender)].into());

        timeout(Duration::from_secs(60), receiver.changed()).await.unwrap().unwrap();
        let state = receiver.borrow().clone();
        let observed = state.synced().unwrap_or_else(|| panic!("{state:?}"));
        assert!(observed.service.is_some() && observed.slices.len() == 1);
    }
}
