//! One tunnel, from the agent's side: it dials, and then serves what the hub asks for.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::TryFutureExt;
use h2::{RecvStream, server::SendResponse};
use http::{Request, Response};
use rustls::ClientConfig;
use spokegate_api::Address;
use spokegate_pki::mtls::BoxError;
use spokegate_supervisor::{GaugeGuard, changed, first_success};
use tokio::{
    net::UnixStream,
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::shared::Shared;
use crate::{
    link::{self, Link, SLOW_ROUND_TRIP, SizedForLink},
    listener::HANDSHAKE_TIMEOUT,
    net::{self, IdleTimeout},
    protocol::{self, ConnectError, HELLO_ALPN, Session, Signal, TUNNEL_ALPN},
    route::DialTarget,
    stream::{ByteStream, Io, relay},
};

/// Shorter than the hub's timeout, so that the hub receives the reason.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// Endpoints within a cluster answer in far less, if they answer at all.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// How long a retired tunnel still accepts streams, which the hub may have opened before it received `Replaced`.
/// Bounded, because the tunnel may have been retired when its hub lost trust.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

type TlsStream = tokio_rustls::client::TlsStream<IdleTimeout<Box<dyn Io>>>;

struct Connection {
    http2: h2::server::Connection<SizedForLink<TlsStream>, Bytes>,
    traffic: Arc<net::Traffic>,
    link: Link,
    /// As long as the TLS handshake took.
    round_trip: Duration,
}

#[derive(Clone, Default)]
pub(super) struct Tunnel {
    stale: CancellationToken,
    retired: CancellationToken,
    retired_at: Arc<OnceLock<Instant>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error("cannot reach the hub at {0}: {1}")]
    Unreachable(Address, String),
    #[error("the hub at {0} refused this agent: {1}")]
    Refused(Address, String),
}

/// Why a CONNECT from the hub failed. The message is sent to the hub.
#[derive(Debug, thiserror::Error)]
enum LocalDialError {
    #[error("this agent does not know that kind of request; upgrade it")]
    UnknownTarget,
    #[error("it did not answer")]
    Timeout,
    #[error("its Envoy is not listening: {0}")]
    Envoy(io::Error),
    #[error("its control server is not listening: {0}")]
    Control(io::Error),
    #[error("{0}")]
    Denied(BoxError),
    #[error("{0}: {1}")]
    Raw(Address, io::Error),
    #[error("{0} has no endpoint")]
    NoEndpoint(Address),
}

impl Tunnel {
    /// Returns once the hub has admitted the tunnel.
    pub async fn open(shared: &Arc<Shared>, tls: &Arc<ClientConfig>, hub: &Address) -> Result<Self, OpenError> {
        let revoked = revoked(shared, tls.clone());
        let result = timeout(HANDSHAKE_TIMEOUT, handshake(shared, tls, hub)).await.unwrap_or_else(|_| {
            let reason = format!("no answer in {} s; check firewalls", HANDSHAKE_TIMEOUT.as_secs());
            Err(OpenError::Unreachable(hub.clone(), reason))
        });
        let label = match &result {
            Ok(_) => "admitted",
            Err(OpenError::Refused(..)) => "refused",
            Err(OpenError::Unreachable(..)) => "failed",
        };
        shared.attempts.get_or_create(&[("outcome", label)]).inc();
        let (connection, session) = result?;
        tracing::info!(%hub, "a tunnel is up");
        shared.update(|health| health.tunnels += 1);
        let tunnel = Self::default();
        let drain_token = shared.unacked_drains.token();
        shared.tasks.spawn_isolated(tunnel.clone().run(
            shared.clone(),
            connection,
            session,
            hub.clone(),
            drain_token,
            revoked,
        ));
        Ok(tunnel)
    }

    /// Returns when the tunnel is lost, or the hub wants another in its place.
    pub async fn needs_replacing(&self) {
        self.stale.cancelled().await;
    }

    /// The hub closes the tunnel when its streams are done.
    pub fn retire(&self) {
        self.retired_at.get_or_init(Instant::now);
        self.retired.cancel();
    }

    async fn run(
        self,
        shared: Arc<Shared>,
        mut connection: Box<Connection>,
        session: Session,
        hub: Address,
        unacked_drains: TaskTrackerToken,
        revoked: impl Future<Output = ()>,
    ) {
        let _open = GaugeGuard::new(&shared.tunnels);
        let (pings, link) = (connection.http2.ping_pong().map(Mutex::new), connection.link.clone());
        let (keep_alive, shared_ref) = (net::keep_alive(pings.as_ref(), connection.traffic.clone()), &shared);
        let may_be_slow = connection.round_trip >= SLOW_ROUND_TRIP;
        let measure = async {
            if let Some(pings) = pings.as_ref().filter(|_| may_be_slow) {
                link::measure(pings, |is_slow| link.set_slow(is_slow)).await;
            }
            std::future::pending().await
        };
        let is_closed = || self.retired_at.get().is_some_and(|at| at.elapsed() > GRACE_PERIOD);
        // It owns the connection, whose end then ends the session too.
        let drive = async {
            let accept = async move {
                loop {
                    match connection.http2.accept().await {
                        Some(Ok((_, mut respond))) if is_closed() => respond.send_reset(h2::Reason::REFUSED_STREAM),
                        Some(Ok((request, respond))) => {
                            let link = connection.link.clone();
                            shared_ref.tasks.spawn_isolated(serve(shared_ref.clone(), link, request, respond))
                        }
                        Some(Err(error)) => return error.to_string(),
                        None => return "the hub closed it".into(),
                    }
                }
            };
            tokio::select! {
                reason = accept => if !self.retired.is_cancelled() {
                    shared.record_error(format!("lost a tunnel to the hub at {hub}: {reason}"));
                },
                () = keep_alive => {}
                () = measure => {}
                () = revoked => tracing::info!(%hub, "closed a tunnel that was opened under a revoked CA or enrolment"),
            }
        };
        let signals = async {
            self.run_session(&shared, session, unacked_drains).await;
            self.stale.cancel();
            shared.update(|health| health.tunnels -= 1);
        };
        tokio::join!(drive, signals);
    }

    async fn run_session(&self, shared: &Shared, mut session: Session, unacked_drains: TaskTrackerToken) {
        let mut unacked_drains = Some(unacked_drains);
        let (mut draining_sent, mut replaced_sent) = (false, false);
        let (mut serving, mut unsent) = (shared.serving.subscribe(), [Signal::Unready, Signal::Serving].as_slice());
        loop {
            tokio::select! {
                Ok(()) = serving.wait_for(|now| *now == (unsent[0] == Signal::Serving)).map_ok(drop), if !unsent.is_empty() => {
                    session.send(unsent[0]);
                    unsent = &unsent[1..];
                }
                signal = session.recv() => match signal {
                    Some(Signal::Reconnect) => self.stale.cancel(),
                    Some(Signal::DrainAck) => drop(unacked_drains.take()),
                    Some(_) => {}
                    None => return,
                },
                () = shared.draining.cancelled(), if !draining_sent => {
                    session.send(Signal::Draining);
                    draining_sent = true;
                }
                () = self.retired.cancelled(), if !replaced_sent => {
                    session.send(Signal::Replaced);
                    replaced_sent = true;
                }
            }
        }
    }
}

/// Completes when a tunnel opened from now on with `tls` must be closed.
fn revoked(shared: &Shared, tls: Arc<ClientConfig>) -> impl Future<Output = ()> + use<> {
    let (mut requests, current) = (shared.close_outdated.subscribe(), shared.config.tls.clone());
    async move {
        loop {
            changed(&mut requests).await;
            if current.borrow().as_ref().is_none_or(|current| !Arc::ptr_eq(current, &tls)) {
                break;
            }
        }
        // Its replacement comes up meanwhile, and the response to the hub's update can still be sent.
        sleep(GRACE_PERIOD).await;
    }
}

async fn handshake(
    shared: &Shared,
    tls: &ClientConfig,
    hub: &Address,
) -> Result<(Box<Connection>, Session), OpenError> {
    let link = Link::default();
    let io = shared.config.proxy.connect(hub, &link).await;
    let io = io.map_err(|e| OpenError::Unreachable(hub.clone(), e.to_string()))?;
    let name = hub.server_name().map_err(|e| OpenError::Unreachable(hub.clone(), e.to_string()))?;
    let io = IdleTimeout::new(io, Bytes::new());
    let (start, traffic) = (Instant::now(), io.traffic.clone());
    let tls = protocol::connector(tls, TUNNEL_ALPN).connect(name, io).await;
    let (mut tls, round_trip) = (tls.map_err(|e| handshake_error(hub, &e))?, start.elapsed());
    if tls.get_ref().1.alpn_protocol() == Some(HELLO_ALPN) {
        let hello = shared.config.hello.borrow().clone();
        hello.write(&mut tls).await.map_err(|e| handshake_error(hub, &e))?;
    }
    let broken = |e: h2::Error| handshake_error(hub, &e.into_io().unwrap_or_else(closed));
    let tls = link.sizing(tls);
    let http2 = net::http2_server(round_trip).handshake(tls).await.map_err(broken)?;
    let mut connection = Box::new(Connection { http2, traffic, link, round_trip });
    let (request, mut respond) =
        connection.http2.accept().await.ok_or_else(|| handshake_error(hub, &closed()))?.map_err(broken)?;
    if let Some(reason) = protocol::reason(request.headers()) {
        return Err(OpenError::Refused(hub.clone(), reason));
    }
    let send = respond.send_response(Response::new(()), false).map_err(broken)?;
    Ok((connection, Session::new(send, request.into_body())))
}

fn closed() -> io::Error {
    io::Error::other("it closed the connection")
}

fn handshake_error(hub: &Address, error: &io::Error) -> OpenError {
    // h2 keeps only the text and the kind of a TLS error.
    let text = error.to_string();
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::General(_) | rustls::Error::Other(_)) => {
            "this agent does not trust that server: the join bundle is for another hub, \
             or something on the way intercepts TLS"
        }
        _ if text.contains("NoApplicationProtocol") => "that is not the hub's tunnel port",
        _ if text.contains("alert") => {
            return OpenError::Refused(hub.clone(), format!("{text}; it may need a new join bundle"));
        }
        _ => "check that this is the hub's tunnel port, that TLS is passed through, and the PROXY protocol setting",
    };
    OpenError::Unreachable(hub.clone(), format!("{text}; {hint}"))
}

async fn serve(shared: Arc<Shared>, link: Link, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let target = protocol::parse_target(&request);
    let _stream_token = target.as_ref().filter(|target| !target.is_control()).map(|_| shared.streams.token());
    let dialled = match target {
        Some(target) => timeout(DIAL_TIMEOUT, dial(&shared, target)).await.unwrap_or(Err(LocalDialError::Timeout)),
        None => Err(LocalDialError::UnknownTarget),
    };
    let dialled = dialled.map_err(|e| ConnectError::Rejected(e.to_string()));
    if let Some((hub, local)) = protocol::respond_to_connect(request, respond, Some(link), dialled) {
        relay(hub, local, &shared.relay).await;
    }
}

async fn dial(shared: &Shared, target: DialTarget) -> Result<ByteStream, LocalDialError> {
    match target {
        DialTarget::Data => {
            let envoy = net::connect(&loopback_if_unspecified(shared.config.data).into()).await;
            envoy.map(ByteStream::over).map_err(LocalDialError::Envoy)
        }
        DialTarget::Control | DialTarget::Join => {
            let control = UnixStream::connect(&shared.config.control).await;
            control.map(ByteStream::over).map_err(LocalDialError::Control)
        }
        DialTarget::Raw(requested) => {
            let allowed = (shared.config.raw)(requested.clone()).await.map_err(LocalDialError::Denied)?;
            let tcp = first_success(allowed.iter().map(net::connect).collect(), ATTEMPT_DELAY).await;
            tcp.map(ByteStream::over).map_err(|errors| match errors.into_iter().next() {
                Some(error) => LocalDialError::Raw(requested, error),
                None => LocalDialError::NoEndpoint(requested),
            })
        }
    }
}

fn loopback_if_unspecified(mut listener: SocketAddr) -> SocketAddr {
    if listener.ip().is_unspecified() {
        listener.set_ip(if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    listener
}
