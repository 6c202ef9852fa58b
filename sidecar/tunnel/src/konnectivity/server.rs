//! The hub's konnectivity server: raw TCP to the target of an agent identifier.

use std::{
    convert::Infallible,
    future::ready,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ServerConfig, pki_types::CertificateDer};
use spokegate_api::Address;
use spokegate_supervisor::{changed, wait_for_some};
use spokegate_types::names::ClusterName;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Status, Streaming,
    server::{Grpc, StreamingService},
};
use tonic_prost::ProstCodec;

use super::packet::{DialResponse, METHOD, Packet, PacketPipe, Payload, QUEUE_CAPACITY, Side};
use crate::{
    hub::{dial::DialScope, dial_error::DialError, shared::Shared},
    listener::{Accepted, HANDSHAKE_TIMEOUT, Listener},
    protocol,
    route::DialTarget,
    stream::{ByteStream, relay},
};

/// Each gRPC stream carries one connection, so the id need not be unique.
const CONNECT_ID: i64 = 1;
/// Further ones wait in the kernel's accept queue. An HTTP CONNECT counts towards its cluster's limit once it is dialled.
const MAX_CONNECTIONS: usize = 16_384;
/// Of one gRPC connection.
const MAX_GRPC_STREAMS: u32 = 200;
/// How long a connection still accepts dials after the certificates change, since some may be in flight.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Resolves an address to the cluster whose identifiers match it, and the target there.
pub type IdentifierLookup = Arc<dyn Fn(&Address) -> Option<(ClusterName, DialTarget)> + Send + Sync>;

/// Gives the refusal as soon as a Lock keeps the holder of this certificate from this cluster: at the first poll, if one
/// already does.
pub type LockWatch = Arc<dyn Fn(&CertificateDer<'_>, &ClusterName) -> Locked + Send + Sync>;
type Locked = BoxFuture<'static, String>;

pub struct KonnectivityConfig {
    pub listener: TcpListener,
    /// It must verify client certificates. While it is `None`, no handshake completes.
    pub tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    pub lookup: IdentifierLookup,
    pub locks: LockWatch,
}

#[derive(Clone)]
struct Server {
    hub: Arc<Shared>,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    lookup: IdentifierLookup,
    locks: LockWatch,
}

/// One connection's end of the server.
#[derive(Clone)]
struct Session {
    server: Server,
    certificate: Arc<CertificateDer<'static>>,
}

pub(crate) async fn serve(hub: Arc<Shared>, config: KonnectivityConfig) {
    let server = Server { hub, tls: config.tls, lookup: config.lookup, locks: config.locks };
    let listener = Listener::new(config.listener);
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = connections.clone().acquire_owned().await;
        let connection = server.clone().handle_connection(listener.accept().await);
        server.hub.tasks.spawn_isolated(async move {
            connection.await;
            drop(permit);
        });
    }
}

impl Server {
    async fn handle_connection(self, (tcp, from, permit): Accepted) {
        let mut tls = self.tls.clone();
        let handshake = async {
            let stream = protocol::acceptor(&*wait_for_some(&mut tls).await, &[b"h2", b"http/1.1"]).accept(tcp).await?;
            let leaf = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
            Ok((leaf.ok_or(io::Error::other("it presented no certificate"))?, stream))
        };
        let (session, stream) = match permit.run_handshake(handshake).await {
            Ok((leaf, stream)) => (Session { server: self, certificate: Arc::new(leaf) }, stream),
            Err(error) => return tracing::debug!(%from, %error, "a connection to the konnectivity port failed"),
        };
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            let outdated = AtomicBool::new(false);
            let service = service_fn(|request| session.clone().grpc(request, outdated.load(Ordering::Relaxed)));
            let mut connection = pin!(
                http2::Builder::new(TokioExecutor::new())
                    .max_concurrent_streams(MAX_GRPC_STREAMS)
                    .serve_connection(TokioIo::new(stream), service)
            );
            tokio::select! {
                _ = &mut connection => return,
                () = changed(&mut tls) => connection.as_mut().graceful_shutdown(),
            }
            // A client whose CA was removed must stop dialling, even if it ignores the GOAWAY.
            if timeout(GRACE_PERIOD, &mut connection).await.is_err() {
                outdated.store(true, Ordering::Relaxed);
                let _ = connection.await;
            }
            return;
        }
        let service = service_fn(|request| session.clone().connect(request));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
        let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }
}

impl Session {
    /// The status is the one that apiserver-network-proxy gives in HTTP CONNECT mode.
    async fn dial(&self, address: &str) -> Result<(ByteStream, Locked), (StatusCode, String)> {
        let address: Address = address.parse().map_err(|e| (StatusCode::BAD_REQUEST, format!("{e}")))?;
        // The stock client matches this exact message.
        let no_agent = || (StatusCode::INTERNAL_SERVER_ERROR, "No agent available".to_owned());
        let (cluster, target) = (self.server.lookup)(&address).filter(|(_, t)| !t.is_control()).ok_or_else(no_agent)?;
        let mut locked = (self.server.locks)(&self.certificate, &cluster);
        if let Some(refusal) = locked.as_mut().now_or_never() {
            return Err((StatusCode::FORBIDDEN, refusal));
        }
        let dialled = self.server.hub.dial(&cluster, &target, DialScope::NotKonnectivity).await;
        dialled.map(|stream| (stream, locked)).map_err(|error| match error {
            DialError::Unknown | DialError::Suspended | DialError::NotEnrolled | DialError::Offline => no_agent(),
            other => (StatusCode::BAD_GATEWAY, other.to_string()),
        })
    }

    async fn relay(&self, client: ByteStream, (cluster, locked): (ByteStream, Locked)) {
        tokio::select! {
            biased;
            refusal = locked => tracing::info!(refusal, "ended the connection of a konnectivity client"),
            () = relay(client, cluster, &self.server.hub.relay) => {}
        }
    }

    async fn connect(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let dialled = match request.method() {
            &Method::CONNECT => self.dial(&request.uri().to_string()).await,
            _ => Err((StatusCode::METHOD_NOT_ALLOWED, "this port takes only CONNECT and gRPC".into())),
        };
        let mut response = Response::default();
        match dialled {
            Ok(cluster) => self.server.hub.tasks.clone().spawn_isolated(async move {
                if let Ok(client) = hyper::upgrade::on(request).await {
                    self.relay(ByteStream::over(TokioIo::new(client)), cluster).await;
                }
            }),
            Err((status, text)) => {
                *response.status_mut() = status;
                *response.body_mut() = format!("{text}\n").into();
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
        }
        Ok(response)
    }

    async fn grpc(self, request: Request<Incoming>, outdated: bool) -> Result<Response<tonic::body::Body>, Infallible> {
        if outdated {
            return Ok(Status::unavailable("the certificates have changed; connect again").into_http());
        }
        if request.uri().path() != METHOD {
            return Ok(Status::unimplemented(format!("the only method here is {METHOD}")).into_http());
        }
        Ok(Grpc::new(ProstCodec::<Packet, Packet>::default()).streaming(self, request).await)
    }

    async fn proxy(self, mut incoming: Streaming<Packet>, outgoing: mpsc::Sender<Packet>) {
        let Ok(Ok(Some(Packet { payload: Some(Payload::DialRequest(request)), .. }))) =
            timeout(HANDSHAKE_TIMEOUT, incoming.message()).await
        else {
            return;
        };
        let dialled = match request.protocol.as_str() {
            "tcp" => self.dial(&request.address).await.map_err(|(_, text)| text),
            _ => Err("only the protocol tcp can be dialled".into()),
        };
        let (connect_id, error) =
            dialled.as_ref().map_or_else(|text| (0, text.clone()), |_| (CONNECT_ID, String::new()));
        let response = Payload::DialResponse(DialResponse { error, connect_id, random: request.random });
        if let (Ok(()), Ok(cluster)) = (outgoing.send(response.into()).await, dialled) {
            let client = ByteStream::new(PacketPipe::new(Side::Server, CONNECT_ID, incoming, outgoing));
            self.relay(client, cluster).await;
        }
    }
}

impl StreamingService<Packet> for Session {
    type Response = Packet;
    type ResponseStream = BoxStream<'static, Result<Packet, Status>>;
    type Future = std::future::Ready<Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<Packet>>) -> Self::Future {
        let (outgoing, queued) = mpsc::channel(QUEUE_CAPACITY);
        self.server.hub.tasks.spawn_isolated(self.clone().proxy(request.into_inner(), outgoing));
        ready(Ok(tonic::Response::new(ReceiverStream::new(queued).map(Ok).boxed())))
    }
}
