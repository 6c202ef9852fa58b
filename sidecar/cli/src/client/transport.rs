//! Sends requests: the connections, the credential and the retries.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Incoming};
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::{
    client::{
        legacy::{
            self, ResponseFuture,
            connect::{
                Connect, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Intercept,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    client::{Body, middleware::BaseUriLayer},
    config::Cluster,
};
use rustls::{ClientConfig, pki_types::CertificateDer};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

use super::{
    credentials::{Credential, CredentialError, Credentials, basic},
    impersonation,
    proxy::proxy_for,
    tls::{TlsError, TlsSettings},
};
use crate::client_config::Server;

/// Twice the time that the gateway may take to report a cluster offline.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// client-go's.
const MAX_RETRIES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Never,
    /// After a 429 or a 5xx that has `Retry-After`.
    WhenAsked,
}

pub type StreamingBody = UnsyncBoxBody<Bytes, hyper::Error>;

pub fn full_body(bytes: impl Into<Bytes>) -> StreamingBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A pool of connections.
type Pool = Arc<dyn Fn(Request<StreamingBody>) -> ResponseFuture + Send + Sync>;

/// For one server. It follows no redirect.
pub struct Transport {
    tls: TlsSettings,
    proxy: Option<Intercept>,
    impersonation: HeaderMap,
    credentials: Option<Arc<Credentials>>,
    /// From the user and password in the server's URL. In Go it replaces the token.
    url_authorization: Option<HeaderValue>,
    /// With the client certificate that its connections present.
    pool: Mutex<Option<(Option<Vec<CertificateDer<'static>>>, Pool)>>,
}

pub fn connect(
    server: &Server,
    cluster: &Cluster,
    credentials: Option<Arc<Credentials>>,
    retry: Retry,
) -> Result<kube::Client> {
    let base_uri = BaseUriLayer::new(server.to_string().parse()?);
    let transport = Arc::new(Transport::new(server, cluster, credentials)?);
    let service = ServiceBuilder::new().layer(base_uri);
    Ok(kube::Client::new(service.service_fn(move |request| transport.clone().send(request, retry)), "default"))
}

impl Transport {
    /// Over plain HTTP, only impersonation is taken from `credentials`.
    pub fn new(server: &Server, cluster: &Cluster, credentials: Option<Arc<Credentials>>) -> Result<Self> {
        let impersonation = credentials.as_ref().map(|it| impersonation::headers(&it.user));
        let transport = Self {
            tls: TlsSettings::new(&if server.is_https { cluster.clone() } else { Cluster::default() })?,
            proxy: proxy_for(server, cluster)?,
            impersonation: impersonation.transpose()?.unwrap_or_default(),
            credentials: credentials.filter(|_| server.is_https),
            url_authorization: server.userinfo.as_ref().map(|it| basic(it.expose_secret())).transpose()?,
            pool: Mutex::default(),
        };
        // A plugin may wait for a sign-in, which must not count against a request's deadline.
        transport.credential()?;
        Ok(transport)
    }

    fn credential(&self) -> Result<Arc<Credential>, CredentialError> {
        self.credentials.as_ref().map_or(Ok(Arc::default()), |credentials| credentials.current())
    }

    async fn send(self: Arc<Self>, request: Request<Body>, retry: Retry) -> Result<Response<Incoming>, BoxError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let mut retries = if retry == Retry::Never { 0 } else { MAX_RETRIES };
        loop {
            let response = self.send_once(request.clone().map(full_body)).await?;
            let Some(delay) = retry_after(&response).filter(|_| retries > 0) else { return Ok(response) };
            retries -= 1;
            tokio::time::sleep(delay).await;
        }
    }

    /// `request` has an absolute URL, on this transport's server.
    pub async fn send_once(&self, mut request: Request<StreamingBody>) -> Result<Response<Incoming>, BoxError> {
        let credential = self.credential()?;
        request.headers_mut().extend(self.impersonation.clone());
        if let Some(value) = self.url_authorization.as_ref().or(credential.authorization.as_ref()) {
            request.headers_mut().insert(header::AUTHORIZATION, value.clone());
        }
        let pool = self.pool(&credential)?;
        let response = pool(request).await?;
        if let (StatusCode::UNAUTHORIZED, Some(credentials)) = (response.status(), &self.credentials) {
            credentials.on_rejected();
        }
        Ok(response)
    }

    /// A renewed certificate needs new connections.
    fn pool(&self, credential: &Credential) -> Result<Pool, TlsError> {
        let chain = credential.certificate.as_ref().map(|identity| identity.cert.clone());
        let mut current = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, pool)) = current.as_ref().filter(|(presented, _)| *presented == chain) {
            return Ok(pool.clone());
        }
        let pool = self.new_pool(&self.tls.client_config(credential.certificate.as_ref())?);
        Ok(current.insert((chain, pool)).1.clone())
    }

    fn new_pool(&self, tls: &Arc<ClientConfig>) -> Pool {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(REQUEST_TIMEOUT));
        match &self.proxy {
            None => pool_over(self.with_tls(tcp, tls)),
            Some(proxy) if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                pool_over(self.with_tls(socks, tls))
            }
            Some(proxy) => {
                // As in Go, the server's TLS settings apply to an https:// proxy too.
                let mut tunnel = Tunnel::new(proxy.uri().clone(), self.with_tls(tcp, tls));
                if let Some(authorization) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                pool_over(self.with_tls(tunnel, tls))
            }
        }
    }

    fn with_tls<C>(&self, connector: C, tls: &Arc<ClientConfig>) -> HttpsConnector<C> {
        let name: Arc<dyn ResolveServerName + Send + Sync> = match &self.tls.server_name {
            Some(name) => Arc::new(FixedServerNameResolver::new(name.clone())),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        HttpsConnector::new(connector, tls.clone(), false, name)
    }
}

fn pool_over(connector: impl Connect + Clone + Send + Sync + 'static) -> Pool {
    let client = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    Arc::new(move |request| client.request(request))
}

fn retry_after(response: &Response<Incoming>) -> Option<Duration> {
    let is_transient = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
    let seconds = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    is_transient.then(|| Duration::from_secs(seconds))
}
