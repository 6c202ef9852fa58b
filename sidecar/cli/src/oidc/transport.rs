//! The CLI's own transport, for the requests of `openidconnect`: HTTPS only, no redirects, and bounded answers.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::LocalBoxFuture;
use http::{HeaderValue, header};
use kube::config::Cluster;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use spokegate_pki::bundle::Certificate;

use crate::{
    client::{FetchError, Transport, fetch},
    client_config::Server,
    gateway::normalize_ca,
};

/// Fits a set of keys, and a token with thousands of groups.
const MAX_BYTES: usize = 1 << 20;
/// Some firewalls of issuers refuse a request that has none.
const USER_AGENT: &str = concat!("spokegate/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("it names an endpoint that does not begin https://")]
    NotHttps,
    #[error("cannot reach {0}: {1}")]
    Fetch(String, FetchError),
}

pub struct IssuerTransport(Cluster);

impl IssuerTransport {
    /// The hub may reach the issuer at another address than people do, so the system's CAs count beside `ca_pem`.
    pub fn new(ca_pem: Option<&str>) -> Result<Self> {
        let Some(pem) = ca_pem.filter(|pem| !pem.is_empty()) else { return Ok(Self(Cluster::default())) };
        let mut pem = normalize_ca(pem).context("cannot use its CA")?;
        let system = rustls_native_certs::load_native_certs().certs;
        pem.extend(system.iter().filter_map(|der| Some(Certificate::from_der(der)?.to_pem())));
        Ok(Self(Cluster { certificate_authority_data: Some(BASE64_STANDARD.encode(pem)), ..Cluster::default() }))
    }

    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let server = request.uri().to_string().parse::<Server>().ok();
        let server = server.filter(|it| it.is_https && it.userinfo.is_none()).ok_or(HttpError::NotHttps)?.origin();
        let failed = |error| HttpError::Fetch(server.to_string(), error);
        let transport = Transport::new(&server, &self.0, None);
        let transport = transport.map_err(|error| failed(FetchError::Failed(error.to_string())))?;
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        fetch(&transport, request, MAX_BYTES).await.map_err(failed)
    }
}

impl<'c> AsyncHttpClient<'c> for IssuerTransport {
    type Error = HttpError;
    type Future = LocalBoxFuture<'c, Result<HttpResponse, HttpError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.send(request))
    }
}
