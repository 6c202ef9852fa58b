//! Waiting for Spoke conditions, Events and readiness.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{ApiServer, Fleet, Pod, eventually};

impl Fleet {
    /// Waits until the Spoke's condition `kind` has this reason, and returns its message.
    pub async fn wait_for_reason(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        eventually(&format!("{kind} of {name} has the reason {reason} (logs: {})", self.logs().display()), || async {
            let spoke = self.spoke(name).await?;
            let mut conditions = spoke["status"]["conditions"].as_array().into_iter().flatten();
            let condition = conditions.find(|condition| condition["type"] == kind).context("no such condition")?;
            ensure!(condition["reason"] == reason, "{condition}");
            Ok(condition["message"].as_str().unwrap_or_default().to_owned())
        })
        .await
    }

    /// Waits for an Event on the hub about the object `name`, and returns its message.
    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Result<String> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        eventually(&format!("{name} has the Event {reason}"), || async {
            Ok(self.hub_api.get(&path).await?["items"][0]["message"].as_str().context("none yet")?.to_owned())
        })
        .await
    }

    /// The path of a Secret of the hub namespace.
    pub fn secret_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/secrets/{name}", self.hub.namespace)
    }
}

impl ApiServer {
    /// One key of the Secret at `path`, as text.
    pub async fn secret_text(&self, path: impl AsRef<str>, key: &str) -> Result<String> {
        let secret: Value = self.get(path).await?;
        let encoded = secret["data"][key].as_str().with_context(|| format!("the Secret has no {key}"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
    }
}

impl Pod {
    /// Waits until the pod is unready for this cause, and its log has said so.
    pub async fn wait_until_unready(&self, cause: &str) -> Result<()> {
        self.sidecar
            .wait_for(&format!("is unready, since {cause:?}"), || async {
                let why = format!("{:#}", self.readiness().await.err().context("it is ready")?);
                ensure!(why.contains(cause), "{why}");
                ensure!(self.sidecar.log().contains(cause), "its log does not say so");
                Ok(())
            })
            .await
    }

    /// The value of the series of the sidecar's metrics whose name and labels are `series`.
    pub async fn metric(&self, series: &str) -> Result<f64> {
        let metrics = self.metrics().await?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("there is no metric {series}"))?.parse()?)
    }
}
