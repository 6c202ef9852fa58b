//! Runs the agent that a ManifestWork has installed.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Addresses, Chart, Cluster, Fleet, Pod, eventually, kubeconfig, pod::PodSpec};

/// Waits for the Deployment, and starts a pod with its ConfigMap and ServiceAccount. It need not be ready on return.
pub async fn start_agent(fleet: &Fleet, cluster: &Cluster) -> Result<Pod> {
    let (api, namespace, name) = (&cluster.api, "spokegate-agent", format!("{}-addon", cluster.name));
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/spokegate-agent");
    let deployment = eventually("the agent is installed", || api.get(&path)).await?;
    let text =
        |pointer| deployment["spec"]["template"]["spec"].pointer(pointer).and_then(|it| it.as_str()).context(pointer);
    let config =
        api.get(format!("/api/v1/namespaces/{namespace}/configmaps/{}", text("/volumes/1/configMap/name")?)).await?;
    let user = json!({"token": api.service_account_token(namespace, text("/serviceAccountName")?, &[]).await?});
    let spec = PodSpec {
        chart: Chart::Agent,
        version: &fleet.hub.version(),
        config: &fleet
            .file(&format!("{name}.yaml"), config["data"]["config.yaml"].as_str().context("no config.yaml")?)?,
        kubeconfig: &fleet.file(&format!("{name}.kubeconfig"), kubeconfig(&name, api.address, &api.ca_file, user))?,
        addresses: Addresses::claim(fleet)?,
        workers: 1,
        name,
    };
    let pod = Pod::new(fleet, spec)?;
    pod.start().await?;
    Ok(pod)
}
