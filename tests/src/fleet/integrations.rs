//! The hub chart's integrations pod, as a process.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Client, Fleet, Process, kubeconfig};

const NAME: &str = "spokegate-integrations";

/// One replica. It is killed when dropped.
pub struct Integrations {
    pub name: String,
    pub namespace: String,
    pub process: Process,
    health: SocketAddr,
}

impl Fleet {
    /// Starts a replica with the settings and the ServiceAccount that the hub chart last rendered. It need not be ready
    /// on return.
    pub async fn start_integrations(&self) -> Result<Integrations> {
        let manifests = self.hub.manifests();
        let config = manifests.objects.iter().find(|it| it["kind"] == "ConfigMap" && it["metadata"]["name"] == NAME);
        let config = config.context("the hub's values enable no integration")?;
        let text = |pointer| config.pointer(pointer).and_then(|it| it.as_str()).context(pointer);
        let (namespace, health) = (text("/metadata/namespace")?.to_owned(), self.free_address()?);
        let name = format!("integrations-{}", health.port());
        let token = self.hub_api.service_account_token(&namespace, NAME, &[]).await?;
        let access = kubeconfig(&name, self.hub_api.address, &self.hub_api.ca_file, json!({"token": token}));
        let args = [
            "integrations".into(),
            format!("--config={}", self.file(&format!("{name}.yaml"), text("/data/config.yaml")?)?.display()),
            format!("--kubeconfig={}", self.file(&format!("{name}.kubeconfig"), access)?.display()),
            format!("--health-address={health}"),
        ];
        let process = self.process(&name, &self.hub.version().sidecar, args);
        process.set_env("POD_NAME", &name);
        process.start()?;
        Ok(Integrations { name, namespace, process, health })
    }
}

impl Integrations {
    /// Its user name on the hub's API server.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{NAME}", self.namespace)
    }

    /// The error gives its reasons.
    pub async fn readiness(&self) -> Result<()> {
        self.probe("/readyz").await.map(drop)
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        self.process.wait_for("is ready", || self.readiness()).await
    }

    pub async fn probe(&self, path: &str) -> Result<String> {
        Ok(Client::plain(self.health).get(path).send().await?.success()?.text())
    }
}
