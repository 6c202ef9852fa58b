//! Thousands of identical requests that arrive at once.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, poll, stream};
use h2::{RecvStream, client::ResponseFuture};
use http::{Request, Response, header};
use tokio::task::{JoinSet, unconstrained};

use super::Client;
use crate::with_timeout;

/// The hub's limit.
const STREAMS_PER_CONNECTION: usize = 250;

/// Its connections close when it is dropped.
pub struct Burst {
    /// How many requests it has.
    pub count: usize,
    pending: Vec<ResponseFuture>,
    responses: Vec<Response<RecvStream>>,
    _connections: JoinSet<()>,
}

impl Client {
    /// GETs over HTTP/2. All are encoded before the first is sent, so this client's speed does not spread them.
    pub async fn burst(&self, count: usize, target: &str, headers: &[(&str, &str)]) -> Result<Burst> {
        let mut request = Request::get(format!("https://{}{target}", self.authority()));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(())?;
        let (client, mut pending, mut encoded) = (self.http2(), Vec::new(), Vec::new());
        while pending.len() < count {
            let (local, remote) = tokio::io::duplex(1 << 20);
            let mut builder = h2::client::Builder::new();
            builder.initial_connection_window_size(1 << 24);
            let (sender, mut connection) = builder.handshake::<_, &[u8]>(local).await?;
            for _ in 0..STREAMS_PER_CONNECTION.min(count - pending.len()) {
                pending.push(sender.clone().send_request(request.clone(), true)?.0);
            }
            let _ = unconstrained(async { poll!(&mut connection) }).await;
            encoded.push((connection, remote));
        }
        let dials = stream::repeat_with(|| client.dial()).take(encoded.len()).buffered(8);
        let mut connections = JoinSet::new();
        for (mut socket, (connection, mut remote)) in dials.try_collect::<Vec<_>>().await?.into_iter().zip(encoded) {
            connections.spawn(async move { _ = tokio::io::copy_bidirectional(&mut remote, &mut socket).await });
            connections.spawn(async move { _ = connection.await });
        }
        Ok(Burst { count, pending, responses: Vec::new(), _connections: connections })
    }
}

impl Burst {
    /// Waits for the head of each response, and counts them by status.
    pub async fn statuses(&mut self) -> Result<BTreeMap<u16, usize>> {
        self.responses.extend(with_timeout("the responses to a burst", try_join_all(self.pending.drain(..))).await??);
        let mut counts = BTreeMap::new();
        self.responses.iter().for_each(|response| *counts.entry(response.status().as_u16()).or_default() += 1);
        Ok(counts)
    }

    /// The status of the response to the first request. It is safe to cancel.
    pub async fn first_status(&mut self) -> Result<u16> {
        let response = (&mut self.pending[0]).await?;
        drop(self.pending.swap_remove(0));
        Ok(self.responses.push_mut(response).status().as_u16())
    }

    /// The start of the body of a response with this status, if there was one.
    pub async fn sample(&mut self, status: u16) -> Option<String> {
        let response = self.responses.iter_mut().find(|response| response.status() == status)?;
        Some(String::from_utf8_lossy(&response.body_mut().data().await?.ok()?).into())
    }

    /// Waits until each response has ended, and returns how many were reset.
    pub async fn resets(mut self) -> Result<usize> {
        self.statuses().await?;
        let mut resets = 0;
        for response in &mut self.responses {
            let body = response.body_mut();
            let end = stream::poll_fn(|context| body.poll_data(context)).try_for_each(async |_| Ok(()));
            resets += usize::from(with_timeout("the end of a stream", end).await?.is_err());
        }
        Ok(resets)
    }
}
