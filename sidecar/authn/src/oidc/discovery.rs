//! Fetches an issuer's discovery document, and the key set that it names.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Url, redirect::Policy};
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
    let client = client(validation::certificate_authority(issuer), Policy::default())?;
    read_keys(&client, &discover(&client, &issuer.url, validation::discovery_url(issuer)).await?).await
}

/// For an issuer that a Spoke names. A redirect, or a `jwks_uri` elsewhere, could lead the hub to a server that only it
/// can reach.
pub async fn fetch_from_origin(url: &str, certificate_authority: Option<&str>) -> Result<KeySet> {
    let client = client(certificate_authority, Policy::none())?;
    let jwks_uri = discover(&client, url, None).await?;
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    ensure!(origin(&jwks_uri) == origin(url), "its jwks_uri {jwks_uri:?} is on another host or port; set jwks instead");
    read_keys(&client, &jwks_uri).await
}

/// Returns the `jwks_uri`.
async fn discover(client: &reqwest::Client, issuer: &str, discovery_url: Option<&str>) -> Result<String> {
    let well_known = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let url = discovery_url.unwrap_or(&well_known);
    let document: DiscoveryDocument = serde_json::from_slice(&get(client, url).await?)
        .ok()
        .with_context(|| format!("{url} is not a discovery document with an issuer and a jwks_uri"))?;
    ensure!(
        document.issuer == issuer,
        "{url} says that the issuer is {:?}; the issuer's url must be exactly that",
        document.issuer
    );
    Ok(document.jwks_uri)
}

async fn read_keys(client: &reqwest::Client, jwks_uri: &str) -> Result<KeySet> {
    KeySet::read(&get(client, jwks_uri).await?).with_context(|| format!("cannot use {jwks_uri:?}"))
}

fn client(certificate_authority: Option<&str>, redirects: Policy) -> Result<reqwest::Client> {
    let user_agent = concat!("spokegate/", env!("CARGO_PKG_VERSION"));
    let mut builder =
        reqwest::Client::builder().https_only(true).redirect(redirects).timeout(TIMEOUT).user_agent(user_agent);
    if let Some(pem) = certificate_authority {
        let config = tls::client_config(pem).context("cannot use the issuer's certificateAuthority")?;
        builder = builder.tls_backend_preconfigured(config);
    }
    builder.build().context("cannot load the system's roots; give the issuer a certificateAuthority")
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
