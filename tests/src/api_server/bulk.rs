//! Many Services at once, and what watching them costs the API server.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::ApiServer;

const CONCURRENT_WRITES: usize = 16;

impl ApiServer {
    /// Creates an [`Self::external_service`] for each namespace and name, and the namespaces too.
    pub async fn external_services(&self, names: &[(String, String)], port: u16) -> Result<()> {
        for same_namespace in names.chunk_by(|one, other| one.0 == other.0) {
            self.create_if_missing("/api/v1/namespaces", json!({"metadata": {"name": same_namespace[0].0}})).await?;
        }
        let admin = self.admin().http2();
        let connection = admin.connect().await?;
        let create = async |(namespace, name): &(String, String)| {
            let spec = json!({"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]});
            let call = admin.post(format!("/api/v1/namespaces/{namespace}/services"));
            let call = call.json(&json!({"metadata": {"name": name}, "spec": spec}));
            call.send_on(&mut connection.share().context("the connection is not HTTP/2")?).await?.ok().map(drop)
        };
        stream::iter(names).map(create).buffer_unordered(CONCURRENT_WRITES).try_collect().await
    }

    /// The open watches of all clients, by the API server's own count.
    pub async fn open_watches(&self) -> Result<usize> {
        let metrics = self.admin().get("/metrics").send().await?.success()?.text();
        let series = (metrics.lines())
            .filter(|line| line.starts_with("apiserver_longrunning_requests{") && line.contains("verb=\"WATCH\""));
        let total = series.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<usize>()?));
        let total = total.sum::<Result<usize>>()?;
        ensure!(total > 0, "the API server's metrics count no watch, not even its own");
        Ok(total)
    }
}
