//! Asks each peer how long ago it last had contact with the API server, and answers the same question.
//!
//! Only a replica that has lost contact asks, on a connection of its own, so this costs nothing otherwise.

use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use spokegate_api::Address;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};

use super::{peer_client, shared::Shared};
use crate::net;

pub(super) const CONTACT_URI: &str = "https://spokegate.invalid/contact";
/// The sender's `Shared::instance`.
pub(super) const INSTANCE_HEADER: &str = "spokegate-instance";
/// In milliseconds.
const AGE_HEADER: &str = "spokegate-contact-age";
const TIMEOUT: Duration = Duration::from_secs(2);

/// What is known of one peer's contact with the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerContact {
    /// Its caches were last current this long ago.
    Age(Duration),
    /// Its address refuses connections, or accepts them and completes no handshake, as after a restart in an outage.
    Down,
    /// It may be serving: it cannot be reached, it is not listed, or it is a 0.1.0 replica.
    Unknown,
}

/// The sender of a watch request counts as a peer until the result is dropped.
pub(super) fn add_watcher(shared: &Shared, headers: &HeaderMap) -> Arc<Option<u64>> {
    let instance = Arc::new(number(headers, INSTANCE_HEADER));
    shared.watchers.send_modify(|watchers| {
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(Arc::downgrade(&instance));
    });
    instance
}

pub(super) async fn ask_all(shared: &Shared) -> Vec<(Option<Address>, PeerContact)> {
    let listed = shared.peer_addresses.borrow().clone();
    let answers = join_all(listed.iter().map(|address| ask(shared, address))).await;
    let has_answered = |instance: u64| answers.iter().any(|(answered, _)| *answered == Some(instance));
    let watchers: Vec<_> = shared.watchers.borrow().iter().filter_map(Weak::upgrade).collect();
    let unlisted = watchers.iter().filter(|instance| !instance.is_some_and(has_answered));
    let others = listed.iter().zip(&answers).filter(|(_, (instance, _))| *instance != Some(shared.instance));
    let others = others.map(|(address, (_, contact))| (Some(address.clone()), *contact));
    others.chain(unlisted.map(|_| (None, PeerContact::Unknown))).collect()
}

pub(super) fn answer(shared: &Shared, mut respond: SendResponse<Bytes>) {
    let mut response = Response::new(());
    response.headers_mut().insert(INSTANCE_HEADER, shared.instance.into());
    if let Some(current_at) = *shared.api_contact.borrow() {
        response.headers_mut().insert(AGE_HEADER, (current_at.elapsed().as_millis() as u64).into());
    }
    let _ = respond.send_response(response, true);
}

/// The peer's instance, if it gave one, and its answer.
async fn ask(shared: &Shared, address: &Address) -> (Option<u64>, PeerContact) {
    let deadline = Instant::now() + TIMEOUT;
    let tcp = match timeout_at(deadline, net::connect(address)).await {
        Ok(Ok(tcp)) => tcp,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return (None, PeerContact::Down),
        _ => return (None, PeerContact::Unknown),
    };
    match timeout_at(deadline, exchange(shared, address, tcp)).await {
        Ok(Ok(headers)) => {
            let age = number(&headers, AGE_HEADER).map(Duration::from_millis);
            (number(&headers, INSTANCE_HEADER), age.map_or(PeerContact::Unknown, PeerContact::Age))
        }
        Ok(Err(_)) => (None, PeerContact::Unknown),
        Err(_) => (None, PeerContact::Down),
    }
}

async fn exchange(shared: &Shared, address: &Address, tcp: TcpStream) -> io::Result<HeaderMap> {
    let tls = shared.tls.borrow().clone().ok_or(io::ErrorKind::NotConnected)?;
    let (mut sender, connection) = peer_client::handshake(&tls, address, tcp).await?;
    let request = Request::get(CONTACT_URI).body(()).map_err(io::Error::other)?;
    let (response, _send) = sender.send_request(request, true).map_err(io::Error::other)?;
    tokio::select! {
        response = response => Ok(response.map_err(io::Error::other)?.into_parts().0.headers),
        _ = connection => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
