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
    listener::HANDSHAKE,
    protocol::{self, ConnectError, HELLO_ALPN, Session, Signal, TUNNEL_ALPN},
    route::DialTarget,
    stream::{ByteStream, Io, relay},
    wire::{self, Wire},
};

/// Shorter than the hub's wait, so that the hub learns the reason.
const DIAL: Duration = Duration::from_secs(3);
/// Endpoints within a cluster answer in far less, if they answer at all.
const STAGGER: Duration = Duration::from_millis(250);

/// How long a retired tunnel still takes streams, which the hub may have sent before it heard. It must
/// end: the tunnel may have been retired because its hub is no longer trusted.
const LAST_CALL: Duration = Duration::from_secs(3);

type Connection = h2::server::Connection<tokio_rustls::client::TlsStream<Wire<Box<dyn Io>>>, Bytes>;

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
        let late = || Failure::Unreachable(format!("no answer in {} s; check firewalls", HANDSHAKE.as_secs()));
        let outcome = timeout(HANDSHAKE, handshake(shared, tls, hub)).await.unwrap_or_else(|_| Err(late()));
        let (label, outcome) = match outcome {
            Ok(open) => ("admitted", Ok(open)),
            Err(Failure::Refused(why)) => ("refused", Err(format!("the hub at {hub} refused this agent: {why}"))),
            Err(Failure::Unreachable(why)) => ("failed", Err(format!("cannot reach the hub at {hub}: {why}"))),
        };
        shared.attempts.get_or_create(&[("outcome", label)]).inc();
        let (connection, session) = outcome?;
        tracing::info!(%hub, "a tunnel is up");
        shared.update(|health| health.tunnels += 1);
        let tunnel = Self::default();
        shared.tasks.spawn(tunnel.clone().run(
            shared.clone(),
            connection,
            session,
            hub.clone(),
            shared.unheard.token(),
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
        unheard: TaskTrackerToken,
        revoked: impl Future<Output = ()>,
    ) {
        let _open = GaugeGuard::new(&shared.tunnels);
        let (pings, owner) = (connection.ping_pong(), &shared);
        let is_closed = || self.retired_at.get().is_some_and(|at| at.elapsed() > LAST_CALL);
        // It owns the connection, whose end then ends the session too.
        let carry = async {
            let accept = async move {
                loop {
                    match connection.accept().await {
                        Some(Ok((_, mut respond))) if is_closed() => respond.send_reset(h2::Reason::REFUSED_STREAM),
                        Some(Ok((request, respond))) => owner.tasks.spawn(serve(owner.clone(), request, respond)),
                        Some(Err(error)) => return error.to_string(),
                        None => return "the hub closed it".into(),
                    }
                }
            };
            tokio::select! {
                why = accept => if !self.retired.is_cancelled() {
                    shared.report(format!("lost a tunnel to the hub at {hub}: {why}"));
                },
                () = wire::keep_alive(pings) => {}
                () = revoked => tracing::info!(%hub, "closed a tunnel that was opened under a revoked CA or enrolment"),
            }
        };
        let talk = async {
            self.converse(&shared, session, unheard).await;
            self.stale.cancel();
            shared.update(|health| health.tunnels -= 1);
        };
        tokio::join!(carry, talk);
    }

    async fn converse(&self, shared: &Shared, mut session: Session, unheard: TaskTrackerToken) {
        let mut unheard = Some(unheard);
        let (mut said_leaving, mut said_replaced) = (false, false);
        let (mut serving, mut due) = (shared.serving.subscribe(), [Signal::Unready, Signal::Serving].as_slice());
        loop {
            tokio::select! {
                Ok(()) = serving.wait_for(|now| *now == (due[0] == Signal::Serving)).map_ok(drop), if !due.is_empty() => {
                    session.send(due[0]);
                    due = &due[1..];
                }
                signal = session.recv() => match signal {
                    Some(Signal::Move) => self.stale.cancel(),
                    Some(Signal::Heard) => drop(unheard.take()),
                    Some(_) => {}
                    None => return,
                },
                () = shared.leaving.cancelled(), if !said_leaving => {
                    session.send(Signal::Leaving);
                    said_leaving = true;
                }
                () = self.retired.cancelled(), if !said_replaced => {
                    session.send(Signal::Replaced);
                    said_replaced = true;
                }
            }
        }
    }
}

/// Ends when a tunnel that is opened from now on with `tls` must be closed.
fn revoked(shared: &Shared, tls: Arc<ClientConfig>) -> impl Future<Output = ()> + use<> {
    let (mut requests, current) = (shared.close_outdated.subscribe(), shared.config.tls.clone());
    async move {
        loop {
            changed(&mut requests).await;
            if current.borrow().as_ref().is_none_or(|current| !Arc::ptr_eq(current, &tls)) {
                break;
            }
        }
        // Its replacement comes up meanwhile, and the answer to the hub's update still travels on it.
        sleep(LAST_CALL).await;
    }
}

async fn handshake(shared: &Shared, tls: &ClientConfig, hub: &Address) -> Result<(Box<Connection>, Session), Failure> {
    let io = shared.config.proxy.connect(hub).await.map_err(Failure::Unreachable)?;
    let name = hub.server_name().map_err(|e| Failure::Unreachable(e.to_string()))?;
    let start = Instant::now();
    let tls = protocol::connector(tls, TUNNEL_ALPN).connect(name, Wire::new(io, Bytes::new())).await;
    let (mut tls, round_trip) = (tls.map_err(|e| explain(&e))?, start.elapsed());
    if tls.get_ref().1.alpn_protocol() == Some(HELLO_ALPN) {
        let hello = shared.config.hello.borrow().clone();
        hello.write(&mut tls).await.map_err(|e| explain(&e))?;
    }
    let broken = |e: h2::Error| explain(&e.into_io().unwrap_or_else(closed));
    let mut connection = Box::new(wire::http2_server(round_trip).handshake(tls).await.map_err(broken)?);
    let (request, mut respond) = connection.accept().await.ok_or_else(|| explain(&closed()))?.map_err(broken)?;
    if let Some(why) = protocol::reason(request.headers()) {
        return Err(Failure::Refused(why));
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
    let advice = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::General(_) | rustls::Error::Other(_)) => {
            "this agent does not trust that server: the join bundle is for another hub, \
             or something on the way intercepts TLS"
        }
        _ if text.contains("NoApplicationProtocol") => "that is not the hub's tunnel port",
        _ if text.contains("alert") => return Failure::Refused(format!("{text}; it may need a new join bundle")),
        _ => "check that this is the hub's tunnel port, that TLS is passed through, and the PROXY protocol setting",
    };
    Failure::Unreachable(format!("{text}; {advice}"))
}

async fn serve(shared: Arc<Shared>, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let target = protocol::target_of(&request);
    let _user = target.as_ref().filter(|target| !target.is_control()).map(|_| shared.streams.token());
    let dialled = match target {
        Some(target) => timeout(DIAL, dial(&shared, target)).await.unwrap_or(Err("it did not answer".into())),
        None => Err("this agent does not know that kind of request; upgrade it".into()),
    };
    if let Some((hub, local)) = protocol::answer(request, respond, dialled.map_err(ConnectError::Rejected)) {
        relay(hub, local, &shared.traffic).await;
    }
}

async fn dial(shared: &Shared, target: DialTarget) -> Result<ByteStream, String> {
    match target {
        DialTarget::Data => {
            let envoy = wire::connect(&reachable(shared.config.data).into()).await;
            envoy.map(ByteStream::over).map_err(|e| format!("its Envoy is not listening: {e}"))
        }
        DialTarget::Control | DialTarget::Join => {
            let control = UnixStream::connect(&shared.config.control).await;
            control.map(ByteStream::over).map_err(|e| format!("its control server is not listening: {e}"))
        }
        DialTarget::Raw(asked) => {
            let allowed = (shared.config.raw)(asked.clone()).await?;
            let tcp = first_success(allowed.iter().map(wire::connect).collect(), STAGGER).await;
            tcp.map(ByteStream::over).map_err(|errors| match errors.first() {
                Some(error) => format!("{asked}: {error}"),
                None => format!("{asked} has no endpoint"),
            })
        }
    }
}

/// A listener on every address is dialled on loopback.
fn reachable(mut listener: SocketAddr) -> SocketAddr {
    if listener.ip().is_unspecified() {
        listener.set_ip(if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    listener
}
