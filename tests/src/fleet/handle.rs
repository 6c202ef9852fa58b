//! Starts a fleet, and gives its clients and tools.

use std::{
    net::SocketAddr,
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Builder, Cluster, endpoints::HubEndpoints};
use crate::{
    ApiServer, Chart, Client, Etcd, Release, Sandbox, Tool, Version, eventually, release::ReleaseSpec, tools,
    vm_guard::FleetGuard,
};

/// Stops when dropped, and then panics if a wasm VM has failed.
///
/// It derefs to its [`Sandbox`], for files, ports and further processes.
pub struct Fleet {
    // Fields drop in this order: dependents before their dependencies.
    _vm_guard: FleetGuard,
    _endpoints: Option<HubEndpoints>,
    pub(super) clusters: Mutex<Vec<Arc<Cluster>>>,
    pub hub: Arc<Release>,
    pub hub_api: Arc<ApiServer>,
    pub etcd: Etcd,
    pub users_address: SocketAddr,
    pub tunnels_address: SocketAddr,
    pub konnectivity_address: SocketAddr,
    ca_pem: Mutex<String>,
    pub(super) version: Version,
    kubectl: Tool,
    pub(super) options: Builder,
    pub(super) sandbox: Arc<Sandbox>,
}

impl Deref for Fleet {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fleet {
    /// One hub replica and one cluster. The hub knows `alice`, who has `edit` in `demo` on `cluster1`.
    pub fn builder() -> Builder {
        Builder::new()
    }

    async fn launch(options: Builder) -> Result<Self> {
        let version = options.version.clone().map_or_else(Version::current, Ok)?;
        let kubectl = Tool::new(tools::pinned("kubectl")?);
        let sandbox = Arc::new(Sandbox::new(options.name.as_deref())?);
        let etcd = Etcd::start(&sandbox)?;
        let names: Vec<String> = (1..=options.clusters).map(|number| format!("cluster{number}")).collect();
        let launch = |name| ApiServer::launch(&sandbox, &etcd, name, options.cluster_options(name).api);
        let (hub_api, apis) = tokio::try_join!(launch("hub"), try_join_all(names.iter().map(|name| launch(name))))?;

        let hub_api = Arc::new(hub_api);
        let spec = ReleaseSpec {
            name: "hub".into(),
            chart: Chart::Hub,
            version: version.clone(),
            installer: options.installer,
            api: hub_api.clone(),
            api_address: hub_api.address,
            namespace: "spokegate".into(),
            values: json!({}),
            replicas: options.hub_replicas.unwrap_or(1),
            workers: options.workers,
        };
        let hub = Arc::new(Release::new(sandbox.clone(), spec)?);
        let endpoints = options.hub_replicas.map(|_| HubEndpoints::start(&sandbox, &hub_api, &hub)).transpose()?;
        let addresses = endpoints.as_ref().map_or(hub.first_addresses, |endpoints| endpoints.addresses);
        hub.preset(json!({
            "userServer": {"url": format!("https://{}", addresses.users)},
            "proxyServer": {"entrypointAddress": addresses.tunnels.ip(), "port": addresses.tunnels.port()},
        }));
        if options.audit_store {
            hub.preset(super::folder_store_values(&sandbox));
        }
        hub.preset(options.hub_values.clone());
        hub_api.create_namespace(&hub.namespace).await?;

        let fleet = Self {
            _vm_guard: FleetGuard(sandbox.envoy_logs.clone()),
            _endpoints: endpoints,
            clusters: Mutex::default(),
            version,
            kubectl,
            hub,
            hub_api,
            etcd,
            users_address: addresses.users,
            tunnels_address: addresses.tunnels,
            konnectivity_address: addresses.konnectivity,
            ca_pem: Mutex::default(),
            options,
            sandbox,
        };
        for api in apis {
            api.create_namespace("demo").await?;
            if api.name == "cluster1" {
                api.bind(Some("demo"), "edit", "User", "alice").await?;
            }
            fleet.add_cluster_on(&api.name.clone(), &Arc::new(api)).await?;
        }
        Ok(fleet)
    }

    /// Installs the hub chart, and waits until its pods are ready.
    pub async fn install_hub(&self) -> Result<()> {
        self.hub.install(json!({})).await?;
        self.hub.wait_until_ready().await?;
        if self.serves_users() {
            eventually("the hub publishes its CA", || self.refresh_ca()).await?;
        }
        Ok(())
    }

    pub(super) fn serves_users(&self) -> bool {
        self.hub.values()["userServer"]["enabled"] != false
    }

    /// Reads the CA that the hub publishes for callers. Clients made afterwards trust it.
    pub async fn refresh_ca(&self) -> Result<String> {
        let published = self.hub_api.get(format!("/api/v1/namespaces/{}/configmaps/spokegate-ca", self.hub.namespace));
        let pem = published.await?["data"]["ca.crt"].as_str().context("spokegate-ca has no ca.crt")?.to_owned();
        self.file("gateway-ca.crt", &pem)?;
        self.ca_pem.lock().unwrap().clone_from(&pem);
        Ok(pem)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.path("gateway-ca.crt")
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.users_address)
    }

    /// The hub token of `alice`, who is in the groups `dev` and `ops`.
    pub fn alice(&self) -> &str {
        self.hub_api.token("alice")
    }

    /// To the gateway, with no credential.
    pub fn client(&self) -> Client {
        Client::tls(self.users_address, self.ca_pem.lock().unwrap().clone())
    }

    /// To `cluster` through the gateway.
    pub fn kubectl(&self, cluster: &str, token: impl AsRef<str>) -> Tool {
        self.kubectl.clone().args([
            format!("--server={}/{cluster}", self.url()),
            format!("--certificate-authority={}", self.ca_file().display()),
            format!("--token={}", token.as_ref()),
        ])
    }

    /// The CLI, as the hub's admin.
    pub fn spokegate(&self) -> Tool {
        self.spokegate_of(&self.version)
    }

    /// The same of another version.
    pub fn spokegate_of(&self, version: &Version) -> Tool {
        let cli = Tool::new(&version.cli);
        cli.env("KUBECONFIG", &self.hub_api.kubeconfig).env("SPOKEGATE_NAMESPACE", &self.hub.namespace)
    }

    /// Replaces the key `services` of the exposed-services ConfigMap. It takes effect asynchronously.
    pub async fn expose(&self, entries_yaml: impl AsRef<str>) -> Result<Value> {
        let list = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-proxy-exposed-services", "namespace": self.hub.namespace},
            "data": {"services": entries_yaml.as_ref()},
        });
        self.hub_api.apply(list).await
    }
}

impl Builder {
    /// Starts everything, and returns when every cluster is reachable through the gateway.
    pub async fn start(self) -> Result<Fleet> {
        let fleet = self.start_api_servers().await?;
        fleet.install_hub().await?;
        try_join_all(fleet.clusters().iter().map(|cluster| fleet.join(&cluster.name))).await?;
        Ok(fleet)
    }

    /// Installs no chart: [`Fleet::install_hub`] and [`Fleet::join`] do.
    pub async fn start_api_servers(self) -> Result<Fleet> {
        Fleet::launch(self).await
    }
}
