//! The port on which a replica tells its peers of its tunnels, and lets them dial through those.

use std::{io, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{Method, Request, Response};
use spokegate_supervisor::channel::{changed, wait_for_some};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    dial::Reach,
    dial_error::DialError,
    peer_protocol::{CLUSTER, ENROLMENT},
    shared::Shared,
    tunnel_info::{Notice, Offers, differences},
};
use crate::{
    listener::{Listener, Stranger},
    protocol::{self, ConnectError, PEER_ALPN},
    stream::{ByteStream, Http2, relay},
    wire::{self, Wire},
};

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let listener = Listener::new(listener);
    loop {
        let (tcp, from, stranger) = listener.accept().await;
        shared.tasks.spawn(attend(shared.clone(), tcp, from, stranger));
    }
}

async fn attend(shared: Arc<Shared>, tcp: TcpStream, from: SocketAddr, stranger: Stranger) {
    let mut tls = shared.tls.clone();
    let handshake = async {
        let acceptor = protocol::acceptor(&wait_for_some(&mut tls).await.peer_server, &[PEER_ALPN]);
        let start = Instant::now();
        let stream = acceptor.accept(Wire::new(tcp, Bytes::new())).await?;
        stream.get_ref().1.peer_certificates().ok_or(io::Error::other("it showed no certificate"))?;
        wire::http2_server(start.elapsed()).handshake(stream).await.map_err(io::Error::other)
    };
    let mut connection = match stranger.within_limits(handshake).await {
        Ok(connection) => connection,
        Err(error) => return tracing::debug!(%from, %error, "a connection to the peer port failed"),
    };
    // Under new trust a peer must prove itself again. Its streams go on.
    let outdated = CancellationToken::new();
    let _end_feeds = outdated.clone().drop_guard();
    loop {
        tokio::select! {
            accepted = connection.accept() => match accepted {
                Some(Ok((_, mut respond))) if outdated.is_cancelled() => respond.send_reset(h2::Reason::REFUSED_STREAM),
                Some(Ok((request, respond))) if request.method() == Method::CONNECT => {
                    shared.tasks.spawn(forward(shared.clone(), request, respond));
                }
                Some(Ok((request, respond))) => {
                    let feed = feed(shared.clone(), request, respond, outdated.clone());
                    shared.tasks.spawn(async { drop(feed.await) });
                }
                _ => return,
            },
            () = changed(&mut tls) => outdated.cancel(),
        }
    }
}

async fn forward(shared: Arc<Shared>, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let dialled = match (header(CLUSTER).parse(), header(ENROLMENT).parse(), protocol::target_of(&request)) {
        (Ok(cluster), Ok(id), Some(target)) => {
            shared.dial(&cluster, &target, Reach::OwnTunnels(&id)).await.map_err(|error| match error {
                DialError::Rejected(why) => ConnectError::Rejected(why),
                other => ConnectError::Path(other.to_string()),
            })
        }
        _ => Err(ConnectError::Path("the replica that has the tunnel does not know this kind of request".into())),
    };
    if let Some((peer, agent)) = protocol::answer(request, respond, dialled) {
        relay(peer, agent, &shared.traffic).await;
    }
}

async fn feed(
    shared: Arc<Shared>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    outdated: CancellationToken,
) -> io::Result<()> {
    let send = respond.send_response(Response::new(()), false).map_err(io::Error::other)?;
    let mut peer = ByteStream::new(Http2::new(send, request.into_body()));
    let mut offers = shared.offers.subscribe();
    let mut told = Arc::<Offers>::default();
    let (mut complete, mut leaving, mut vacated) = (false, false, false);
    loop {
        // Read before the offers, so that a peer never hears of it while it still counts on a moved tunnel.
        let (is_leaving, is_vacated) = (shared.leaving.is_cancelled(), shared.vacated.is_cancelled());
        let now = offers.borrow_and_update().clone();
        let mut notices = differences(&told, &now);
        told = now;
        for (said, due, notice) in [
            (&mut complete, true, Notice::Complete { instance: shared.instance }),
            (&mut leaving, is_leaving, Notice::Leaving),
            (&mut vacated, is_vacated, Notice::Vacated),
        ] {
            if due && !std::mem::replace(said, true) {
                notices.push(notice);
            }
        }
        let mut lines = Vec::new();
        for notice in notices {
            serde_json::to_writer(&mut lines, &notice)?;
            lines.push(b'\n');
        }
        peer.write_all(&lines).await?;
        tokio::select! {
            () = changed(&mut offers) => {}
            () = shared.leaving.cancelled(), if !leaving => {}
            () = shared.vacated.cancelled(), if !vacated => {}
            () = outdated.cancelled() => return peer.shutdown().await,
        }
    }
}
