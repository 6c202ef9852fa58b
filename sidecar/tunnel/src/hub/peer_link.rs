//! Watches each peer replica: keeps a connection to it, and a copy of its tunnel list.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use h2::client::SendRequest;
use http::Request;
use spokegate_api::Address;
use spokegate_supervisor::{Backoff, changed, wait_for_some};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{
    config::HubTls,
    peer_client,
    peer_contact::INSTANCE_HEADER,
    registry::Peer,
    shared::Shared,
    tunnel_info::{PeerMessage, TunnelsByCluster, apply},
};
use crate::{
    net::{self, IdleTimeout},
    protocol::WATCH_URI,
    stream::{ByteStream, Http2},
};

/// Short, because peers are few and close, and the clusters of a disconnected one are unreachable.
const MAX_BACKOFF: Duration = Duration::from_millis(250);
/// To connect and receive a peer's full list. A new replica is not ready until then.
const INITIAL_SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// Twice the size of a message with the most tunnels that one cluster may have.
const MAX_MESSAGE_BYTES: usize = 32 * 1024;

type MessageStream = FramedRead<ByteStream, LinesCodec>;

pub(super) async fn watch_peers(shared: Arc<Shared>) {
    let mut listed = shared.peer_addresses.clone();
    let mut watched = BTreeSet::new();
    let mut links = FuturesUnordered::new();
    loop {
        let addresses = listed.borrow_and_update().clone();
        for address in addresses.iter().filter(|address| watched.insert(Address::clone(address))) {
            links.push(watch_peer(&shared, address.clone()));
        }
        tokio::select! {
            () = changed(&mut listed) => {}
            Some(address) = links.next() => {
                watched.remove(&address);
                shared.attempted_peers.send_modify(|attempted| attempted.retain(|other| *other != address));
            }
        }
    }
}

/// Returns once the replica is neither listed nor connected. One that is stopping leaves the list
/// first, and still sends messages.
async fn watch_peer(shared: &Shared, address: Address) -> Address {
    let (mut listed, mut tls) = (shared.peer_addresses.clone(), shared.tls.clone());
    let mut backoff = Backoff::for_reconnect(MAX_BACKOFF);
    let stream_refs = Arc::new(());
    let set_peer = |peer| shared.metrics.peers.set(shared.registry.set_peer(&address, peer) as i64);
    let mark_attempted = || shared.attempted_peers.send_if_modified(|attempted| attempted.insert(address.clone()));
    let (mut linked, mut logged) = (false, false);
    while linked || listed.borrow_and_update().contains(&address) {
        let config = wait_for_some(&mut tls).await;
        let synced = timeout(INITIAL_SYNC_TIMEOUT, connect_and_sync(shared, &config, &address)).await;
        let result = match synced.unwrap_or_else(|e| Err(e.into())) {
            Ok((instance, ..)) if instance == shared.instance => {
                mark_attempted();
                while listed.borrow_and_update().contains(&address) {
                    changed(&mut listed).await;
                }
                break;
            }
            Ok((_, sender, tunnels, messages)) => {
                set_peer(Some(Peer { sender, tunnels, draining: false, stream_refs: stream_refs.clone() }));
                mark_attempted();
                (linked, logged) = (true, false);
                backoff.reset();
                tokio::select! {
                    result = apply_updates(shared, &address, messages) => result,
                    () = changed(&mut tls) => Ok(()),
                }
            }
            Err(error) => Err(error),
        };
        // After a change of certificates the list stays, so that no cluster seems to go offline.
        if let Err(error) = result {
            if std::mem::take(&mut linked) {
                set_peer(None);
            }
            if !std::mem::replace(&mut logged, true) {
                tracing::info!(peer = %address, %error, "no link to a hub replica");
            }
            mark_attempted();
            backoff.wait().await;
        }
    }
    address
}

async fn connect_and_sync(
    shared: &Shared,
    tls: &HubTls,
    address: &Address,
) -> io::Result<(u64, SendRequest<Bytes>, TunnelsByCluster, MessageStream)> {
    let tcp = IdleTimeout::new(net::connect(address).await?, Bytes::new());
    let traffic = tcp.traffic.clone();
    let (mut sender, mut connection) = peer_client::handshake(tls, address, tcp).await?;
    let pings = connection.ping_pong().map(tokio::sync::Mutex::new);
    // It outlives the link for as long as it carries a stream.
    shared.tasks.spawn_isolated(async move {
        tokio::select! {
            _ = connection => {}
            () = net::keep_alive(pings.as_ref(), traffic) => {}
        }
    });
    let request =
        Request::get(WATCH_URI).header(INSTANCE_HEADER, shared.instance).body(()).map_err(io::Error::other)?;
    let (response, send) = sender.send_request(request, true).map_err(io::Error::other)?;
    let body = Http2::new(send, response.await.map_err(io::Error::other)?.into_body());
    let mut messages = FramedRead::new(ByteStream::new(body), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    let mut tunnels = TunnelsByCluster::new();
    loop {
        match next_message(&mut messages).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            PeerMessage::Tunnels { cluster, tunnels: list } => apply(&mut tunnels, cluster, list),
            PeerMessage::Complete { instance } => return Ok((instance, sender, tunnels, messages)),
            _ => {}
        }
    }
}

async fn next_message(messages: &mut MessageStream) -> io::Result<Option<PeerMessage>> {
    let line = messages.next().await.transpose().map_err(io::Error::other)?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

async fn apply_updates(shared: &Shared, address: &Address, mut messages: MessageStream) -> io::Result<()> {
    while let Some(message) = next_message(&mut messages).await? {
        match message {
            PeerMessage::Tunnels { cluster, tunnels } => shared.registry.set_peer_tunnels(address, &cluster, tunnels),
            PeerMessage::Draining => shared.registry.update_peer(address, |peer| peer.draining = true),
            PeerMessage::TunnelsMoved => shared.registry.update_peer(address, |peer| {
                // The registry and `watch_peer` hold one each. Any more are streams.
                if Arc::strong_count(&peer.stream_refs) > 2 {
                    shared.next_pool_generation();
                }
            }),
            _ => {}
        }
    }
    Ok(())
}
