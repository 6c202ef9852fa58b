//! The port that agents dial. The hub is the HTTP/2 client there, so an agent cannot send it requests.

use std::{io, net::SocketAddr, pin::pin, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use h2::{PingPong, client::SendRequest};
use rustls::pki_types::CertificateDer;
use spokegate_supervisor::{GaugeGuard, changed, wait_for_some};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{cluster::ConnectionPermit, config::HubTls, proxy_protocol, shared::Shared};
use crate::{
    hello::Hello,
    link::{self, Link, SLOW_ROUND_TRIP, SizedForLink},
    listener::{Accepted, HANDSHAKE_TIMEOUT, Listener},
    net::{self, IdleTimeout},
    protocol::{self, HELLO_ALPN, Session, Signal, TUNNEL_ALPN},
    route::{AdmissionError, AgentIdentity},
};

type Tls = tokio_rustls::server::TlsStream<IdleTimeout<SizedForLink<TcpStream>>>;
type Connection = h2::client::Connection<SizedForLink<Tls>, Bytes>;

struct Tunnel {
    agent: AgentIdentity,
    hello: Hello,
    chain: Vec<CertificateDer<'static>>,
    from: SocketAddr,
    link: Link,
    /// Set if the handshake was slow, so that the link may be.
    pings: Option<PingPong>,
    /// Has seen the value under which `agent` was identified.
    tls: watch::Receiver<Option<Arc<HubTls>>>,
}

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener, proxy_protocol: bool) {
    let listener = Listener::new(listener);
    let accept = async {
        // Until then every agent would be told that its Spoke does not exist.
        shared.routes_synced.cancelled().await;
        loop {
            let accepted = listener.accept().await;
            shared.tasks.spawn_isolated(handle_connection(shared.clone(), accepted, proxy_protocol));
        }
    };
    shared.draining.run_until_cancelled(accept).await;
}

async fn handle_connection(shared: Arc<Shared>, (tcp, from, handshake_permit): Accepted, proxy_protocol: bool) {
    let result = Box::pin(handshake_permit.run_handshake(handshake(&shared, tcp, from, proxy_protocol))).await;
    let count = |outcome| _ = shared.metrics.handshakes.get_or_create(&[("outcome", outcome)]).inc();
    let (tunnel, permit, sender, connection) = match result {
        Ok(Some(admitted)) => admitted,
        Ok(None) => return count("refused"),
        Err(error) => {
            // Health checks and port scans end here, so this is not a warning.
            tracing::debug!(%from, %error, "a connection to the tunnel port failed");
            return count("failed");
        }
    };
    count("admitted");
    let _open = GaugeGuard::new(&shared.metrics.tunnels);
    let (cluster, from) = (tunnel.agent.cluster.clone(), tunnel.from);
    tracing::info!(%cluster, %from, grant = ?tunnel.agent.scope, "a tunnel is up");
    // Without the session and its sender, the connection closes when its last stream does.
    // Boxed, since each future that wraps it would hold a copy, and `FuturesUnordered` another for its stub.
    let session = Box::pin(tunnel.run_session(&shared, sender, permit.revoked.clone()));
    let session = session.then(|_| std::future::pending::<()>());
    // This gives them a waker of their own, so that traffic on the connection does not poll them.
    let mut until_revoked = FuturesUnordered::from_iter([Box::pin(permit.revoked.run_until_cancelled(session))]);
    let reason = tokio::select! {
        result = connection => result.map_or_else(|e| e.to_string(), |()| "it was closed".into()),
        _ = until_revoked.next() => "the Spoke no longer admits it".into(),
    };
    tracing::info!(%cluster, %from, why = reason, "a tunnel is down");
}

/// `None` if the agent was refused, and told why.
async fn handshake(
    shared: &Shared,
    mut tcp: TcpStream,
    from: SocketAddr,
    proxy_protocol: bool,
) -> io::Result<Option<(Tunnel, ConnectionPermit, SendRequest<Bytes>, Box<Connection>)>> {
    let (source, buffered) = if proxy_protocol { proxy_protocol::read(&mut tcp).await? } else { Default::default() };
    let from = source.unwrap_or(from);
    let mut input = shared.tls.clone();
    let tls = wait_for_some(&mut input).await;
    let (start, link) = (Instant::now(), Link::default());
    let tcp = IdleTimeout::new(link.sizing(tcp), buffered);
    let mut stream = protocol::acceptor(&tls.tunnels, TUNNEL_ALPN).accept(tcp).await?;
    let round_trip = start.elapsed();
    let chain = stream.get_ref().1.peer_certificates().ok_or(io::Error::other("it presented no certificate"))?.to_vec();
    let has_hello = stream.get_ref().1.alpn_protocol() == Some(HELLO_ALPN);
    let hello = if has_hello { Hello::read(&mut stream).await? } else { Hello::default() };
    let stream = link.sizing(stream);
    let (sender, mut connection) = net::http2_client(round_trip).handshake(stream).await.map_err(io::Error::other)?;
    let admit = |agent| Ok((admit(shared, &agent, &hello)?, agent));
    match (tls.identify)(&chain).and_then(admit) {
        Ok((permit, agent)) => {
            let pings = (round_trip >= SLOW_ROUND_TRIP).then(|| connection.ping_pong()).flatten();
            let tunnel = Tunnel { agent, hello, chain, from, link, pings, tls: input };
            Ok(Some((tunnel, permit, sender, Box::new(connection))))
        }
        Err(error) => {
            let reason = error.to_string();
            // The agent logs it. Here it would come again every few seconds, for each such agent.
            tracing::debug!(%from, why = reason, "refused a tunnel");
            refuse(sender, connection, &reason).await;
            Ok(None)
        }
    }
}

fn admit(shared: &Shared, agent: &AgentIdentity, hello: &Hello) -> Result<ConnectionPermit, AdmissionError> {
    shared.registry.admit(agent, hello).inspect_err(|error| {
        if let AdmissionError::WrongCluster(wrong) = error
            && shared.registry.may_report_wrong_cluster(&agent.cluster)
        {
            drop(shared.wrong_clusters.send(wrong.clone()));
        }
    })
}

/// The client is unauthenticated, so nothing it sends may be buffered. Awaiting the response discards 1xx responses,
/// which flow control does not count, and the connection closes before any body.
async fn refuse(mut sender: SendRequest<Bytes>, connection: impl Future, reason: &str) {
    if let Ok((response, _send)) = sender.send_request(Session::request(Some(reason)), true) {
        tokio::select! {
            _ = response => {}
            _ = connection => {}
        }
    }
}

/// Removes a tunnel from the registry on drop.
struct Registration<'a> {
    shared: &'a Shared,
    agent: &'a AgentIdentity,
    id: u64,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.shared.registry.remove_tunnel(&self.agent.cluster, self.id);
    }
}

/// Never returns.
async fn measure_link(shared: &Shared, agent: &AgentIdentity, id: u64, pings: Option<PingPong>) {
    let report = |is_slow| shared.registry.set_slow(&agent.cluster, id, is_slow);
    match pings {
        // Boxed, so that a tunnel holds its state only while it runs.
        Some(pings) => Box::pin(async move { link::measure(&Mutex::new(pings), report).await }).await,
        None => report(false),
    }
    std::future::pending().await
}

impl Tunnel {
    /// The tunnel gets new streams for as long as this runs.
    async fn run_session(
        self,
        shared: &Shared,
        mut sender: SendRequest<Bytes>,
        close: CancellationToken,
    ) -> Option<()> {
        let Self { agent, hello, chain, link, pings, mut tls, .. } = self;
        let (response, send) = sender.send_request(Session::request(None), false).ok()?;
        // Registered before the agent learns that it is admitted, since it then retires its old tunnel.
        let id = shared.registry.add_tunnel(&agent, hello, close, sender, link);
        let _registration = Registration { shared, agent: &agent, id };
        let mut session = Session::new(send, timeout(HANDSHAKE_TIMEOUT, response).await.ok()?.ok()?.into_body());
        let mut measuring = pin!(measure_link(shared, &agent, id, pings));
        let draining = shared.draining.child_token();
        let (mut reconnect_sent, mut agent_draining) = (false, false);
        // Each is accepted once, since every peer is told of it.
        let mut expected = [Signal::Unready, Signal::Serving].into_iter();
        loop {
            tokio::select! {
                signal = session.recv() => match signal? {
                    Signal::Draining if !agent_draining => {
                        shared.registry.set_draining(&agent.cluster, id, true);
                        session.send(Signal::DrainAck);
                        agent_draining = true;
                    }
                    signal if expected.next() == Some(signal) => {
                        let deprioritized = agent_draining || signal == Signal::Unready;
                        shared.registry.set_draining(&agent.cluster, id, deprioritized);
                    }
                    // Replaced, or a signal that an agent has no reason to send.
                    _ => return None,
                },
                () = &mut measuring => {}
                () = draining.cancelled(), if !reconnect_sent => {
                    session.send(Signal::Reconnect);
                    reconnect_sent = true;
                }
                () = changed(&mut tls) => {
                    let identify = tls.borrow_and_update().as_ref().map(|tls| tls.identify.clone());
                    if identify.is_some_and(|identify| identify(&chain).ok().as_ref() != Some(&agent)) {
                        return None;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn refused_client_gets_the_reason_and_is_disconnected() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let client = spokegate_supervisor::spawn_isolated(async {
            let mut connection = h2::server::handshake(far).await.unwrap();
            let (request, mut respond) = connection.accept().await.unwrap().unwrap();
            let _endless = respond.send_response(http::Response::new(()), false).unwrap();
            while let Some(Ok(_)) = connection.accept().await {}
            format!("{:?}", request.headers())
        });
        let (sender, connection) = net::http2_client(Default::default()).handshake(near).await.unwrap();
        timeout(10 * HANDSHAKE_TIMEOUT, refuse(sender, connection, "unknown")).await.unwrap();
        assert!(client.await.unwrap().contains("unknown"));
    }
}
