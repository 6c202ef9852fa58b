//! Two hub replicas, each of which reaches the API server through a relay of its own.

use std::{
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::*;

pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/spokegate/leases/spokegate-hub";
pub const IDENTITY: &str = "/api/v1/namespaces/spokegate-agent/secrets/spokegate-agent-identity";
/// Longer than a replica serves without the API server, unless the outage is shared.
pub const PAST_THE_LIMIT: Duration = Duration::from_secs(18);

pub struct Replica {
    pub pod: Arc<Pod>,
    pub api: Relay,
    /// Has a client certificate, which needs no TokenReview.
    pub client: Client,
}

impl Replica {
    pub async fn get(&self, cluster: &str) -> Result<HttpResponse> {
        self.client.get(format!("/{cluster}/version")).send().await
    }

    pub async fn serves(&self, cluster: &str) -> Result<()> {
        self.pod.readiness().await?;
        self.get(cluster).await?.success().map(drop)
    }

    pub async fn leads(&self) -> Result<bool> {
        Ok(self.pod.metric("spokegate_leader").await? == 1.0)
    }

    pub async fn wait_until_stopped(&self) -> Result<()> {
        eventually("the replica refuses callers", || async {
            let message = self.get("cluster1").await?.status_message(503)?;
            ensure!(message.contains("lost contact with the hub's API server"), "{message}");
            ensure!(self.pod.readiness().await.is_err(), "it is ready");
            Ok(())
        })
        .await
    }
}

pub struct Fixture {
    fleet: Fleet,
    pub replicas: [Replica; 2],
}

impl Deref for Fixture {
    type Target = Fleet;
    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Fixture {
    pub async fn start() -> Result<Self> {
        let fleet = Fleet::builder().hub_replicas(2).start_api_servers().await?;
        let callers = Authority::new("callers")?;
        fleet.trust_callers_of(&callers).await?;
        fleet.hub.configure(serde_json::json!({})).await?;
        let [first, second] = [Relay::start(fleet.hub_api.address)?, Relay::start(fleet.hub_api.address)?];
        let pods = [fleet.hub.new_pod_via(first.address)?, fleet.hub.new_pod_via(second.address)?];
        fleet.install_hub().await?;
        fleet.join("cluster1").await?;
        let client = fleet.client().certificate(&callers.client("alice", &[])?);
        let replica = |pod: &Arc<Pod>, api| Replica { client: client.at(pod.addresses.users), pod: pod.clone(), api };
        let replicas = [replica(&pods[0], first), replica(&pods[1], second)];
        for replica in &replicas {
            eventually("the replica serves", || replica.serves("cluster1")).await?;
        }
        Ok(Self { fleet, replicas })
    }

    /// The leader and the other replica. Fails if both lead.
    pub async fn roles(&self) -> Result<Option<(&Replica, &Replica)>> {
        let [first, second] = &self.replicas;
        match (first.leads().await?, second.leads().await?) {
            (true, true) => panic!("both replicas lead"),
            (false, false) => Ok(None),
            (first_leads, _) => Ok(Some(if first_leads { (first, second) } else { (second, first) })),
        }
    }

    pub async fn wait_for_leader(&self) -> Result<(&Replica, &Replica)> {
        eventually("a replica leads", || async { self.roles().await?.context("none does") }).await
    }

    /// What the agent of `cluster1` has stored.
    pub async fn agent_identity(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.cluster("cluster1").api.secret_text(IDENTITY, "identity.json").await?)?)
    }

    /// Waits until `cluster1`'s agent has this Service of `demo` and no other, and returns its configuration.
    pub async fn wait_until_agent_has(&self, service: &str) -> Result<Value> {
        eventually(&format!("the agent has only the Service {service}"), || async {
            let config = self.agent_identity().await?["orders"].take();
            let policy = config["directive"].to_string();
            ensure!(policy.contains(service) && policy.matches("\"demo\"").count() == 1, "{policy}");
            Ok(config)
        })
        .await
    }

    pub async fn expose_only(&self, service: &str) -> Result<()> {
        self.expose(format!("[{{namespace: demo, service: {service}}}]")).await.map(drop)
    }
}

/// Repeats `check` for `duration`, and fails as soon as it does.
pub async fn throughout(duration: Duration, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < duration {
        check().await.with_context(|| format!("after {:?}", start.elapsed()))?;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
