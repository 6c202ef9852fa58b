//! Follows each other replica: keeps a connection to it, and a copy of its list of tunnels.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use h2::client::SendRequest;
use http::Request;
use spokegate_api::address::Address;
use spokegate_supervisor::{
    backoff::Backoff,
    channel::{changed, wait_for_some},
};
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{
    config::HubTls,
    peer_protocol::FEED,
    registry::Peer,
    shared::Shared,
    tunnel_info::{Notice, Offers, apply},
};
use crate::{
    protocol::{self, PEER_ALPN},
    stream::{ByteStream, Http2},
    wire::{self, Wire},
};

/// Replicas are few and near, and one that is unknown hides its clusters, so this is short.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// To connect and hear a replica's whole list. A new replica is not ready before that is over.
const GREETING: Duration = Duration::from_secs(5);
/// Twice a notice with the most tunnels that one cluster may have.
const MAX_NOTICE: usize = 32 * 1024;

type Feed = FramedRead<ByteStream, LinesCodec>;

pub(super) async fn follow_all(shared: Arc<Shared>) {
    let mut listed = shared.peer_addresses.clone();
    let mut followed = BTreeSet::new();
    let mut links = FuturesUnordered::new();
    loop {
        let addresses = listed.borrow_and_update().clone();
        for address in addresses.iter().filter(|address| followed.insert(Address::clone(address))) {
            links.push(follow(&shared, address.clone()));
        }
        tokio::select! {
            () = changed(&mut listed) => {}
            Some(address) = links.next() => {
                followed.remove(&address);
                shared.peers_tried.send_modify(|tried| tried.retain(|other| *other != address));
            }
        }
    }
}

/// Returns once the replica is neither listed nor connected. One that is stopping leaves the list
/// first, and still has things to say.
async fn follow(shared: &Shared, address: Address) -> Address {
    let (mut listed, mut tls) = (shared.peer_addresses.clone(), shared.tls.clone());
    let mut backoff = Backoff::for_reconnect(LONGEST_PAUSE);
    let users = Arc::new(());
    let set = |peer| shared.metrics.peers.set(shared.directory.set_peer(&address, peer) as i64);
    let tried = || shared.peers_tried.send_if_modified(|tried| tried.insert(address.clone()));
    let (mut linked, mut reported) = (false, false);
    while linked || listed.borrow_and_update().contains(&address) {
        let config = wait_for_some(&mut tls).await;
        let greeting = timeout(GREETING, greet(shared, &config, &address)).await.unwrap_or_else(|e| Err(e.into()));
        let outcome = match greeting {
            Ok((instance, ..)) if instance == shared.instance => {
                tried();
                while listed.borrow_and_update().contains(&address) {
                    changed(&mut listed).await;
                }
                break;
            }
            Ok((_, sender, offers, feed)) => {
                set(Some(Peer { sender, offers, leaving: false, users: users.clone() }));
                tried();
                (linked, reported) = (true, false);
                backoff.reset();
                tokio::select! {
                    outcome = listen(shared, &address, feed) => outcome,
                    () = changed(&mut tls) => Ok(()),
                }
            }
            Err(error) => Err(error),
        };
        // After a change of certificates the list stays, so that no cluster seems to go offline.
        if let Err(error) = outcome {
            if std::mem::take(&mut linked) {
                set(None);
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::info!(peer = %address, %error, "no link to a hub replica");
            }
            tried();
            backoff.wait().await;
        }
    }
    address
}

async fn greet(
    shared: &Shared,
    tls: &HubTls,
    address: &Address,
) -> io::Result<(u64, SendRequest<Bytes>, Offers, Feed)> {
    let tcp = Wire::new(wire::connect(address).await?, Bytes::new());
    let start = Instant::now();
    let stream = protocol::connector(&tls.peer_client, &[PEER_ALPN]).connect(address.server_name()?, tcp).await?;
    let (mut sender, mut connection) =
        wire::http2_client(start.elapsed()).handshake(stream).await.map_err(io::Error::other)?;
    let pings = connection.ping_pong();
    // It outlives the link for as long as it carries a stream.
    shared.tasks.spawn(async {
        tokio::select! {
            _ = connection => {}
            () = wire::keep_alive(pings) => {}
        }
    });
    let request = Request::get(FEED).body(()).map_err(io::Error::other)?;
    let (response, send) = sender.send_request(request, true).map_err(io::Error::other)?;
    let body = Http2::new(send, response.await.map_err(io::Error::other)?.into_body());
    let mut feed = FramedRead::new(ByteStream::new(body), LinesCodec::new_with_max_length(MAX_NOTICE));
    let mut offers = Offers::new();
    loop {
        match next(&mut feed).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            Notice::Tunnels { cluster, tunnels } => apply(&mut offers, cluster, tunnels),
            Notice::Complete { instance } => return Ok((instance, sender, offers, feed)),
            _ => {}
        }
    }
}

async fn next(feed: &mut Feed) -> io::Result<Option<Notice>> {
    let line = feed.next().await.transpose().map_err(io::Error::other)?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

async fn listen(shared: &Shared, address: &Address, mut feed: Feed) -> io::Result<()> {
    while let Some(notice) = next(&mut feed).await? {
        shared.directory.update_peer(address, |peer| match notice {
            Notice::Tunnels { cluster, tunnels } => apply(&mut peer.offers, cluster, tunnels),
            Notice::Leaving => peer.leaving = true,
            // The directory and `follow` hold one each. Any more are streams.
            Notice::Vacated if Arc::strong_count(&peer.users) > 2 => shared.next_pool_generation(),
            _ => {}
        });
    }
    Ok(())
}
