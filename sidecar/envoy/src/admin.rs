//! Envoy's admin interface, on its Unix socket.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;

#[derive(Clone)]
pub struct AdminClient(reqwest::Client);

/// An HTTP client for a server on a Unix socket.
pub fn unix_client(socket: PathBuf) -> reqwest::ClientBuilder {
    // No TLS is used, so no roots are loaded.
    reqwest::Client::builder().unix_socket(socket).no_proxy().tls_certs_only([])
}

impl AdminClient {
    pub fn new(socket: PathBuf) -> anyhow::Result<Self> {
        // No connection is kept: two runtimes use this client, and either may be blocked.
        Ok(Self(unix_client(socket).pool_max_idle_per_host(0).timeout(Duration::from_secs(5)).build()?))
    }

    async fn call(&self, method: http::Method, path: &str) -> anyhow::Result<String> {
        let response = self.0.request(method, format!("http://envoy{path}")).send().await;
        let response = response.ok().context("Envoy does not answer on its admin socket")?;
        let (status, text) = (response.status(), response.text().await?);
        anyhow::ensure!(status.is_success(), "Envoy is not serving: {}", text.trim());
        Ok(text)
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<String> {
        self.call(http::Method::GET, path).await
    }

    /// From now on each response tells its client to reconnect. New connections are still accepted.
    pub async fn start_draining(&self) -> anyhow::Result<()> {
        self.call(http::Method::POST, "/drain_listeners?graceful&skip_exit").await.map(drop)
    }

    pub async fn reopen_logs(&self) -> anyhow::Result<()> {
        self.call(http::Method::POST, "/reopen_logs").await.map(drop)
    }

    pub async fn quit(&self) -> anyhow::Result<()> {
        self.call(http::Method::POST, "/quitquitquit").await.map(drop)
    }

    pub async fn open_requests(&self) -> anyhow::Result<u64> {
        let stats = self.get("/stats?filter=^http.gateway.downstream_rq_active$").await?;
        Ok(stats.split_once(": ").map_or(Ok(0), |(_, count)| count.trim().parse())?)
    }
}
