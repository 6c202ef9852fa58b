//! Both charts, without root: rendering, installation on a real API server, and their manual.

mod fleet_api;
mod installed;
mod migration;
mod monitoring;
mod platforms;
mod rbac;
mod reference;
mod restrictions;
mod running;
mod secrets;
mod values;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::{ApiOptions, ApiServer, Chart, Etcd, Manifests, Sandbox, SharedFleet, Tool, tools};
use tokio::sync::Mutex;

const CHARTS: [Chart; 2] = [Chart::Hub, Chart::Agent];

fn role(chart: Chart) -> &'static str {
    if chart == Chart::Hub { "hub" } else { "agent" }
}

fn folder(chart: Chart) -> PathBuf {
    tools::root().join(format!("charts/spokegate-{}", role(chart)))
}

fn read_yaml(path: PathBuf) -> Result<Value> {
    Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?)
}

/// `values`, plus the chart's required values.
fn with_required(chart: Chart, mut values: Value) -> Value {
    if chart == Chart::Agent && values["clusterName"].is_null() {
        values["clusterName"] = json!("cluster1");
    }
    values
}

fn all_values(chart: Chart) -> Result<Value> {
    let mut all = serde_json::Map::new();
    for part in [role(chart), "pod"] {
        let values = read_yaml(tools::root().join(format!("tests/tests/charts/everything-{part}.yaml")))?;
        all.extend(values.as_object().cloned().context("values are a mapping")?);
    }
    Ok(all.into())
}

async fn render(chart: Chart, values: Value) -> Result<Manifests> {
    let namespace = if chart == Chart::Hub { "spokegate" } else { "spokegate-agent" };
    chart.render(namespace, &with_required(chart, values)).await
}

fn of_kind<'a>(manifests: &'a Manifests, kind: &str) -> Vec<&'a Value> {
    manifests.objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// An API server with no controllers, so releases install and no pod starts.
struct Cluster {
    api: ApiServer,
    /// A cluster allows only one hub, and one owner of the CRDs.
    hub: Mutex<()>,
    _etcd: Etcd,
    _sandbox: Sandbox,
}

static CLUSTER: SharedFleet<Cluster> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let sandbox = Sandbox::new(None)?;
        let etcd = Etcd::start(&sandbox)?;
        let api = ApiServer::launch(&sandbox, &etcd, "cluster", ApiOptions::default()).await?;
        Ok(Cluster { api, hub: Mutex::new(()), _etcd: etcd, _sandbox: sandbox })
    })
});

impl Cluster {
    fn helm(&self, namespace: &str) -> Result<Tool> {
        Ok(Tool::new(tools::pinned("helm")?).env("KUBECONFIG", &self.api.kubeconfig).args(["--namespace", namespace]))
    }

    /// Installs or upgrades the release `spokegate`, and returns what Helm prints.
    async fn install(&self, chart: Chart, namespace: &str, values: Value) -> Result<String> {
        let helm = self.helm(namespace)?.stdin(with_required(chart, values).to_string());
        let path = folder(chart);
        helm.run([
            "upgrade",
            "--install",
            "--create-namespace",
            "--reset-values",
            "spokegate",
            &path.to_string_lossy(),
            "-f",
            "-",
        ])
        .await
    }
}
