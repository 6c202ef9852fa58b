//! An upstream that records every request head: a mock Service, or a reverse proxy for an API server.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn, upgrade};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

use crate::{
    ApiServer, Body, ByteStream, Client, Credential, Task,
    client::{MAX_HEADER_BYTES, MAX_HEADERS},
    full,
};

type Responder = Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: String,
    /// Path and query, as sent.
    pub target: String,
    pub version: Version,
    /// With `host` on HTTP/2 too.
    pub headers: HeaderMap,
    /// Equal for requests that came on one connection.
    pub connection: usize,
}

impl RecordedRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect()
    }

    pub fn contains(&self, text: &str) -> bool {
        let in_value = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).contains(text);
        self.target.contains(text)
            || self.headers.iter().any(|(name, value)| name.as_str().contains(text) || in_value(value))
    }
}

/// Speaks HTTP/1.1 and HTTP/2, and stops when dropped.
pub struct Recorder {
    pub address: SocketAddr,
    state: Arc<State>,
    _server: Task,
}

#[derive(Default)]
struct State {
    upstream: Option<Client>,
    seen: Mutex<Vec<RecordedRequest>>,
    responders: Mutex<Vec<(String, Responder)>>,
    connections: AtomicUsize,
}

impl Recorder {
    /// Responds with JSON that describes the request, and echoes what is sent after an upgrade.
    pub fn http() -> Result<Self> {
        Self::start(None, None)
    }

    pub fn https(credential: &Credential) -> Result<Self> {
        Self::start(Some(credential), None)
    }

    /// Proxies everything to `api`, and serves a certificate from its CA.
    pub fn in_front_of(api: &ApiServer) -> Result<Self> {
        Self::start(Some(&api.serving), Some(api.client()))
    }

    fn start(credential: Option<&Credential>, upstream: Option<Client>) -> Result<Self> {
        let tls = credential.map(acceptor).transpose()?;
        let state = Arc::new(State { upstream, ..State::default() });
        let shared = state.clone();
        let (server, address) = Task::listen((Ipv4Addr::LOCALHOST, 0).into(), move |stream| {
            let (tls, state) = (tls.clone(), shared.clone());
            async move {
                match tls {
                    Some(tls) => state.serve(Box::new(tls.accept(stream).await?)).await,
                    None => state.serve(Box::new(stream)).await,
                }
            }
        })?;
        Ok(Self { address, state, _server: server })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.state.seen.lock().unwrap().clone()
    }

    /// The latest request whose target contains `text`.
    pub fn last(&self, text: &str) -> Option<RecordedRequest> {
        self.state.seen.lock().unwrap().iter().rfind(|seen| seen.target.contains(text)).cloned()
    }

    /// Whether `text` was in the target or in any header of any request.
    pub fn saw(&self, text: &str) -> bool {
        self.state.seen.lock().unwrap().iter().any(|seen| seen.contains(text))
    }

    /// Overrides the response for paths that begin with `prefix`. The latest match wins. A response with an
    /// `h2::Reason` among its extensions resets the stream instead.
    pub fn respond<F>(&self, prefix: &str, responder: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let responder: Responder = Arc::new(move |request| responder(request).boxed());
        self.state.responders.lock().unwrap().push((prefix.into(), responder));
    }

    /// Serves paths that begin with `prefix` as the mock Service does, in front of an API server too.
    pub fn echo(&self, prefix: &str) {
        self.respond(prefix, |request| async { echo(request).await.unwrap_or_else(bad_gateway) });
    }
}

fn acceptor(credential: &Credential) -> Result<TlsAcceptor> {
    let (chain, key) = credential.der()?;
    let builder = ServerConfig::builder_with_provider(Arc::new(default_provider()));
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl State {
    async fn serve(self: Arc<Self>, stream: Box<dyn ByteStream>) -> Result<()> {
        let connection = self.connections.fetch_add(1, Ordering::Relaxed);
        let service = service_fn(move |request| self.clone().handle(request, connection));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_headers(MAX_HEADERS).max_buf_size(MAX_HEADER_BYTES as usize);
        server.http2().max_header_list_size(MAX_HEADER_BYTES);
        server.serve_connection_with_upgrades(TokioIo::new(stream), service).await.map_err(anyhow::Error::from_boxed)
    }

    async fn handle(self: Arc<Self>, mut request: Request<Incoming>, connection: usize) -> Result<Response<Body>> {
        if let Some(authority) = request.uri().authority().cloned() {
            request.headers_mut().entry(header::HOST).or_insert(authority.as_str().try_into()?);
        }
        // An agent probes its API server every few seconds, which no test of a caller's request should see.
        if let Some(upstream) = &self.upstream
            && request.headers().get(header::USER_AGENT).is_some_and(|agent| agent == "spokegate-probe")
        {
            return Ok(proxy(request, upstream).await.unwrap_or_else(bad_gateway));
        }
        let (method, target) = (request.method().to_string(), target(&request));
        let responders = self.responders.lock().unwrap().clone();
        let responder = responders.into_iter().rfind(|(prefix, _)| target.starts_with(prefix));
        let seen = RecordedRequest {
            method,
            target,
            version: request.version(),
            headers: request.headers().clone(),
            connection,
        };
        self.seen.lock().unwrap().push(seen);
        let response = match (responder, &self.upstream) {
            (Some((_, respond)), _) => respond(request).await,
            (None, Some(upstream)) => proxy(request, upstream).await.unwrap_or_else(bad_gateway),
            (None, None) => echo(request).await.unwrap_or_else(bad_gateway),
        };
        match response.extensions().get::<h2::Reason>() {
            // hyper looks for the reason among the error's sources.
            Some(reason) => {
                Err(anyhow::Error::new(h2::Error::from(*reason)).context("the responder resets the stream"))
            }
            None => Ok(response),
        }
    }
}

fn target<B>(request: &Request<B>) -> String {
    request.uri().path_and_query().map_or_else(|| request.uri().to_string(), ToString::to_string)
}

fn bad_gateway(error: anyhow::Error) -> Response<Body> {
    let mut response = Response::new(full(format!("the recorder failed: {error:#}")));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
}

async fn proxy(mut request: Request<Incoming>, upstream: &Client) -> Result<Response<Body>> {
    let client = upgrade::on(&mut request);
    *request.uri_mut() = target(&request).parse()?;
    *request.version_mut() = Version::HTTP_11;
    let mut response = upstream.connect().await?.send(request.map(BodyExt::boxed_unsync)).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(&mut response);
        tokio::spawn(async {
            let (mut client, mut server) = (TokioIo::new(client.await?), TokioIo::new(server.await?));
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
        });
    }
    Ok(response.map(BodyExt::boxed_unsync))
}

async fn echo(mut request: Request<Incoming>) -> Result<Response<Body>> {
    if let Some(protocol) = request.headers().get(header::UPGRADE).cloned() {
        let upgraded = upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgraded.await?));
            tokio::io::copy(&mut reader, &mut writer).await?;
            anyhow::Ok(writer.shutdown().await?)
        });
        let head = Response::builder().status(101).header(header::CONNECTION, "Upgrade");
        return Ok(head.header(header::UPGRADE, protocol).body(full(""))?);
    }
    let (mut length, mut digest) = (0, Sha256::new());
    while let Some(frame) = request.body_mut().frame().await {
        let data = frame?.into_data().unwrap_or_default();
        length += data.len();
        digest.update(data);
    }
    let description = json!({
        "method": request.method().as_str(),
        "target": target(&request),
        "bodyLength": length,
        "bodySha256": hex::encode(digest.finalize()),
    });
    // hyper's HTTP/2 server would send a body for HEAD too.
    let body = if request.method() == Method::HEAD { String::new() } else { description.to_string() };
    Ok(Response::builder().header(header::CONTENT_TYPE, "application/json").body(full(body))?)
}
