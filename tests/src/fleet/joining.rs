//! Adding managed clusters to a fleet, the way that an operator does.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{ApiServer, Chart, Cluster, Fleet, Recorder, Release, eventually, release::ReleaseSpec};

pub const SPOKES: &str = "/apis/spokegate.io/v1alpha1/spokes";

impl Fleet {
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.clusters.lock().unwrap().clone()
    }

    pub fn cluster(&self, name: &str) -> Arc<Cluster> {
        let found = self.clusters().into_iter().find(|cluster| cluster.name == name);
        found.unwrap_or_else(|| panic!("the fleet has no cluster {name:?}"))
    }

    /// A cluster with a new API server, which has not joined.
    pub async fn add_cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let api = ApiServer::launch(self, &self.etcd, name, self.options.cluster_options(name).api).await?;
        self.add_cluster_on(name, &Arc::new(api)).await
    }

    /// The same on an API server that runs already, which is far cheaper.
    pub async fn add_cluster_on(&self, name: &str, api: &Arc<ApiServer>) -> Result<Arc<Cluster>> {
        ensure!(self.clusters().iter().all(|cluster| cluster.name != name), "the fleet has a {name} already");
        let cluster_options = self.options.cluster_options(name);
        let recorder = cluster_options.recorded.then(|| Recorder::in_front_of(api)).transpose()?;
        let spec = ReleaseSpec {
            name: format!("{name}-agent"),
            chart: Chart::Agent,
            version: self.version.clone(),
            installer: self.options.installer,
            api: api.clone(),
            api_address: recorder.as_ref().map_or(api.address, |recorder| recorder.address),
            namespace: format!("spokegate-{}", if api.name == name { "agent" } else { name }),
            values: json!({"clusterName": name}),
            replicas: self.options.agent_replicas,
            workers: self.options.workers,
        };
        let agent = Arc::new(Release::new(self.sandbox.clone(), spec)?);
        agent.preset(self.options.agent_values.clone());
        agent.preset(cluster_options.agent_values);
        api.create_namespace(&agent.namespace).await?;
        let cluster = Arc::new(Cluster { name: name.into(), agent, recorder, api: api.clone() });
        self.clusters.lock().unwrap().push(cluster.clone());
        Ok(cluster)
    }

    /// Runs `spokegate join`, and returns the agent chart's values.
    pub async fn join_values(&self, name: &str) -> Result<Value> {
        if let Some(spec) = self.options.cluster_options(name).spoke_spec {
            let spoke = json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name}, "spec": spec});
            self.hub_api.apply(spoke).await?;
        }
        Ok(serde_json::from_str(&self.spokegate().run(["join", name, "-o", "json"]).await?)?)
    }

    /// Installs the cluster's agent with a new join bundle, and waits until it serves.
    pub async fn join(&self, name: &str) -> Result<()> {
        let agent = &self.cluster(name).agent;
        agent.install(self.join_values(name).await?).await?;
        agent.wait_until_ready().await?;
        self.wait_until_served(name).await
    }

    pub async fn spoke(&self, name: &str) -> Result<Value> {
        self.hub_api.get(format!("{SPOKES}/{name}")).await
    }

    /// Suspends the Spoke, as the chart's admission policy demands of one that has joined, and deletes it.
    pub async fn delete_spoke(&self, name: &str) -> Result<()> {
        let path = format!("{SPOKES}/{name}");
        self.hub_api.patch(&path, json!({"spec": {"suspended": true}})).await?;
        self.hub_api.delete(path).await
    }

    /// Waits until a call gets through to the cluster at each running replica, and at the balancer.
    pub async fn wait_until_served(&self, name: &str) -> Result<()> {
        if !self.serves_users() {
            return Ok(());
        }
        let running = self.hub.pods().into_iter().filter(|pod| pod.envoy.is_running());
        let addresses: Vec<_> = running.map(|pod| pod.addresses.users).chain([self.users_address]).collect();
        for address in addresses {
            let client = self.client().at(address).token(self.hub_api.token("admin"));
            let served = || async {
                let response = client.get(format!("/{name}/version")).send().await?;
                // The values under test may well refuse this caller.
                ensure!(matches!(response.status, 200 | 401 | 403), "{response:?}");
                Ok(())
            };
            eventually(&format!("{name} is reachable at {address} (logs: {})", self.logs().display()), served).await?;
        }
        Ok(())
    }
}
