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
use spokegate_api::address::Address;
use spokegate_supervisor::{
    channel::changed,
    tasks::{GaugeGuard, first_success},
};
use tokio::{
    net::UnixStream,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::shared::Shared;
use crate::{
    listener::HANDSHAKE_TIMEOUT,
    protocol::{self, ConnectError, HELLO_ALPN, Session, Signal, TUNNEL_ALPN},
    route::DialTarget,
    stream::{ByteStream, Io, relay},
    net::{self, IdleTimeout},
};

/// Shorter than the hub's timeout, so that the hub receives the reason.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// Endpoints within a cluster answer in far less, if they answer at all.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// How long a retired tunnel still accepts streams, which the hub may have opened before it received `Replaced`.
/// Bounded, because the tunnel may have been retired when its hub lost trust.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

type Connection = h2::server::Connection<tokio_rustls::client::TlsStream<IdleTimeout<Box<dyn Io>>>, Bytes>;

#[derive(Clone, Default)]
pub(super) struct Tunnel {
    stale: CancellationToken,
    retired: CancellationToken,
    retired_at: Arc<OnceLock<Instant>>,
}

enum Failure {
    Unreachable(String),
    Refused(String),
}

impl Tunnel {
    /// Returns once the hub has admitted the tunnel. The error is for a person to read.
    pub async fn open(shared: &Arc<Shared>, tls: &Arc<ClientConfig>, hub: &Address) -> Result<Self, String> {
        let revoked = revoked(shared, tls.clone());
        let late = || Failure::Unreachable(format!("no answer in {} s; check firewalls", HANDSHAKE_TIMEOUT.as_secs()));
        let result = timeout(HANDSHAKE_TIMEOUT, handshake(shared, tls, hub)).await.unwrap_or_else(|_| Err(late()));
        let (label, result) = match result {
            Ok(open) => ("admitted", Ok(open)),
            Err(Failure::Refused(reason)) => ("refused", Err(format!("the hub at {hub} refused this agent: {reason}"))),
            Err(Failure::Unreachable(reason)) => ("failed", Err(format!("cannot reach the hub at {hub}: {reason}"))),
        };
        shared.attempts.get_or_create(&[("outcome", label)]).inc();
        let (connection, session) = result?;
        tracing::info!(%hub, "a tunnel is up");
        shared.update(|health| health.tunnels += 1);
        let tunnel = Self::default();
        shared.tasks.spawn(tunnel.clone().run(
            shared.clone(),
            connection,
            session,
            hub.clone(),
            shared.unacked_drains.token(),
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
        let (pings, shared_ref) = (connection.ping_pong(), &shared);
        let is_closed = || self.retired_at.get().is_some_and(|at| at.elapsed() > GRACE_PERIOD);
        // It owns the connection, whose end then ends the session too.
        let drive = async {
            let accept = async move {
                loop {
                    match connection.accept().await {
                        Some(Ok((_, mut respond))) if is_closed() => respond.send_reset(h2::Reason::REFUSED_STREAM),
                        Some(Ok((request, respond))) => shared_ref.tasks.spawn(serve(shared_ref.clone(), request, respond)),
                        Some(Err(error)) => return error.to_string(),
                        None => return "the hub closed it".into(),
                    }
                }
            };
            tokio::select! {
                reason = accept => if !self.retired.is_cancelled() {
                    shared.record_error(format!("lost a tunnel to the hub at {hub}: {reason}"));
                },
                () = net::keep_alive(pings) => {}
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

async fn handshake(shared: &Shared, tls: &ClientConfig, hub: &Address) -> Result<(Box<Connection>, Session), Failure> {
    let io = shared.config.proxy.connect(hub).await.map_err(Failure::Unreachable)?;
    let name = hub.server_name().map_err(|e| Failure::Unreachable(e.to_string()))?;
    let start = Instant::now();
    let tls = protocol::connector(tls, TUNNEL_ALPN).connect(name, IdleTimeout::new(io, Bytes::new())).await;
    let (mut tls, round_trip) = (tls.map_err(|e| explain(&e))?, start.elapsed());
    if tls.get_ref().1.alpn_protocol() == Some(HELLO_ALPN) {
        let hello = shared.config.hello.borrow().clone();
        hello.write(&mut tls).await.map_err(|e| explain(&e))?;
    }
    let broken = |e: h2::Error| explain(&e.into_io().unwrap_or_else(closed));
    let mut connection = Box::new(net::http2_server(round_trip).handshake(tls).await.map_err(broken)?);
    let (request, mut respond) = connection.accept().await.ok_or_else(|| explain(&closed()))?.map_err(broken)?;
    if let Some(reason) = protocol::reason(request.headers()) {
        return Err(Failure::Refused(reason));
    }
    let send = respond.send_response(Response::new(()), false).map_err(broken)?;
    Ok((connection, Session::new(send, request.into_body())))
}

fn closed() -> io::Error {
    io::Error::other("it closed the connection")
}

fn explain(error: &io::Error) -> Failure {
    // h2 keeps only the text and the kind of a TLS error.
    let text = error.to_string();
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::General(_) | rustls::Error::Other(_)) => {
            "this agent does not trust that server: the join bundle is for another hub, \
             or something on the way intercepts TLS"
        }
        _ if text.contains("NoApplicationProtocol") => "that is not the hub's tunnel port",
        _ if text.contains("alert") => return Failure::Refused(format!("{text}; it may need a new join bundle")),
        _ => "check that this is the hub's tunnel port, that TLS is passed through, and the PROXY protocol setting",
    };
    Failure::Unreachable(format!("{text}; {hint}"))
}

async fn serve(shared: Arc<Shared>, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let target = protocol::parse_target(&request);
    let _stream_token = target.as_ref().filter(|target| !target.is_control()).map(|_| shared.streams.token());
    let dialled = match target {
        Some(target) => timeout(DIAL_TIMEOUT, dial(&shared, target)).await.unwrap_or(Err("it did not answer".into())),
        None => Err("this agent does not know that kind of request; upgrade it".into()),
    };
    if let Some((hub, local)) = protocol::respond_to_connect(request, respond, dialled.map_err(ConnectError::Rejected)) {
        relay(hub, local, &shared.relay).await;
    }
}

async fn dial(shared: &Shared, target: DialTarget) -> Result<ByteStream, String> {
    match target {
        DialTarget::Data => {
            let envoy = net::connect(&loopback_if_unspecified(shared.config.data).into()).await;
            envoy.map(ByteStream::over).map_err(|e| format!("its Envoy is not listening: {e}"))
        }
        DialTarget::Control | DialTarget::Join => {
            let control = UnixStream::connect(&shared.config.control).await;
            control.map(ByteStream::over).map_err(|e| format!("its control server is not listening: {e}"))
        }
        DialTarget::Raw(requested) => {
            let allowed = (shared.config.raw)(requested.clone()).await?;
            let tcp = first_success(allowed.iter().map(net::connect).collect(), ATTEMPT_DELAY).await;
            tcp.map(ByteStream::over).map_err(|errors| match errors.first() {
                Some(error) => format!("{requested}: {error}"),
                None => format!("{requested} has no endpoint"),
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
