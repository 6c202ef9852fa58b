//! The port that agents dial. The hub is the HTTP/2 client there, so an agent can ask it for nothing.

use std::{io, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::pki_types::CertificateDer;
use spokegate_supervisor::{
    channel::{changed, wait_for_some},
    tasks::GaugeGuard,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{config::HubTls, proxy_protocol, registry::Lease, shared::Shared};
use crate::{
    hello::Hello,
    listener::{HANDSHAKE, Listener, Stranger},
    protocol::{self, HELLO_ALPN, Session, Signal, TUNNEL_ALPN},
    route::{AdmissionError, AgentIdentity},
    wire::{self, Wire},
};

type Connection = h2::client::Connection<tokio_rustls::server::TlsStream<Wire<TcpStream>>, Bytes>;

struct Tunnel {
    agent: AgentIdentity,
    hello: Hello,
    chain: Vec<CertificateDer<'static>>,
    from: SocketAddr,
    /// Has seen the value under which `agent` was identified.
    tls: watch::Receiver<Option<Arc<HubTls>>>,
}

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener, proxy_protocol: bool) {
    let listener = Listener::new(listener);
    let accept = async {
        // Until then every agent would be told that its Spoke does not exist.
        shared.routes_known.cancelled().await;
        loop {
            let (tcp, from, stranger) = listener.accept().await;
            shared.tasks.spawn(attend(shared.clone(), tcp, from, stranger, proxy_protocol));
        }
    };
    shared.leaving.run_until_cancelled(accept).await;
}

async fn attend(shared: Arc<Shared>, tcp: TcpStream, from: SocketAddr, stranger: Stranger, proxy_protocol: bool) {
    let outcome = Box::pin(stranger.within_limits(handshake(&shared, tcp, from, proxy_protocol))).await;
    let count = |outcome| {
        shared.metrics.handshakes.get_or_create(&[("outcome", outcome)]).inc();
    };
    let (tunnel, lease, sender, connection) = match outcome {
        Ok(Some(admitted)) => admitted,
        Ok(None) => return count("refused"),
        Err(error) => {
            // Health checks and port scans end here, so it is no warning.
            tracing::debug!(%from, %error, "a connection to the tunnel port failed");
            return count("failed");
        }
    };
    count("admitted");
    let _open = GaugeGuard::new(&shared.metrics.tunnels);
    let (cluster, from) = (tunnel.agent.cluster.clone(), tunnel.from);
    tracing::info!(%cluster, %from, grant = ?tunnel.agent.scope, "a tunnel is up");
    // Without the session and its sender, the connection closes when its last stream does.
    let session = async {
        tunnel.converse(&shared, sender, lease.until.clone()).await;
        std::future::pending().await
    };
    let why = tokio::select! {
        outcome = connection => outcome.map_or_else(|e| e.to_string(), |()| "it was closed".into()),
        () = lease.until.cancelled() => "the Spoke no longer admits it".into(),
        () = session => return,
    };
    tracing::info!(%cluster, %from, why, "a tunnel is down");
}

/// `None` if the agent was refused, and told why.
async fn handshake(
    shared: &Shared,
    mut tcp: TcpStream,
    from: SocketAddr,
    proxy_protocol: bool,
) -> io::Result<Option<(Tunnel, Lease, SendRequest<Bytes>, Box<Connection>)>> {
    let (source, unread) = if proxy_protocol { proxy_protocol::read(&mut tcp).await? } else { Default::default() };
    let from = source.unwrap_or(from);
    let mut input = shared.tls.clone();
    let tls = wait_for_some(&mut input).await;
    let start = Instant::now();
    let mut stream = protocol::acceptor(&tls.tunnels, TUNNEL_ALPN).accept(Wire::new(tcp, unread)).await?;
    let round_trip = start.elapsed();
    let chain = stream.get_ref().1.peer_certificates().ok_or(io::Error::other("it showed no certificate"))?.to_vec();
    let has_hello = stream.get_ref().1.alpn_protocol() == Some(HELLO_ALPN);
    let hello = if has_hello { Hello::read(&mut stream).await? } else { Hello::default() };
    let (sender, connection) = wire::http2_client(round_trip).handshake(stream).await.map_err(io::Error::other)?;
    let admit = |agent| Ok((admit(shared, &agent, &hello).map_err(|refusal| refusal.to_string())?, agent));
    match (tls.identify)(&chain).and_then(admit) {
        Ok((lease, agent)) => {
            Ok(Some((Tunnel { agent, hello, chain, from, tls: input }, lease, sender, Box::new(connection))))
        }
        Err(why) => {
            // The agent logs it. Here it would come again every few seconds, for each such agent.
            tracing::debug!(%from, why, "refused a tunnel");
            refuse(sender, connection, &why).await;
            Ok(None)
        }
    }
}

fn admit(shared: &Shared, agent: &AgentIdentity, hello: &Hello) -> Result<Lease, AdmissionError> {
    shared.directory.admit(agent, hello).inspect_err(|refusal| {
        if let AdmissionError::WrongCluster(wrong) = refusal
            && shared.directory.may_report_wrong_cluster(&agent.cluster)
        {
            drop(shared.wrong_clusters.send(wrong.clone()));
        }
    })
}

/// Anyone gets this far, so nothing that they send may pile up: to await the answer discards the
/// informational ones, which no window counts, and the connection ends before any body.
async fn refuse(mut sender: SendRequest<Bytes>, connection: impl Future, why: &str) {
    if let Ok((answer, _send)) = sender.send_request(Session::request(Some(why)), true) {
        tokio::select! {
            _ = answer => {}
            _ = connection => {}
        }
    }
}

/// A tunnel's entry in the directory.
struct Listing<'a> {
    shared: &'a Shared,
    agent: &'a AgentIdentity,
    id: u64,
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.shared.directory.remove_tunnel(&self.agent.cluster, self.id);
    }
}

impl Tunnel {
    /// The tunnel gets new streams for as long as this runs.
    async fn converse(self, shared: &Shared, mut sender: SendRequest<Bytes>, close: CancellationToken) -> Option<()> {
        let Self { agent, hello, chain, mut tls, .. } = self;
        let (response, send) = sender.send_request(Session::request(None), false).ok()?;
        // Listed before the agent hears that it is admitted, since it then gives up its old tunnel.
        let listing = Listing { shared, agent: &agent, id: shared.directory.add_tunnel(&agent, hello, close, sender) };
        let mut session = Session::new(send, timeout(HANDSHAKE, response).await.ok()?.ok()?.into_body());
        let leaving = shared.leaving.child_token();
        let (mut asked_to_move, mut heard_leaving) = (false, false);
        // Each is heard once, since it makes the replica survey the whole fleet.
        let mut due = [Signal::Unready, Signal::Serving].into_iter();
        loop {
            tokio::select! {
                signal = session.recv() => match signal? {
                    Signal::Leaving if !heard_leaving => {
                        shared.directory.set_leaving(&agent.cluster, listing.id, true);
                        session.send(Signal::Heard);
                        heard_leaving = true;
                    }
                    signal if due.next() == Some(signal) => {
                        shared.directory.set_leaving(&agent.cluster, listing.id, heard_leaving || signal == Signal::Unready);
                    }
                    // Replaced, or a signal that an agent has no reason to send.
                    _ => return None,
                },
                () = leaving.cancelled(), if !asked_to_move => {
                    session.send(Signal::Move);
                    asked_to_move = true;
                }
                () = changed(&mut tls) => {
                    let identify = tls.borrow_and_update().as_ref().map(|tls| tls.identify.clone());
                    if identify.is_some_and(|identify| identify(&chain).as_ref() != Ok(&agent)) {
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
    async fn a_refused_stranger_is_told_why_and_cannot_keep_sending() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let stranger = tokio::spawn(async {
            let mut connection = h2::server::handshake(far).await.unwrap();
            let (request, mut respond) = connection.accept().await.unwrap().unwrap();
            let _endless = respond.send_response(http::Response::new(()), false).unwrap();
            while let Some(Ok(_)) = connection.accept().await {}
            format!("{:?}", request.headers())
        });
        let (sender, connection) = wire::http2_client(Default::default()).handshake(near).await.unwrap();
        timeout(10 * HANDSHAKE, refuse(sender, connection, "unknown")).await.unwrap();
        assert!(stranger.await.unwrap().contains("unknown"));
    }
}
