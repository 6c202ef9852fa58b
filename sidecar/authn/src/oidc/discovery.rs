//! Fetches an issuer's discovery document, and the key set that it names.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use spokegate_types::config::Issuer;

use super::{keys::KeySet, tls, validation};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A hundred keys with their certificate chains take a third of this.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct DiscoveryDocument {
    issuer: String,
    jwks_uri: String,
}

/// Repeats discovery each time: fetches are minutes apart, and `jwks_uri` may have changed.
pub async fn fetch(issuer: &Issuer) -> Result<KeySet> {
    let client = client(issuer)?;
    let well_known = format!("{}/.well-known/openid-configuration", issuer.url.trim_end_matches('/'));
    let url = validation::discovery_url(issuer).unwrap_or(&well_known);
    let document: DiscoveryDocument = serde_json::from_slice(&get(&client, url).await?)
        .ok()
        .with_context(|| format!("{url} is not a discovery document with an issuer and a jwks_uri"))?;
    ensure!(
        document.issuer == issuer.url,
        "{url} says that the issuer is {:?}; issuer.url must be exactly that",
        document.issuer
    );
    let body = get(&client, &document.jwks_uri).await?;
    KeySet::read(&body).with_context(|| format!("cannot use {:?}", document.jwks_uri))
}

fn client(issuer: &Issuer) -> Result<reqwest::Client> {
    let user_agent = concat!("spokegate/", env!("CARGO_PKG_VERSION"));
    let mut builder = reqwest::Client::builder().https_only(true).timeout(TIMEOUT).user_agent(user_agent);
    if let Some(pem) = validation::certificate_authority(issuer) {
        builder = builder
            .tls_backend_preconfigured(tls::client_config(pem).context("cannot use issuer.certificateAuthority")?);
    }
    builder.build().context("cannot load the system's roots; give issuer.certificateAuthority")
}

async fn get(client: &reqwest::Client, url: &str) -> Result<Vec<u8>> {
    let read = async {
        let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_RESPONSE_BYTES, "its answer is larger than 1 MiB");
        }
        Ok(body)
    };
    read.await.with_context(|| format!("cannot fetch {url:?}"))
}
