//! A client's address and credentials, and its connections.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

use super::{Body, HttpResponse, Streaming, full};
use crate::{Credential, with_timeout};

/// Above anything that the gateway lets through, so that a limit seen in a test is the product's.
pub(crate) const MAX_HEADERS: usize = 10_000;
pub(crate) const MAX_HEADER_BYTES: u32 = 4 << 20;

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> ByteStream for T {}

#[derive(Clone)]
enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Each call takes a new connection, unless it is sent on one.
#[derive(Clone)]
pub struct Client {
    target: Address,
    pub(super) ca_pem: Option<String>,
    server_name: Option<String>,
    certificate: Option<Credential>,
    pub(super) token: Option<String>,
    pub(super) http2: bool,
}

impl Client {
    pub fn tls(address: SocketAddr, ca_pem: impl Into<String>) -> Self {
        Self { ca_pem: Some(ca_pem.into()), ..Self::plain(address) }
    }

    pub fn plain(address: SocketAddr) -> Self {
        Self::to(Address::Tcp(address))
    }

    pub fn unix(socket: impl Into<PathBuf>) -> Self {
        Self::to(Address::Unix(socket.into()))
    }

    fn to(target: Address) -> Self {
        Self { target, ca_pem: None, server_name: None, certificate: None, token: None, http2: false }
    }

    pub fn token(&self, token: impl AsRef<str>) -> Self {
        Self { token: Some(token.as_ref().into()), ..self.clone() }
    }

    pub fn certificate(&self, credential: &Credential) -> Self {
        Self { certificate: Some(credential.clone()), ..self.clone() }
    }

    pub fn http2(&self) -> Self {
        Self { http2: true, ..self.clone() }
    }

    /// The name for SNI, for checking the certificate, and for `Host`.
    pub fn server_name(&self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self.clone() }
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self { target: Address::Tcp(address), ..self.clone() }
    }

    pub(super) fn host(&self) -> String {
        match (&self.server_name, &self.target) {
            (Some(name), _) => name.clone(),
            (None, Address::Tcp(address)) => address.ip().to_string(),
            (None, Address::Unix(_)) => "localhost".into(),
        }
    }

    pub(super) fn authority(&self) -> String {
        match &self.target {
            Address::Tcp(address) => format!("{}:{}", self.host(), address.port()),
            Address::Unix(_) => self.host(),
        }
    }

    /// A connection with only the TLS handshake done.
    pub async fn dial(&self) -> Result<Box<dyn ByteStream>> {
        let stream: Box<dyn ByteStream> = match &self.target {
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await.with_context(|| format!("cannot reach {address}"))?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
        };
        let Some(ca_pem) = &self.ca_pem else { return Ok(stream) };
        let connector = TlsConnector::from(Arc::new(self.tls_config(ca_pem)?));
        let handshake = connector.connect(ServerName::try_from(self.host())?, stream);
        Ok(Box::new(with_timeout("a TLS handshake", handshake).await??))
    }

    fn tls_config(&self, ca_pem: &str) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(ca_pem.as_bytes()) {
            roots.add(root?)?;
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let mut config = match self.certificate.as_ref().map(Credential::der).transpose()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![if self.http2 { "h2" } else { "http/1.1" }.into()];
        Ok(config)
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.dial().await?, self.http2).await
    }

    /// Sends a request's head, and returns the status code of the first response, which may be a 1xx.
    pub async fn first_status(&self, head: impl AsRef<[u8]>) -> Result<u16> {
        let (mut stream, mut start) = (self.dial().await?, [0; "HTTP/1.1 200".len()]);
        stream.write_all(head.as_ref()).await?;
        stream.flush().await?;
        with_timeout("a status line", stream.read_exact(&mut start)).await??;
        Ok(String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).parse()?)
    }

    /// Sends bytes that no HTTP library would, and reads one HTTP/1.1 response.
    pub async fn raw(&self, request: impl AsRef<[u8]>) -> Result<HttpResponse> {
        let (mut from_server, mut to_server) = tokio::io::split(self.dial().await?);
        let request = request.as_ref().to_vec();
        // The server may respond and close before it has read everything.
        tokio::spawn(async move { to_server.write_all(&request).await.and(to_server.flush().await) });
        // hyper parses the response, as the reply to a dummy request that is discarded.
        let (local, mut remote) = tokio::io::duplex(1 << 16);
        let _relay = tokio::spawn(async move {
            remote.read_u8().await?;
            tokio::io::copy(&mut from_server, &mut remote).await
        });
        let mut parser = Connection::open(Box::new(local), false).await?;
        Streaming::from(parser.send(Request::new(full(""))).await?).collect().await
    }
}

/// One connection, for calls that must share it.
pub struct Connection(Sender);

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Connection {
    async fn open(stream: Box<dyn ByteStream>, http2: bool) -> Result<Self> {
        let stream = TokioIo::new(stream);
        if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, driver) = builder.max_header_list_size(MAX_HEADER_BYTES).handshake(stream).await?;
            tokio::spawn(driver);
            Ok(Self(Sender::Http2(sender)))
        } else {
            let (sender, driver) = http1::Builder::new().max_headers(MAX_HEADERS).handshake(stream).await?;
            tokio::spawn(driver.with_upgrades());
            Ok(Self(Sender::Http1(sender)))
        }
    }

    /// Another handle on an HTTP/2 connection, for concurrent calls.
    pub fn share(&self) -> Option<Self> {
        match &self.0 {
            Sender::Http1(_) => None,
            Sender::Http2(sender) => Some(Self(Sender::Http2(sender.clone()))),
        }
    }

    pub fn is_closed(&self) -> bool {
        match &self.0 {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Incoming>> {
        let what = format!("a response to {} {:.200}", request.method(), request.uri().path());
        let exchange = async {
            match &mut self.0 {
                Sender::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(request).await
                }
                Sender::Http2(sender) => {
                    sender.ready().await?;
                    sender.send_request(request).await
                }
            }
        };
        with_timeout(&what, exchange).await?.with_context(|| format!("never got {what}"))
    }
}
