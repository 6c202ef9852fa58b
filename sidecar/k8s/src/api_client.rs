//! How the pod reaches its own API server: as a client for the sidecar, and as values for Envoy.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use kube::{
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig},
};
use secrecy::ExposeSecret;
use spokegate_api::token_file;
use spokegate_pki::bundle::Certificate;
use spokegate_supervisor::channel::publish;
use tokio::sync::watch;
use tower::timeout::TimeoutLayer;

use crate::token::BearerToken;

/// The kubelet replaces a token minutes before it expires, so this is early enough.
const REREAD: Duration = Duration::from_secs(5);
/// Until an answer begins, so a watch may last. An API server gives up after 60 s, and a connection
/// that has gone silent would otherwise hold its caller for ever.
const ANSWER_TIME: Duration = Duration::from_secs(65);

#[derive(PartialEq)]
pub struct ApiServerConfig {
    pub host: String,
    pub port: u16,
    pub server_name: String,
    pub roots_pem: String,
    pub token: BearerToken,
}

pub struct ApiClient {
    pub client: kube::Client,
    /// Follows the token and the CA as they rotate.
    pub access: watch::Receiver<Arc<ApiServerConfig>>,
}

impl ApiClient {
    /// By the kubeconfig, or else as the pod's ServiceAccount.
    pub async fn connect(kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        let (config, first) = load(kubeconfig.as_ref()).await?;
        let (sender, access) = watch::channel(Arc::new(first));
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REREAD).await;
                match load(kubeconfig.as_ref()).await {
                    Ok((_, now)) => _ = publish(&sender, Arc::new(now)),
                    Err(error) => tracing::warn!("keeping the pod's last credential: {error:#}"),
                }
            }
        });
        Ok(Self { client: client(config)?, access })
    }
}

fn client(config: kube::Config) -> kube::Result<kube::Client> {
    Ok(ClientBuilder::try_from(token_file::trimmed(config))?.with_layer(&TimeoutLayer::new(ANSWER_TIME)).build())
}

async fn load(kubeconfig: Option<&PathBuf>) -> anyhow::Result<(kube::Config, ApiServerConfig)> {
    let mut config = match kubeconfig {
        Some(path) => {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::incluster().context("this is no pod; give --kubeconfig")?,
    };
    // HTTPS_PROXY is for the way to the hub. Envoy dials the API server directly, so we do too.
    config.proxy_url = None;
    let token = match (&config.auth_info.token_file, &config.auth_info.token) {
        (Some(file), _) => std::fs::read(file).with_context(|| format!("cannot read the token in {file}"))?,
        (None, Some(token)) => token.expose_secret().into(),
        (None, None) => anyhow::bail!("the kubeconfig's user needs a token or a tokenFile, which Envoy reviews with"),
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
    async fn a_call_that_is_never_answered_fails() -> anyhow::Result<()> {
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let mut config = kube::Config::new(format!("http://{}", silent.local_addr()?).parse()?);
        (config.connect_timeout, config.write_timeout) = (None, None);
        let (client, start) = (client(config)?, tokio::time::Instant::now());
        assert!(tokio::time::timeout(2 * ANSWER_TIME, client.apiserver_version()).await?.is_err());
        assert!(start.elapsed() >= ANSWER_TIME);
        Ok(())
    }
}
