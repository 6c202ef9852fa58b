//! What a chart renders. The fleet takes its CRDs, RBAC and settings from here, so they cannot drift.

use std::path::Path;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{ApiServer, Tool, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chart {
    Hub,
    Agent,
}

impl Chart {
    /// The subcommand of `spokegate-sidecar` that its pods run.
    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::Hub => "hub",
            Self::Agent => "agent",
        }
    }

    pub async fn render(self, namespace: &str, values: &Value) -> Result<Manifests> {
        self.render_from(&tools::root().join("charts"), namespace, values).await
    }

    /// The same with the charts of another version.
    pub async fn render_from(self, charts: &Path, namespace: &str, values: &Value) -> Result<Manifests> {
        let name = format!("spokegate-{}", self.role());
        let path = charts.join(&name);
        let helm = Tool::new(tools::pinned("helm")?).stdin(values.to_string());
        let args = ["template", &name, &path.to_string_lossy(), "--namespace", namespace, "--include-crds", "-f", "-"];
        let yaml = helm.args(args).run(["--skip-tests"]).await?;
        Manifests::parse(name, &yaml)
    }

    /// Installs or upgrades a Helm release as the manual does, and returns what Helm has applied.
    pub(crate) async fn helm_upgrade(
        self,
        charts: &Path,
        api: &ApiServer,
        namespace: &str,
        changes: &Value,
    ) -> Result<Manifests> {
        let name = format!("spokegate-{}", self.role());
        let helm = Tool::new(tools::pinned("helm")?).env("KUBECONFIG", &api.kubeconfig).args(["-n", namespace]);
        let upgrade = helm.clone().args(["upgrade", &name]).args([charts.join(&name)]).stdin(changes.to_string());
        upgrade.run(["--install", "--reset-then-reuse-values", "-f", "-"]).await?;
        let yaml = helm.run(["get", "manifest", &name]).await?;
        Manifests::parse(name, &yaml)
    }
}

#[derive(Clone, Default)]
pub struct Manifests {
    name: String,
    pub objects: Vec<Value>,
}

impl Manifests {
    fn parse(name: String, yaml: &str) -> Result<Self> {
        let objects = serde_saphyr::from_multiple::<Value>(yaml)?;
        Ok(Self { name, objects: objects.into_iter().filter(Value::is_object).collect() })
    }

    fn field(&self, kind: &str, pointer: &str) -> Option<&Value> {
        let matches = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == self.name;
        self.objects.iter().find(matches)?.pointer(pointer)
    }

    fn text(&self, kind: &str, pointer: &str) -> Result<&str> {
        let text = self.field(kind, pointer).and_then(Value::as_str);
        text.with_context(|| format!("the chart renders no {kind} {} with {pointer}", self.name))
    }

    /// The sidecar's configuration file.
    pub fn config(&self) -> Result<&str> {
        self.text("ConfigMap", "/data/config.yaml")
    }

    pub(crate) fn settings(&self) -> Result<Value> {
        Ok(serde_saphyr::from_str(self.config()?)?)
    }

    /// A hub with a persistent audit spool is a StatefulSet.
    fn workload_kind(&self) -> &'static str {
        if self.field("StatefulSet", "").is_some() { "StatefulSet" } else { "Deployment" }
    }

    pub(crate) fn service_account(&self) -> Result<&str> {
        self.text(self.workload_kind(), "/spec/template/spec/serviceAccountName")
    }

    /// The sidecar's environment, limited to literal values and to Secrets that the chart renders.
    pub fn env(&self) -> Vec<(&str, String)> {
        let variables =
            self.field(self.workload_kind(), "/spec/template/spec/initContainers/0/env").and_then(Value::as_array);
        let value = |variable: &Value| match variable["value"].as_str() {
            Some(value) => Some(value.to_owned()),
            None => self.secret_value(&variable["valueFrom"]["secretKeyRef"]),
        };
        variables.into_iter().flatten().filter_map(|each| each["name"].as_str().zip(value(each))).collect()
    }

    /// The Secret whose keys are the fleet API's environment.
    pub(crate) fn fleet_api_secret(&self) -> Option<&str> {
        self.field(self.workload_kind(), "/spec/template/spec/initContainers/1/envFrom/0/secretRef/name")?.as_str()
    }

    fn secret_value(&self, reference: &Value) -> Option<String> {
        let key = reference["key"].as_str()?;
        let matches = |object: &&Value| object["kind"] == "Secret" && object["metadata"]["name"] == reference["name"];
        let secret = self.objects.iter().find(matches)?;
        match secret["stringData"][key].as_str() {
            Some(text) => Some(text.into()),
            None => String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok(),
        }
    }
}

/// Merges `changes` into `values` as Helm does. A null resets a value to the chart's default.
pub(crate) fn merge(values: &mut Value, changes: Value) {
    match (values, changes) {
        (Value::Object(values), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    values.remove(&key);
                } else {
                    merge(values.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (_, Value::Null) => {}
        (value, change) => *value = change,
    }
}
