//! The `konnectivity` transport: one connection to the proxy server for each dial, as its stock
//! client makes. Envoy pools what runs inside, so dials are rare.

use std::{
    io,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode, Uri, uri::PathAndQuery};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use spokegate_api::Address;
use spokegate_supervisor::spawn_isolated;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{body::Body, client::Grpc, codegen::Service};
use tonic_prost::ProstCodec;

use super::packet::{DialRequest, METHOD, Packet, PacketPipe, Payload, QUEUE_CAPACITY, Side};
use crate::{
    http_connect::{HttpConnectError, error_chain, http_connect},
    net, protocol,
    route::{KonnectivityMode, KonnectivityProxy},
    stream::{ByteStream, Io},
};

/// Each message is appended to the name of the proxy server.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("{0:?} is no server name")]
    ServerName(String),
    #[error(transparent)]
    Tcp(io::Error),
    #[error("{0}; check the transport's mode, server name and certificates")]
    Tls(io::Error),
    #[error("{0}: it has no agent for {1}")]
    NoAgent(HttpConnectError, Address),
    #[error("{0}, for {1}")]
    HttpConnect(HttpConnectError, Address),
    #[error("{}", error_chain(.0))]
    Http2(#[from] hyper::Error),
    #[error(transparent)]
    Origin(#[from] http::uri::InvalidUri),
    #[error("{}: {}", .0.code(), .0.message())]
    Grpc(#[from] tonic::Status),
    #[error("it cannot dial {0}: {1}")]
    DialFailed(Address, String),
    #[error("it gave up dialling {0}")]
    DialClosed(Address),
}

impl ClientError {
    /// For callers, so it names no host.
    pub(crate) fn cause(&self) -> &'static str {
        match self {
            Self::Tcp(_) => "the hub cannot connect to its konnectivity server",
            Self::ServerName(_) | Self::Tls(_) => "the TLS handshake with its konnectivity server failed",
            Self::NoAgent(..) => "its konnectivity server has no agent for it",
            Self::DialFailed(..) | Self::DialClosed(_) => "its konnectivity server cannot dial it",
            Self::HttpConnect(..) | Self::Http2(_) | Self::Origin(_) | Self::Grpc(_) => {
                "its konnectivity server refused the dial"
            }
        }
    }
}

pub(crate) async fn dial(proxy: &KonnectivityProxy, destination: &Address) -> Result<ByteStream, ClientError> {
    let name = proxy.server_name.as_deref().unwrap_or(proxy.address.host());
    let name = ServerName::try_from(name.to_owned()).map_err(|_| ClientError::ServerName(name.into()))?;
    let alpn: &[u8] = if proxy.mode == KonnectivityMode::Grpc { b"h2" } else { b"http/1.1" };
    let tcp = net::connect(&proxy.address).await.map_err(ClientError::Tcp)?;
    let tls = protocol::connector(&proxy.tls, &[alpn]).connect(name, tcp).await.map_err(ClientError::Tls)?;
    match proxy.mode {
        KonnectivityMode::Grpc => dial_grpc(tls, &proxy.address, destination).await,
        KonnectivityMode::HttpConnect => match http_connect(tls, destination, None).await {
            Ok(io) => Ok(ByteStream::over(io)),
            Err(e @ HttpConnectError::Status(StatusCode::INTERNAL_SERVER_ERROR)) => {
                Err(ClientError::NoAgent(e, destination.clone()))
            }
            Err(e) => Err(ClientError::HttpConnect(e, destination.clone())),
        },
    }
}

async fn dial_grpc(io: impl Io + 'static, server: &Address, destination: &Address) -> Result<ByteStream, ClientError> {
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
    // It ends with its one stream.
    spawn_isolated(connection);
    let origin: Uri = format!("https://{server}").parse()?;
    let (outgoing, queued) = mpsc::channel(QUEUE_CAPACITY);
    // Queued first, because the server sends no headers before its first response.
    let random = rand::random_range(1..i64::MAX);
    let request = DialRequest { protocol: "tcp".into(), address: destination.to_string(), random };
    // Cannot fail: the channel is open and empty.
    let _ = outgoing.try_send(Payload::DialRequest(request).into());
    let (request, path) = (tonic::Request::new(ReceiverStream::new(queued)), PathAndQuery::from_static(METHOD));
    let codec = ProstCodec::<Packet, Packet>::default();
    let mut incoming =
        Grpc::with_origin(Connection(sender), origin).streaming(request, path, codec).await?.into_inner();
    loop {
        match incoming.message().await?.map(|packet| packet.payload) {
            Some(Some(Payload::DialResponse(response))) if response.error.is_empty() => {
                return Ok(ByteStream::new(PacketPipe::new(Side::Client, response.connect_id, incoming, outgoing)));
            }
            Some(Some(Payload::DialResponse(response))) => {
                return Err(ClientError::DialFailed(destination.clone(), response.error));
            }
            Some(Some(Payload::CloseDial(_))) | None => return Err(ClientError::DialClosed(destination.clone())),
            Some(_) => {}
        }
    }
}

/// Adapts one HTTP/2 connection to the `Service` that tonic needs.
struct Connection(http2::SendRequest<Body>);

impl Service<Request<Body>> for Connection {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.send_request(request).boxed()
    }
}
