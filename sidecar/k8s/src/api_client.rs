//! Access to the pod's API server: a `kube` client for the sidecar, and connection settings for Envoy.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;
use spokegate_api::token_file;
use spokegate_pki::bundle::Certificate;
use spokegate_supervisor::{idle, publish, sleep, spawn};
use tokio::sync::watch;
use tower::{timeout::TimeoutLayer, util::MapFutureLayer};

use crate::{connection_pool, token::BearerToken};

/// The kubelet replaces a token minutes before it expires, so this is early enough.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);
/// Covers only the response headers, so watches are unaffected. The API server times out after 60 s; without this, a
/// dead connection would block its caller for ever.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(65);

#[derive(PartialEq)]
pub struct ApiServerConfig {
    pub host: String,
    pub port: u16,
    pub server_name: String,
    pub roots_pem: String,
    pub token: BearerToken,
}

impl ApiServerConfig {
    /// A client with Envoy's address and trust, which adds no credential and shares no connection.
    pub fn anonymous_client(&self) -> anyhow::Result<kube::Client> {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let mut config = kube::Config::new(format!("https://{host}:{}", self.port).parse()?);
        let roots = CertificateDer::pem_slice_iter(self.roots_pem.as_bytes()).map(|root| root.map(|der| der.to_vec()));
        config.root_cert = Some(roots.collect::<Result<_, _>>()?);
        config.tls_server_name = Some(self.server_name.clone());
        config.default_retry = false;
        Ok(kube::Client::try_from(config)?)
    }
}

pub struct ApiClient {
    pub client: kube::Client,
    /// Updated when the token or the CA rotates.
    pub access: watch::Receiver<Arc<ApiServerConfig>>,
}

impl ApiClient {
    /// Uses the kubeconfig, or else the pod's ServiceAccount.
    pub async fn connect(kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        let (config, initial) = load(kubeconfig.as_ref()).await?;
        let (sender, access) = watch::channel(Arc::new(initial));
        spawn("credential reloader", async move {
            loop {
                sleep(RELOAD_INTERVAL).await;
                match load(kubeconfig.as_ref()).await {
                    Ok((_, reloaded)) => _ = publish(&sender, Arc::new(reloaded)),
                    Err(error) => tracing::warn!("keeping the pod's last credential: {error:#}"),
                }
            }
        });
        Ok(Self { client: client(config)?, access })
    }
}

fn client(config: kube::Config) -> kube::Result<kube::Client> {
    // An outage of the API server is no hang.
    let idle_while_waiting = MapFutureLayer::new(idle);
    let builder = connection_pool::builder(token_file::trimmed(config))?;
    Ok(builder.with_layer(&TimeoutLayer::new(RESPONSE_TIMEOUT)).with_layer(&idle_while_waiting).build())
}

async fn load(kubeconfig: Option<&PathBuf>) -> anyhow::Result<(kube::Config, ApiServerConfig)> {
    let mut config = match kubeconfig {
        Some(path) => {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::incluster().context("not running in a pod; give --kubeconfig")?,
    };
    // HTTPS_PROXY is for connections to the hub. Envoy dials the API server directly, so we do too.
    config.proxy_url = None;
    let token = match (&config.auth_info.token_file, &config.auth_info.token) {
        (Some(file), _) => std::fs::read(file).with_context(|| format!("cannot read the token in {file}"))?,
        (None, Some(token)) => token.expose_secret().into(),
        (None, None) => anyhow::bail!("the kubeconfig's user needs a token or a tokenFile, for Envoy's TokenReviews"),
    };
    let roots = config.root_cert.as_deref().context("the kubeconfig's cluster needs a certificate authority")?;
    let roots = roots.iter().map(|der| Certificate::from_der(der).map(|root| root.to_pem()));
    let host = config.cluster_url.host().context("the API server's URL has no host")?.trim_matches(['[', ']']);
    let access = ApiServerConfig {
        host: host.into(),
        port: config.cluster_url.port_u16().unwrap_or(443),
        server_name: config.tls_server_name.clone().unwrap_or_else(|| host.into()),
        roots_pem: roots.collect::<Option<_>>().context("the API server's CA is no certificate")?,
        token: BearerToken::new(&token).context("the pod's token is empty")?,
    };
    Ok((config, access))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn request_without_a_response_times_out() -> anyhow::Result<()> {
        let unresponsive = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let mut config = kube::Config::new(format!("http://{}", unresponsive.local_addr()?).parse()?);
        (config.connect_timeout, config.write_timeout) = (None, None);
        let (client, start) = (client(config)?, tokio::time::Instant::now());
        assert!(tokio::time::timeout(2 * RESPONSE_TIMEOUT, client.apiserver_version()).await?.is_err());
        assert!(start.elapsed() >= RESPONSE_TIMEOUT);
        Ok(())
    }
}
