//! The peer port: streams this replica's tunnel list to its peers, and forwards their dials.

use std::{io, sync::Arc};

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{Method, Request, Response};
use spokegate_supervisor::{changed, wait_for_some};
use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    dial::DialScope,
    dial_error::DialError,
    peer_contact::{self, CONTACT_URI},
    peer_query::{self, QUERY_URI},
    shared::Shared,
    tunnel_info::{PeerMessage, changes},
};
use crate::{
    listener::{Accepted, HANDSHAKE_TIMEOUT, Listener},
    net::{self, IdleTimeout},
    protocol::{self, CLUSTER_HEADER, ConnectError, ENROLMENT_HEADER, PEER_ALPN},
    stream::{ByteStream, Http2, relay},
};

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let listener = Listener::new(listener);
    loop {
        let accepted = listener.accept().await;
        shared.tasks.spawn_isolated(handle_connection(shared.clone(), accepted));
    }
}

async fn handle_connection(shared: Arc<Shared>, (tcp, from, permit): Accepted) {
    let mut tls = shared.tls.clone();
    let handshake = async {
        let acceptor = protocol::acceptor(&wait_for_some(&mut tls).await.peer_server, &[PEER_ALPN]);
        let start = Instant::now();
        let stream = acceptor.accept(IdleTimeout::new(tcp, Bytes::new())).await?;
        stream.get_ref().1.peer_certificates().ok_or(io::Error::other("it presented no certificate"))?;
        net::http2_server(start.elapsed()).handshake(stream).await.map_err(io::Error::other)
    };
    let mut connection = match permit.run_handshake(handshake).await {
        Ok(connection) => connection,
        Err(error) => return tracing::debug!(%from, %error, "a connection to the peer port failed"),
    };
    // After a TLS change a peer must authenticate again. Its open streams continue.
    let outdated = CancellationToken::new();
    let _end_watches = outdated.clone().drop_guard();
    loop {
        tokio::select! {
            accepted = connection.accept() => match accepted {
                Some(Ok((_, mut respond))) if outdated.is_cancelled() => respond.send_reset(h2::Reason::REFUSED_STREAM),
                Some(Ok((request, respond))) if request.method() == Method::CONNECT => {
                    shared.tasks.spawn_isolated(forward(shared.clone(), request, respond));
                }
                Some(Ok((request, respond))) if request.uri() == CONTACT_URI => peer_contact::answer(&shared, respond),
                Some(Ok((request, respond))) if request.uri() == QUERY_URI => {
                    shared.tasks.spawn_isolated(peer_query::answer(shared.clone(), request.into_body(), respond));
                }
                Some(Ok((request, respond))) => {
                    let watch = serve_watch(shared.clone(), request, respond, outdated.clone());
                    shared.tasks.spawn_isolated(async { drop(watch.await) });
                }
                _ => return,
            },
            () = changed(&mut tls) => outdated.cancel(),
        }
    }
}

async fn forward(shared: Arc<Shared>, mut request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let Ok(Some(opening)) = timeout(HANDSHAKE_TIMEOUT, protocol::read_opening(&mut request)).await else { return };
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let dialled =
        match (header(CLUSTER_HEADER).parse(), header(ENROLMENT_HEADER).parse(), protocol::parse_target(&request)) {
            (Ok(cluster), Ok(id), Some(target)) => {
                let dialled = shared.dial_sending(&cluster, &target, DialScope::LocalTunnels(&id), opening).await;
                dialled.map_err(|error| match error {
                    DialError::Rejected(reason) => ConnectError::Rejected(reason),
                    other => ConnectError::Path(other.to_string()),
                })
            }
            _ => Err(ConnectError::Path("the replica that has the tunnel does not know this kind of request".into())),
        };
    if let Some((peer, agent)) = protocol::respond_to_connect(request, respond, None, dialled) {
        relay(peer, agent, &shared.relay).await;
    }
}

async fn serve_watch(
    shared: Arc<Shared>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    outdated: CancellationToken,
) -> io::Result<()> {
    let _watcher = peer_contact::add_watcher(&shared, request.headers());
    let send = respond.send_response(Response::new(()), false).map_err(io::Error::other)?;
    let mut peer = ByteStream::new(Http2::new(send, request.into_body()));
    let mut local_tunnels = shared.registry.local_tunnels.subscribe();
    let mut cursor = local_tunnels.borrow().start();
    let (mut complete_sent, mut draining_sent, mut moved_sent) = (false, false, false);
    loop {
        // Read before the tunnel list, so that a peer never gets `TunnelsMoved` while it still lists a moved tunnel.
        let (is_draining, have_moved) = (shared.draining.is_cancelled(), shared.tunnels_moved.is_cancelled());
        let messages = changes(&local_tunnels.borrow_and_update(), &mut cursor);
        // A peer that has fallen too far behind connects again, and gets the whole list.
        let Some(mut messages) = messages else { return peer.shutdown().await };
        for (is_sent, is_due, message) in [
            (&mut complete_sent, true, PeerMessage::Complete { instance: shared.instance }),
            (&mut draining_sent, is_draining, PeerMessage::Draining),
            (&mut moved_sent, have_moved, PeerMessage::TunnelsMoved),
        ] {
            if is_due && !std::mem::replace(is_sent, true) {
                messages.push(message);
            }
        }
        let mut lines = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut lines, &message)?;
            lines.push(b'\n');
        }
        peer.write_all(&lines).await?;
        tokio::select! {
            () = changed(&mut local_tunnels) => {}
            () = shared.draining.cancelled(), if !draining_sent => {}
            () = shared.tunnels_moved.cancelled(), if !moved_sent => {}
            () = outdated.cancelled() => return peer.shutdown().await,
        }
    }
}
