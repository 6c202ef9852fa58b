//! The two fleets that faults are injected into, one test at a time.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::stream;
use http::Response;
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::sync::{Mutex, MutexGuard};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/demo/configmaps";
pub const ECHO_ENTRY: &str = "- {namespace: demo, service: echo, protocol: http, access: authenticated}";

pub struct Fixture {
    pub fleet: Fleet,
    /// A Service. `/download/<n>` gives n MiB; anything else is echoed.
    pub echo: Recorder,
    /// The client CA that the hub trusts.
    pub callers: Authority,
    pub issuer: TokenIssuer,
}

static SINGLE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(start(Fleet::builder())));
static REPLICATED: SharedFleet<Fixture> =
    SharedFleet::with_setup(|| Box::pin(start(Fleet::builder().hub_replicas(3).agent_replicas(2))));
static SERIAL: Mutex<()> = Mutex::const_new(());

type Exclusive = (&'static Fixture, MutexGuard<'static, ()>);

/// One hub replica and one agent.
pub async fn single() -> Result<Exclusive> {
    take(&SINGLE).await
}

/// Three hub replicas behind a balancer, and two agents.
pub async fn replicated() -> Result<Exclusive> {
    take(&REPLICATED).await
}

/// For a test that has a fleet of its own.
pub async fn serial() -> MutexGuard<'static, ()> {
    SERIAL.lock().await
}

async fn take(shared: &'static SharedFleet<Fixture>) -> Result<Exclusive> {
    let serial = serial().await;
    let fixture = shared.get().await?;
    fixture.wait_until_served("cluster1").await?;
    Ok((fixture, serial))
}

async fn start(builder: Builder) -> Result<Fixture> {
    let issuer = TokenIssuer::start()?;
    let builder = builder.pass_through().hub_values(json!({"authentication": {"jwt": [issuer.authenticator]}}));
    // The most that it allows: one request in fifty gets a GOAWAY.
    let fleet = builder.api_flags("cluster1", &["--goaway-chance=0.02"]).start().await?;
    let (echo, callers) = (Recorder::http()?, Authority::new("callers")?);
    let block = Bytes::from(vec![b'x'; 1 << 16]);
    echo.respond("/download/", move |request| {
        let mebibytes: usize = request.uri().path()["/download/".len()..].parse().unwrap();
        std::future::ready(Response::new(streamed(stream::iter(std::iter::repeat_n(block.clone(), mebibytes * 16)))))
    });
    fleet.cluster("cluster1").api.external_service("demo", "echo", echo.port()).await?;
    fleet.expose(ECHO_ENTRY).await?;
    fleet.trust_callers_of(&callers).await?;
    Ok(Fixture { fleet, echo, callers, issuer })
}

pub fn service(cluster: &str, path: &str) -> String {
    format!("/{cluster}/api/v1/namespaces/demo/services/http:echo:web/proxy-service{path}")
}

impl Fixture {
    pub fn alice(&self) -> Client {
        self.fleet.client().token(self.fleet.alice())
    }

    pub fn agents(&self) -> Arc<Release> {
        self.fleet.cluster("cluster1").agent.clone()
    }

    /// Of the first pod of the hub and then of the agent; each Envoy comes before its sidecar.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let (hub, agent) = (self.fleet.hub.pod(0), self.agents().pod(0));
        usage::pids([&hub.envoy, &hub.sidecar, &agent.envoy, &agent.sidecar])
    }

    /// Another Spoke with an agent of its own, on cluster1's API server.
    pub async fn add_spoke(&self, name: &str, agent_values: Value) -> Result<Arc<Release>> {
        let agent = self.fleet.add_cluster_on(name, &self.fleet.cluster("cluster1").api).await?.agent.clone();
        agent.configure(agent_values).await?;
        self.fleet.join(name).await?;
        self.wait_until_served(name).await?;
        Ok(agent)
    }

    pub async fn remove_spoke(&self, name: &str) -> Result<()> {
        let agent = &self.fleet.cluster(name).agent;
        agent.remove_pod(&agent.pod(0)).await?;
        self.fleet.delete_spoke(name).await
    }

    /// New pods on both sides, with no memory that an allocator retained from an earlier test.
    pub async fn renew_pods(&self) -> Result<()> {
        self.fleet.hub.pod(0).restart().await?;
        self.agents().pod(0).restart().await?;
        self.wait_until_served("cluster1").await
    }

    /// At every replica, the API server and the Service.
    pub async fn wait_until_served(&self, cluster: &str) -> Result<()> {
        self.fleet.hub.wait_until_ready().await?;
        self.fleet.cluster(cluster).agent.wait_until_ready().await?;
        self.fleet.wait_until_served(cluster).await?;
        for pod in self.fleet.hub.pods() {
            let alice = self.alice().at(pod.addresses.users);
            eventually("the Service answers", || async { alice.get(service(cluster, "/")).send().await?.ok() }).await?;
        }
        Ok(())
    }
}

/// A watch of one ConfigMap on cluster1, which need not exist yet.
pub fn watch(client: &Client, name: &str) -> Call {
    client.get(format!("/cluster1{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name={name}"))
}

/// Causes an event for such a watch, directly on the API server.
pub async fn touch(fixture: &Fixture, name: &str, value: &str) -> Result<()> {
    touch_in(&fixture.fleet, name, value).await
}

pub async fn touch_in(fleet: &Fleet, name: &str, value: &str) -> Result<()> {
    let metadata = json!({"name": name, "namespace": "demo"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}});
    fleet.cluster("cluster1").api.apply(map).await.map(drop)
}

pub async fn next_value(watch: &mut Streaming) -> Result<String> {
    Ok(serde_json::from_value(watch.next_json().await?["object"]["data"]["value"].take())?)
}
