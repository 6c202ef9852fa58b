//! The HTTP/2 protocol between hub, agent and peers.
//!
//! On a tunnel the hub is the client. Its first request is the session, which admits or refuses the
//! agent and then carries [`Signal`]s. Each later one is a CONNECT. ALPN names the version.

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, SendStream, client::SendRequest, server::SendResponse};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use rustls::{ClientConfig, ServerConfig};
use spokegate_types::terminal_controls;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    link::Link,
    route::DialTarget,
    stream::{ByteStream, Http2},
};

/// In this version the agent sends a [`crate::Hello`] before HTTP/2 starts.
pub(crate) const HELLO_ALPN: &[u8] = b"spokegate-tunnel/2";
pub(crate) const TUNNEL_ALPN: &[&[u8]] = &[HELLO_ALPN, b"spokegate-tunnel/1"];
pub(crate) const PEER_ALPN: &[u8] = b"spokegate-peer/1";

const SESSION_URI: &str = "https://spokegate.invalid/session";
pub(crate) const WATCH_URI: &str = "https://spokegate.invalid/tunnels";
/// For a CONNECT whose target has no authority.
const PLACEHOLDER_AUTHORITY: &str = "spokegate.invalid:1";
const TARGET_HEADER: &str = "spokegate-target";
const REASON_HEADER: &str = "spokegate-reason";
/// These two turn a CONNECT for an agent into one for the peer that has its tunnel.
pub(crate) const CLUSTER_HEADER: &str = "spokegate-cluster";
pub(crate) const ENROLMENT_HEADER: &str = "spokegate-enrolment";
/// How many bytes follow a CONNECT without waiting for its response. A peer sends them on with its own.
const OPENING_HEADER: &str = "spokegate-opening";
/// Above the longest ClientHello that the hub reads.
const MAX_OPENING_BYTES: usize = 64 * 1024;
/// A reason is remote input that ends up in logs and conditions.
const MAX_REASON_CHARS: usize = 512;

/// A resumed session would skip the check of a certificate whose CA has since been dropped.
pub(crate) fn acceptor(config: &ServerConfig, protocols: &[&[u8]]) -> TlsAcceptor {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config).into()
}

pub(crate) fn connector(config: &ClientConfig, protocols: &[&[u8]]) -> TlsConnector {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config).into()
}

/// One byte on the session. An unknown one is skipped, so that a later release can add some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Signal {
    /// Hub: open a tunnel to another replica.
    Reconnect = b'M',
    /// Agent: this replica is stopping, so use this tunnel only if there is no other.
    Draining = b'L',
    /// Hub: acknowledges `Draining`.
    DrainAck = b'H',
    /// Agent: a newer tunnel is up, so close this one when its streams are done.
    Replaced = b'R',
    /// Agent: this replica cannot serve, so use this tunnel only if there is no other. At most once per tunnel.
    Unready = b'U',
    /// Agent: cancels `Unready`.
    Serving = b'S',
}

impl Signal {
    const ALL: [Self; 6] =
        [Self::Reconnect, Self::Draining, Self::DrainAck, Self::Replaced, Self::Unready, Self::Serving];
}

pub(crate) struct Session {
    send: SendStream<Bytes>,
    recv: RecvStream,
    buffered: Bytes,
}

impl Session {
    pub fn new(send: SendStream<Bytes>, recv: RecvStream) -> Self {
        Self { send, recv, buffered: Bytes::new() }
    }

    pub fn request(refusal: Option<&str>) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static(SESSION_URI);
        if let Some(text) = refusal {
            request.headers_mut().insert(REASON_HEADER, reason_value(text));
        }
        request
    }

    /// Fails only if the connection is closed, which the connection's task reports.
    pub fn send(&mut self, signal: Signal) {
        let _ = self.send.send_data(Bytes::from(vec![signal as u8]), false);
    }

    /// `None` when the session is over.
    pub async fn recv(&mut self) -> Option<Signal> {
        loop {
            while self.buffered.is_empty() {
                self.buffered = self.recv.data().await?.ok()?;
                self.recv.flow_control().release_capacity(self.buffered.len()).ok()?;
            }
            let byte = self.buffered.split_to(1)[0];
            if let Some(signal) = Signal::ALL.into_iter().find(|signal| *signal as u8 == byte) {
                return Some(signal);
            }
        }
    }
}

fn sanitize(text: &str) -> String {
    terminal_controls::blank(text, MAX_REASON_CHARS).trim().into()
}

fn reason_value(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(sanitize(text).as_bytes()).unwrap_or(HeaderValue::from_static("no reason"))
}

pub(crate) fn reason(headers: &HeaderMap) -> Option<String> {
    headers.get(REASON_HEADER).map(|value| sanitize(&String::from_utf8_lossy(value.as_bytes())))
}

pub(crate) fn connect_request(target: &DialTarget) -> http::request::Builder {
    let (kind, authority) = match target {
        DialTarget::Data => ("data", PLACEHOLDER_AUTHORITY.into()),
        DialTarget::Control => ("control", PLACEHOLDER_AUTHORITY.into()),
        DialTarget::Join => ("join", PLACEHOLDER_AUTHORITY.into()),
        DialTarget::Raw(address) => ("raw", address.to_string()),
    };
    Request::connect(authority).header(TARGET_HEADER, kind)
}

pub(crate) fn parse_target<B>(request: &Request<B>) -> Option<DialTarget> {
    match request.headers().get(TARGET_HEADER).filter(|_| request.method() == Method::CONNECT)?.as_bytes() {
        b"data" => Some(DialTarget::Data),
        b"control" => Some(DialTarget::Control),
        b"join" => Some(DialTarget::Join),
        b"raw" => request.uri().authority()?.as_str().parse().ok().map(DialTarget::Raw),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    /// The agent rejected the dial, so a retry will not help.
    #[error("{0}")]
    Rejected(String),
    /// The path to the agent failed. Another may work.
    #[error("{0}")]
    Path(String),
}

impl From<h2::Error> for ConnectError {
    fn from(error: h2::Error) -> Self {
        Self::Path(sanitize(&error.to_string()))
    }
}

/// `opening` goes with the request, which saves a round trip. It is Envoy's ClientHello or nothing, and never a
/// caller's data, so it is always safe to retry on another path.
pub(crate) async fn connect(
    sender: SendRequest<Bytes>,
    link: Option<Link>,
    mut request: http::request::Builder,
    opening: &Bytes,
) -> Result<ByteStream, ConnectError> {
    if !opening.is_empty() {
        request = request.header(OPENING_HEADER, opening.len());
    }
    let request = request.body(()).map_err(|e| ConnectError::Rejected(e.to_string()))?;
    let (response, mut send) = sender.ready().await?.send_request(request, false)?;
    if !opening.is_empty() {
        // This fails only on a stream that has ended, and then the response says why.
        let _ = send.send_data(opening.clone(), false);
    }
    let response = response.await?;
    let message = || reason(response.headers()).unwrap_or_else(|| response.status().to_string());
    match response.status() {
        StatusCode::OK => Ok(ByteStream::new(Http2::new(send, response.into_body()).on_link(link))),
        StatusCode::SERVICE_UNAVAILABLE => Err(ConnectError::Path(message())),
        _ => Err(ConnectError::Rejected(message())),
    }
}

/// The bytes that came with a CONNECT. `None` if they are too many, or the stream ends before them.
pub(crate) async fn read_opening(request: &mut Request<RecvStream>) -> Option<Bytes> {
    let Some(length) = request.headers().get(OPENING_HEADER) else { return Some(Bytes::new()) };
    let length = length.to_str().ok()?.parse().ok().filter(|length| *length <= MAX_OPENING_BYTES)?;
    let mut opening = Vec::with_capacity(length);
    while opening.len() < length {
        opening.extend_from_slice(&request.body_mut().data().await?.ok()?);
    }
    request.body_mut().flow_control().release_capacity(opening.len()).ok()?;
    Some(opening.into())
}

/// On success, returns the caller's stream and the dialled one.
pub(crate) fn respond_to_connect(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    link: Option<Link>,
    dialled: Result<ByteStream, ConnectError>,
) -> Option<(ByteStream, ByteStream)> {
    let mut response = Response::new(());
    match dialled {
        Ok(dialled) => {
            let send = respond.send_response(response, false).ok()?;
            Some((ByteStream::new(Http2::new(send, request.into_body()).on_link(link)), dialled))
        }
        Err(error) => {
            *response.status_mut() = match error {
                ConnectError::Rejected(_) => StatusCode::BAD_GATEWAY,
                ConnectError::Path(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            response.headers_mut().insert(REASON_HEADER, reason_value(&error.to_string()));
            let _ = respond.send_response(response, true);
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn version_1_wire_format_is_stable() {
        let raw = DialTarget::Raw("[fd00::1]:443".parse().unwrap());
        for (target, kind, authority) in [
            (DialTarget::Data, "data", "spokegate.invalid:1"),
            (DialTarget::Control, "control", "spokegate.invalid:1"),
            (DialTarget::Join, "join", "spokegate.invalid:1"),
            (raw, "raw", "[fd00::1]:443"),
        ] {
            let request = connect_request(&target).body(()).unwrap();
            assert_eq!(request.headers()["spokegate-target"], kind);
            assert_eq!(request.uri(), authority);
            assert_eq!(parse_target(&request), Some(target));
        }
        assert_eq!(Signal::ALL.map(|signal| signal as u8), *b"MLHRUS");
        assert_eq!(Session::request(Some("no")).headers()["spokegate-reason"], "no");
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn reasons_are_truncated_to_one_line(text in "(?s).{0,700}") {
            let received = reason(Session::request(Some(&text)).headers()).unwrap();
            prop_assert_eq!(&received, &sanitize(&text));
            prop_assert!(received.chars().count() <= MAX_REASON_CHARS && !received.contains(terminal_controls::is_control));
        }
    }
}
