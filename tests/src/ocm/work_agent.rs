//! A stand-in for OCM's work agent: applies one ManifestWork, and reports its feedback.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::objects::{applied_status, feedback, items, work_path, write_status};
use crate::{ApiServer, Cluster, Fleet};

pub struct WorkAgent {
    hub: Arc<ApiServer>,
    api: Arc<ApiServer>,
    path: String,
    applied_spec: Value,
    /// The paths of the objects that it has made.
    owned: Vec<String>,
}

impl WorkAgent {
    pub fn new(fleet: &Fleet, cluster: &Cluster) -> Self {
        let (hub, api) = (fleet.hub_api.clone(), cluster.api.clone());
        Self { hub, api, path: work_path(&cluster.name), applied_spec: Value::Null, owned: Vec::new() }
    }

    pub async fn sync(&mut self) -> Result<()> {
        let response = self.hub.admin().get(&self.path).send().await?;
        let work = if response.status == 404 { Value::Null } else { response.ok()? };
        let (mut owned, mut reports) = (Vec::new(), Vec::new());
        for manifest in items(&work["spec"]["workload"]["manifests"]) {
            let path = self.api.path_of(manifest, "default").await?;
            let config = items(&work["spec"]["manifestConfigs"]).find(|config| identifies(config, &path));
            if let Some(config) = config {
                let object = self.api.get(&path).await.unwrap_or_default();
                let json_path = config["feedbackRules"][0]["jsonPaths"][0]["path"].as_str().unwrap_or_default();
                let pointer = json_path.replace('.', "/").replace("\\/", ".");
                reports.push(feedback(config, object.pointer(&pointer).and_then(Value::as_str)));
            }
            if config.is_none_or(|config| config["updateStrategy"]["type"] != "ReadOnly") {
                if work["spec"] != self.applied_spec {
                    self.api.apply_at(&path, manifest).await?;
                }
                owned.push(path);
            }
        }
        for path in self.owned.iter().filter(|path| !owned.contains(path)) {
            self.api.delete(path).await?;
        }
        (self.applied_spec, self.owned) = (work["spec"].clone(), owned);
        let mut changed = work.clone();
        if work.is_object() {
            changed["status"] = applied_status(&work, reports);
        }
        write_status(&self.hub, &self.path, &work, &changed).await
    }
}

fn identifies(config: &Value, path: &str) -> bool {
    let parts = ["namespace", "resource", "name"].map(|key| config["resourceIdentifier"][key].as_str().unwrap_or("?"));
    path.ends_with(&format!("/namespaces/{}", parts.join("/")))
}
