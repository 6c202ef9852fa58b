//! Puts one question to every other replica, and answers theirs. This crate reads neither question nor answer.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use h2::{RecvStream, server::SendResponse};
use http::{Request, Response};
use spokegate_api::Address;
use tokio::time::timeout;

use super::{peer_client, peer_contact::INSTANCE_HEADER, shared::Shared};
use crate::net;

pub(super) const QUERY_URI: &str = "https://spokegate.invalid/query";
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Gives this replica's answer to a question.
pub(super) type AnswerPeers = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

/// Asks those that are listed, and those that have left the list to stop, and still hold streams.
pub(super) async fn ask_all(shared: &Shared, question: Bytes) -> Vec<(Address, io::Result<Vec<u8>>)> {
    let mut addresses = shared.peer_addresses.borrow().as_ref().clone();
    addresses.extend(shared.registry.linked_peers());
    let ask = async |address: Address| {
        let silent = |_| Err(io::Error::other(format!("it did not answer within {} s", TIMEOUT.as_secs())));
        let answer = timeout(TIMEOUT, exchange(shared, &address, question.clone())).await.unwrap_or_else(silent);
        Some((address, answer.transpose()?))
    };
    join_all(addresses.into_iter().map(ask)).await.into_iter().flatten().collect()
}

/// `None` if the address is this replica's own.
async fn exchange(shared: &Shared, address: &Address, question: Bytes) -> io::Result<Option<Vec<u8>>> {
    let tls = shared.tls.borrow().clone().ok_or(io::ErrorKind::NotConnected)?;
    let tcp = net::connect(address).await?;
    let (mut sender, connection) = peer_client::handshake(&tls, address, tcp).await?;
    let request = Request::post(QUERY_URI).body(()).map_err(io::Error::other)?;
    let (response, mut send) = sender.send_request(request, false).map_err(io::Error::other)?;
    send.send_data(question, true).map_err(io::Error::other)?;
    let answer = async {
        let (head, body) = response.await.map_err(io::Error::other)?.into_parts();
        match head.headers.get(INSTANCE_HEADER) {
            Some(instance) if *instance == shared.instance.to_string() => Ok(None),
            Some(_) => read(body).await.map(Some),
            None => Err(io::Error::other("it runs an earlier release")),
        }
    };
    tokio::select! {
        answer = answer => answer,
        _ = connection => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

pub(super) async fn answer(shared: Arc<Shared>, question: RecvStream, mut respond: SendResponse<Bytes>) {
    let (Ok(Ok(question)), Some(answer)) = (timeout(TIMEOUT, read(question)).await, shared.answer_peers.get()) else {
        return respond.send_reset(h2::Reason::REFUSED_STREAM);
    };
    let mut response = Response::new(());
    response.headers_mut().insert(INSTANCE_HEADER, shared.instance.into());
    _ = respond.send_response(response, false).and_then(|mut send| send.send_data(answer(&question).into(), true));
}

async fn read(mut body: RecvStream) -> io::Result<Vec<u8>> {
    let mut message = Vec::new();
    while let Some(chunk) = body.data().await.transpose().map_err(io::Error::other)? {
        message.extend_from_slice(&chunk);
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("its answer is longer than {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        body.flow_control().release_capacity(chunk.len()).map_err(io::Error::other)?;
    }
    Ok(message)
}
