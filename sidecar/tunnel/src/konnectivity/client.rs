//! The `konnectivity` transport: one connection to the proxy server for each dial, as its stock
//! client makes. Envoy pools what runs inside, so dials are rare.

use std::task::{Context, Poll};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode, Uri, uri::PathAndQuery};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use spokegate_api::address::Address;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{body::Body, client::Grpc, codegen::Service};
use tonic_prost::ProstCodec;

use super::packet::{DialRequest, METHOD, Packet, PacketPipe, Payload, QUEUE_CAPACITY, Side};
use crate::{
    http_connect::{HttpConnectError, error_chain, http_connect},
    protocol,
    route::{KonnectivityMode, KonnectivityProxy},
    stream::{ByteStream, Io},
    net,
};

/// The error continues a sentence about the proxy server.
pub(crate) async fn dial(proxy: &KonnectivityProxy, destination: &Address) -> Result<ByteStream, String> {
    let name = proxy.server_name.as_deref().unwrap_or(proxy.address.host());
    let name = ServerName::try_from(name.to_owned()).map_err(|_| format!("{name:?} is no server name"))?;
    let alpn: &[u8] = if proxy.mode == KonnectivityMode::Grpc { b"h2" } else { b"http/1.1" };
    let tcp = net::connect(&proxy.address).await.map_err(|e| e.to_string())?;
    let tls = protocol::connector(&proxy.tls, &[alpn]).connect(name, tcp).await;
    let tls = tls.map_err(|e| format!("{e}; check the transport's mode, server name and certificates"))?;
    match proxy.mode {
        KonnectivityMode::Grpc => dial_grpc(tls, &proxy.address, destination).await,
        KonnectivityMode::HttpConnect => match http_connect(tls, destination, None).await {
            Ok(io) => Ok(ByteStream::over(io)),
            Err(e @ HttpConnectError::Status(StatusCode::INTERNAL_SERVER_ERROR)) => {
                Err(format!("{e}: it has no agent for {destination}"))
            }
            Err(e) => Err(format!("{e}, for {destination}")),
        },
    }
}

async fn dial_grpc(io: impl Io + 'static, server: &Address, destination: &Address) -> Result<ByteStream, String> {
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await.map_err(|e| error_chain(&e))?;
    // It ends with its one stream.
    tokio::spawn(connection);
    let origin: Uri = format!("https://{server}").parse().map_err(|e| error_chain(&e))?;
    let (outgoing, queued) = mpsc::channel(QUEUE_CAPACITY);
    // Queued first, because the server sends no headers before its first response.
    let random = rand::random_range(1..i64::MAX);
    let request = DialRequest { protocol: "tcp".into(), address: destination.to_string(), random };
    outgoing.try_send(Packet::from(Payload::DialRequest(request))).map_err(|e| e.to_string())?;
    let failed = |status: tonic::Status| format!("{}: {}", status.code(), status.message());
    let mut incoming = Grpc::with_origin(Connection(sender), origin)
        .streaming(
            tonic::Request::new(ReceiverStream::new(queued)),
            PathAndQuery::from_static(METHOD),
            ProstCodec::<Packet, Packet>::default(),
        )
        .await
        .map_err(failed)?
        .into_inner();
    loop {
        match incoming.message().await.map_err(failed)?.map(|packet| packet.payload) {
            Some(Some(Payload::DialResponse(response))) if response.error.is_empty() => {
                return Ok(ByteStream::new(PacketPipe::new(Side::Client, response.connect_id, incoming, outgoing)));
            }
            Some(Some(Payload::DialResponse(response))) => {
                return Err(format!("it cannot dial {destination}: {}", response.error));
            }
            Some(Some(Payload::CloseDial(_))) | None => return Err(format!("it gave up dialling {destination}")),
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
