//! Discovers the hub addresses that agents dial, and those of peer replicas.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{Api, ResourceExt};
use spokegate_api::{Address, settings::HubSettings};
use spokegate_k8s::{PodContext, SyncState, WatchSpec};
use spokegate_supervisor::{changed, publish, spawn};
use tokio::sync::watch;

/// The addresses that agents dial. Empty until they are known.
pub fn for_agents(pod: &PodContext, settings: &HubSettings) -> anyhow::Result<watch::Receiver<Vec<Address>>> {
    let configured = settings.proxy_server.addresses.iter();
    let configured =
        configured.map(|text| text.parse().with_context(|| format!("cannot use the hub address {text:?}")));
    let (sender, receiver) = watch::channel(configured.collect::<anyhow::Result<Vec<_>>>()?);
    if receiver.borrow().is_empty() {
        let mut service =
            WatchSpec::named(pod.api(), &settings.proxy_server.service_name).reflect_with(|it| service_addresses(&it));
        spawn("hub addresses", async move {
            loop {
                if let SyncState::Synced(found) = service.borrow_and_update().single() {
                    publish(&sender, found.as_deref().cloned().unwrap_or_default());
                }
                changed(&mut service).await;
            }
        });
    }
    Ok(receiver)
}

fn service_addresses(service: &Service) -> Option<Vec<Address>> {
    let spec = service.spec.as_ref()?;
    let ports = spec.ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some("tunnels")).or(ports.first())?.port;
    let hosts = if spec.type_.as_deref() == Some("LoadBalancer") {
        let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.iter().flatten();
        ingress.filter_map(|ingress| ingress.hostname.clone().or(ingress.ip.clone())).collect()
    } else {
        BTreeSet::from([format!("{}.{}.svc", service.name_any(), service.namespace()?)])
    };
    Some(hosts.iter().filter_map(|host| Address::new(host, port.try_into().ok()?).ok()).collect())
}

/// The other replicas, ready or not: a starting or terminating one may hold tunnels. The future resolves once the
/// EndpointSlices have been listed.
pub fn for_peers(
    pod: &PodContext,
    settings: &HubSettings,
    extra: Vec<Address>,
) -> (watch::Receiver<Arc<BTreeSet<Address>>>, impl Future<Output = ()> + use<>) {
    let selector = format!("kubernetes.io/service-name={}", settings.proxy_server.peer_service_name);
    let (api, replica) = (Api::namespaced(pod.client.clone(), &pod.namespace), pod.pod_name.clone());
    let mut slices = WatchSpec::labelled(api, &selector).reflect_with(move |it| slice_addresses(&it, &replica));
    let (sender, receiver) = watch::channel(Arc::new(extra.iter().cloned().collect()));
    let (listed, mut is_listed) = watch::channel(false);
    spawn("peer addresses", async move {
        loop {
            if let Some(slices) = slices.borrow_and_update().synced() {
                publish(&sender, Arc::new(slices.values().flat_map(|it| it.iter()).chain(&extra).cloned().collect()));
                publish(&listed, true);
            }
            changed(&mut slices).await;
        }
    });
    (receiver, async move { _ = is_listed.wait_for(|listed| *listed).await })
}

fn slice_addresses(slice: &EndpointSlice, replica: &str) -> Option<Vec<Address>> {
    let ports = slice.ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some("peers")).or(ports.first())?.port?;
    let endpoints = slice.endpoints.iter();
    let others = endpoints.filter(|it| it.target_ref.as_ref().and_then(|pod| pod.name.as_deref()) != Some(replica));
    Some(others.filter_map(|it| Address::new(it.addresses.first()?, port.try_into().ok()?).ok()).collect())
}
