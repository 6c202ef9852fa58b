//! Emulates the Services of the hub replicas: readiness probes, load balancers that
//! follow them, and the EndpointSlices by which the replicas find each other.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use crate::{Addresses, ApiServer, Balancer, Pod, Release, Sandbox, Task};

const PROBE_PERIOD: Duration = Duration::from_millis(200);
/// A busy machine must not make a replica unready; a frozen replica must become so.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

type Probed = Vec<(Weak<Pod>, bool)>;

pub(super) struct HubEndpoints {
    /// Only `users`, `tunnels` and `konnectivity` are served.
    pub addresses: Addresses,
    _tasks: [Task; 2],
}

impl HubEndpoints {
    pub fn start(sandbox: &Sandbox, api: &Arc<ApiServer>, hub: &Arc<Release>) -> Result<Self> {
        let addresses = Addresses::claim(sandbox)?;
        let ports: [fn(&Addresses) -> SocketAddr; 3] = [|of| of.users, |of| of.tunnels, |of| of.konnectivity];
        let balancers = ports.map(|port| Ok((port, Balancer::start(port(&addresses))?)));
        let balancers = balancers.into_iter().collect::<Result<Vec<_>>>()?;
        let (results, probed) = watch::channel(Probed::new());

        let release = Arc::downgrade(hub);
        let probes = Task::spawn(async move {
            while let Some(pods) = release.upgrade().map(|hub| hub.pods()) {
                let ready = join_all(pods.iter().map(|pod| is_ready(pod))).await;
                for (port, balancer) in &balancers {
                    let serving = pods.iter().zip(&ready).filter(|(pod, ready)| **ready && !pod.is_terminating());
                    balancer.set_backends(serving.map(|(pod, _)| port(&pod.addresses)).collect());
                }
                results.send_replace(pods.into_iter().map(|pod| Arc::downgrade(&pod)).zip(ready).collect());
                tokio::time::sleep(PROBE_PERIOD).await;
            }
        });
        // A separate task, so that the balancers keep working while the API server is down.
        let slices = Task::spawn(publish(probed, Arc::downgrade(api), Arc::downgrade(hub)));
        Ok(Self { addresses, _tasks: [probes, slices] })
    }
}

async fn is_ready(pod: &Pod) -> bool {
    pod.envoy.is_running() && matches!(timeout(PROBE_TIMEOUT, pod.readiness()).await, Ok(Ok(())))
}

async fn publish(mut probed: watch::Receiver<Probed>, api: Weak<ApiServer>, hub: Weak<Release>) {
    let mut written = BTreeMap::new();
    while probed.changed().await.is_ok() {
        let pods = probed.borrow_and_update().clone();
        if let Some((api, hub)) = api.upgrade().zip(hub.upgrade()) {
            // A failed write is retried after the next probe.
            let _ = write_slices(&api, &hub, pods, &mut written).await;
        }
    }
}

async fn write_slices(
    api: &ApiServer,
    hub: &Release,
    pods: Probed,
    written: &mut BTreeMap<String, Value>,
) -> Result<()> {
    let path = |pod: &str| format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices/{pod}", hub.namespace);
    let running = pods.into_iter().filter_map(|(pod, ready)| Some((pod.upgrade()?, ready)));
    let desired: BTreeMap<String, Value> = running
        .filter(|(pod, _)| pod.sidecar.is_running())
        .map(|(pod, ready)| (pod.name.clone(), slice(&pod, ready)))
        .collect();
    if desired == *written {
        return Ok(());
    }
    let settings = hub.manifests().settings()?;
    let service = settings.pointer("/proxyServer/peerServiceName").context("the chart names no peer Service")?;
    for (pod, slice) in desired.iter().filter(|(pod, slice)| written.get(*pod) != Some(slice)) {
        let mut slice = slice.clone();
        slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": service});
        api.apply_at(&path(pod), &slice).await?;
    }
    for pod in written.keys().filter(|pod| !desired.contains_key(*pod)) {
        api.delete(path(pod)).await?;
    }
    *written = desired;
    Ok(())
}

/// One slice a replica, since their ports differ.
fn slice(pod: &Pod, ready: bool) -> Value {
    let terminating = pod.is_terminating();
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": pod.name},
        // The API server refuses a loopback address as IPv4, but takes it as a name.
        "addressType": "FQDN",
        "ports": [{"name": "peers", "port": pod.addresses.peers.port()}],
        "endpoints": [{
            "addresses": [pod.addresses.peers.ip()],
            "conditions": {"ready": ready && !terminating, "serving": ready, "terminating": terminating},
            "targetRef": {"kind": "Pod", "name": pod.name},
        }],
    })
}
