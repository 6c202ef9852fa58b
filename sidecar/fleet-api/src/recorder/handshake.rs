//! The two HTTP/1.1 upgrades of a session: the one that Envoy asks of the recorder, and the one at the inner listener.

use std::path::Path;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use spokegate_supervisor::spawn_isolated;
use spokegate_types::{
    header_names::TICKET,
    recording::{FRAMING_HEADER, OUTCOME_HEADER, RECORDED, SESSION_HEADER, Session},
};
use tokio::net::UnixStream;

use super::relay::Peer;
use crate::clusters::BoxError;

/// Envoy's limit, and the few that it adds.
const MAX_HEADERS: usize = 1100;

pub fn session(request: &HeaderMap) -> Option<Session> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(request.get(SESSION_HEADER)?).ok()?).ok()
}

/// Shows the ticket, for which Envoy sends the caller's own request to the cluster.
pub async fn redeem(socket: &Path, outer: &http::request::Parts) -> Result<Response<Incoming>, BoxError> {
    let mut request = Request::new(Empty::<Bytes>::new());
    *request.method_mut() = outer.method.clone();
    for name in ["host", "connection", "upgrade", "content-length", TICKET, FRAMING_HEADER] {
        if let Some(value) = outer.headers.get(name) {
            request.headers_mut().insert(header::HeaderName::from_static(name), value.clone());
        }
    }
    request.headers_mut().insert(OUTCOME_HEADER, HeaderValue::from_static(RECORDED));
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut sender, connection) = http1::Builder::new().max_headers(MAX_HEADERS).handshake(stream).await?;
    // It ends with the upgrade, or once the response is dropped.
    spawn_isolated(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

/// The same test as the filter's: the agent has echoed the nonce, which no server sees.
pub fn is_framed(request: &HeaderMap, response: &HeaderMap) -> bool {
    request.get(FRAMING_HEADER).is_some_and(|nonce| response.get(FRAMING_HEADER) == Some(nonce))
}

pub async fn peer(upgrade: OnUpgrade) -> Option<Peer> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<UnixStream>>().ok()?;
    Some(Peer { stream: parts.io.into_inner(), unread: parts.read_buf })
}
