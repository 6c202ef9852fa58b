//! Fetches an issuer's discovery document, and the key set that it names.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use spokegate_types::config::Issuer;

use super::{keys::KeySet, rules, tls};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A hundred keys with their certificate chains take a third of this.
const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Deserialize)]
struct Document {
    issuer: String,
    jwks_uri: String,
}

/// Each fetch starts afresh: they are minutes apart, and the key set may have moved.
pub async fn fetch(issuer: &Issuer) -> Result<KeySet> {
    let client = client(issuer)?;
    let well_known = format!("{}/.well-known/openid-configuration", issuer.url.trim_end_matches('/'));
    let url = rules::discovery_url(issuer).unwrap_or(&well_known);
    let document: Document = serde_json::from_slice(&get(&client, url).await?)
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
    let agent = concat!("spokegate/", env!("CARGO_PKG_VERSION"));
    let mut builder = reqwest::Client::builder().https_only(true).timeout(TIMEOUT).user_agent(agent);
    if let Some(pem) = rules::certificate_authority(issuer) {
        builder =
            builder.tls_backend_preconfigured(tls::trusting(pem).context("cannot use issuer.certificateAuthority")?);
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
            ensure!(body.len() <= LARGEST_ANSWER, "its answer is larger than 1 MiB");
        }
        Ok(body)
    };
    read.await.with_context(|| format!("cannot fetch {url:?}"))
}
