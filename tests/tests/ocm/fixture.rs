//! A hub with the add-on.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ApiServer, Builder, Fleet, Integrations, SPOKES, SharedFleet, eventually, ocm::*};

use crate::rendering;

pub struct Hub {
    pub controller: Integrations,
    _ocm: Servers,
    pub fleet: Fleet,
}

/// Its clusters have no API server, and each test reports for its own.
pub static HUB: SharedFleet<Hub> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let values = json!({"labels": ["env", "example.com/zone"], "agentValues": rendering::agent_values()?});
        Hub::start(Fleet::builder().name("ocm-shared").clusters(0), values).await
    })
});

impl Hub {
    pub async fn start(builder: Builder, ocm: Value) -> Result<Self> {
        let builder = builder.hub_values(json!({"ocm": ocm})).hub_values(json!({"ocm": {"enabled": true}}));
        let fleet = builder.start_api_servers().await?;
        install_crds(&fleet.hub_api, |_| true).await?;
        let _ocm = start_hub_controllers(&fleet)?;
        fleet.install_hub().await?;
        let controller = fleet.start_integrations().await?;
        controller.wait_until_ready().await?;
        Ok(Self { controller, _ocm, fleet })
    }

    pub fn api(&self) -> &ApiServer {
        &self.fleet.hub_api
    }

    /// An accepted cluster with a Spoke, whose key is returned.
    pub async fn enrol(&self, name: &str, labels: Value) -> Result<String> {
        let key = new_key()?;
        register(self.api(), name, true, labels).await?;
        report(self.api(), name, &key).await?;
        wait_for(self.api(), &spoke_path(name), "/spec/agentPublicKey", json!(key)).await?;
        Ok(key)
    }

    /// Gives the cluster's add-on an AddOnDeploymentConfig of its own.
    pub async fn configure(&self, name: &str, spec: Value) -> Result<()> {
        apply_config(self.api(), name, spec).await?;
        let group = "addon.open-cluster-management.io";
        let config =
            json!({"group": group, "resource": "addondeploymentconfigs", "namespace": "default", "name": name});
        let patch = json!({"spec": {"configs": [config]}});
        eventually("there is an add-on", || self.api().patch(addon_path(name), patch.clone())).await.map(drop)
    }
}

pub fn spoke_path(name: &str) -> String {
    format!("{SPOKES}/{name}")
}

pub async fn apply_config(api: &ApiServer, name: &str, spec: Value) -> Result<Value> {
    let version = "addon.open-cluster-management.io/v1alpha1";
    api.apply(json!({"apiVersion": version, "kind": "AddOnDeploymentConfig", "metadata": {"name": name}, "spec": spec}))
        .await
}

pub async fn accept(api: &ApiServer, name: &str, is_accepted: bool) -> Result<Value> {
    api.patch(cluster_path(name), json!({"spec": {"hubAcceptsClient": is_accepted}})).await
}

/// Waits until the object at `path` has this value, where null stands for none, and returns the object.
pub async fn wait_for(api: &ApiServer, path: &str, pointer: &str, wanted: Value) -> Result<Value> {
    eventually(&format!("{pointer} of {path} is {wanted}"), || async {
        let object = api.get(path).await?;
        let found = object.pointer(pointer).unwrap_or(&Value::Null);
        ensure!(*found == wanted, "it is {found}");
        Ok(object)
    })
    .await
}

/// Waits until the add-on's condition has this status and reason, and returns its message.
pub async fn wait_for_condition(
    api: &ApiServer,
    name: &str,
    type_: &str,
    status: &str,
    reason: &str,
) -> Result<String> {
    eventually(&format!("{type_} of the add-on of {name} is {status}, {reason}"), || async {
        let addon = api.get(addon_path(name)).await?;
        let found = condition(&addon, type_);
        ensure!(found["status"] == status && found["reason"] == reason, "{}", addon["status"]);
        Ok(found["message"].as_str().unwrap_or_default().to_owned())
    })
    .await
}

pub async fn ensure_absent(api: &ApiServer, path: &str) -> Result<()> {
    ensure!(api.admin().get(path).send().await?.status == 404, "{path} exists");
    Ok(())
}

pub async fn wait_until_gone(api: &ApiServer, path: &str) -> Result<()> {
    eventually("it is gone", || ensure_absent(api, path)).await
}

pub fn manifests(work: &Value) -> impl Iterator<Item = &Value> {
    items(&work["spec"]["workload"]["manifests"])
}

pub fn manifest<'a>(work: &'a Value, kind: &str) -> Result<&'a Value> {
    manifests(work).find(|it| it["kind"] == kind).with_context(|| format!("the ManifestWork has no {kind}"))
}

/// The agent's configuration file.
pub fn agent_settings(work: &Value) -> Result<Value> {
    Ok(serde_saphyr::from_str(manifest(work, "ConfigMap")?["data"]["config.yaml"].as_str().context("no config.yaml")?)?)
}
