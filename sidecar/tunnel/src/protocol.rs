//! What hub, agent and peers say to each other. It is all plain HTTP/2.
//!
//! On a tunnel the hub is the client. Its first request is the session, which admits or refuses the
//! agent and then carries [`Signal`]s. Each later one is a CONNECT. ALPN names the version.

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, SendStream, client::SendRequest, server::SendResponse};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    route::DialTarget,
    stream::{ByteStream, Http2},
};

/// In this version the agent sends a [`crate::Hello`] before HTTP/2 starts.
pub(crate) const HELLO_ALPN: &[u8] = b"spokegate-tunnel/2";
pub(crate) const TUNNEL_ALPN: &[&[u8]] = &[HELLO_ALPN, b"spokegate-tunnel/1"];
pub(crate) const PEER_ALPN: &[u8] = b"spokegate-peer/1";

const SESSION: &str = "https://spokegate.invalid/session";
/// Stands where a CONNECT needs an authority and the target has none.
const NOWHERE: &str = "spokegate.invalid:1";
const TARGET: &str = "spokegate-target";
const REASON: &str = "spokegate-reason";
/// Characters of a reason. It comes from the other side, and ends up in logs and conditions.
const MAX_REASON: usize = 512;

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
    Move = b'M',
    /// Agent: this replica is stopping, so use this tunnel only if there is no other.
    Leaving = b'L',
    /// Hub: `Leaving` is in force.
    Heard = b'H',
    /// Agent: a newer tunnel is up, so close this one when its streams are done.
    Replaced = b'R',
    /// Agent: this replica cannot serve, so use this tunnel only if there is no other. Once for a tunnel.
    Unready = b'U',
    /// Agent: `Unready` is over.
    Serving = b'S',
}

pub(crate) struct Session {
    send: SendStream<Bytes>,
    recv: RecvStream,
    unread: Bytes,
}

impl Session {
    pub fn new(send: SendStream<Bytes>, recv: RecvStream) -> Self {
        Self { send, recv, unread: Bytes::new() }
    }

    pub fn request(refusal: Option<&str>) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static(SESSION);
        request.headers_mut().extend(refusal.map(|text| (http::HeaderName::from_static(REASON), reason_value(text))));
        request
    }

    /// A failure here is the end of the connection, which its own task reports.
    pub fn send(&mut self, signal: Signal) {
        let _ = self.send.send_data(Bytes::from(vec![signal as u8]), false);
    }

    /// `None` when the session is over.
    pub async fn recv(&mut self) -> Option<Signal> {
        loop {
            while self.unread.is_empty() {
                self.unread = self.recv.data().await?.ok()?;
                self.recv.flow_control().release_capacity(self.unread.len()).ok()?;
            }
            let byte = self.unread.split_to(1)[0];
            let known =
                [Signal::Move, Signal::Leaving, Signal::Heard, Signal::Replaced, Signal::Unready, Signal::Serving];
            if let Some(signal) = known.into_iter().find(|signal| *signal as u8 == byte) {
                return Some(signal);
            }
        }
    }
}

fn plain(text: &str) -> String {
    text.chars().take(MAX_REASON).map(|c| if c.is_control() { ' ' } else { c }).collect::<String>().trim().into()
}

fn reason_value(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(plain(text).as_bytes()).unwrap_or(HeaderValue::from_static("no reason"))
}

pub(crate) fn reason(headers: &HeaderMap) -> Option<String> {
    headers.get(REASON).map(|value| plain(&String::from_utf8_lossy(value.as_bytes())))
}

pub(crate) fn connect_request(target: &DialTarget) -> http::request::Builder {
    let (kind, authority) = match target {
        DialTarget::Data => ("data", NOWHERE.into()),
        DialTarget::Control => ("control", NOWHERE.into()),
        DialTarget::Join => ("join", NOWHERE.into()),
        DialTarget::Raw(address) => ("raw", address.to_string()),
    };
    Request::connect(authority).header(TARGET, kind)
}

pub(crate) fn target_of<B>(request: &Request<B>) -> Option<DialTarget> {
    match request.headers().get(TARGET).filter(|_| request.method() == Method::CONNECT)?.as_bytes() {
        b"data" => Some(DialTarget::Data),
        b"control" => Some(DialTarget::Control),
        b"join" => Some(DialTarget::Join),
        b"raw" => request.uri().authority()?.as_str().parse().ok().map(DialTarget::Raw),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    /// The agent itself said no, so asking again will not help.
    #[error("{0}")]
    Rejected(String),
    /// The way to the agent failed. Another may work.
    #[error("{0}")]
    Path(String),
}

impl From<h2::Error> for ConnectError {
    fn from(error: h2::Error) -> Self {
        Self::Path(plain(&error.to_string()))
    }
}

/// Sends no byte of the caller's, so it is always safe to try again elsewhere.
pub(crate) async fn connect(
    sender: SendRequest<Bytes>,
    request: http::request::Builder,
) -> Result<ByteStream, ConnectError> {
    let request = request.body(()).map_err(|e| ConnectError::Rejected(e.to_string()))?;
    let (response, send) = sender.ready().await?.send_request(request, false)?;
    let response = response.await?;
    let why = || reason(response.headers()).unwrap_or_else(|| response.status().to_string());
    match response.status() {
        StatusCode::OK => Ok(ByteStream::new(Http2::new(send, response.into_body()))),
        StatusCode::SERVICE_UNAVAILABLE => Err(ConnectError::Path(why())),
        _ => Err(ConnectError::Rejected(why())),
    }
}

/// Answers a CONNECT. On success, gives the caller's channel and the one that was dialled.
pub(crate) fn answer(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    dialled: Result<ByteStream, ConnectError>,
) -> Option<(ByteStream, ByteStream)> {
    let mut response = Response::new(());
    match dialled {
        Ok(dialled) => {
            let send = respond.send_response(response, false).ok()?;
            Some((ByteStream::new(Http2::new(send, request.into_body())), dialled))
        }
        Err(error) => {
            *response.status_mut() = match error {
                ConnectError::Rejected(_) => StatusCode::BAD_GATEWAY,
                ConnectError::Path(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            response.headers_mut().insert(REASON, reason_value(&error.to_string()));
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
    fn version_one_keeps_its_words() {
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
            assert_eq!(target_of(&request), Some(target));
        }
        assert_eq!([Signal::Move, Signal::Leaving, Signal::Heard, Signal::Replaced].map(|s| s as u8), *b"MLHR");
        assert_eq!([Signal::Unready, Signal::Serving].map(|s| s as u8), *b"US");
        assert_eq!(Session::request(Some("no")).headers()["spokegate-reason"], "no");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_reason_arrives_as_one_short_line(text in "(?s).{0,700}") {
            let heard = reason(Session::request(Some(&text)).headers()).unwrap();
            prop_assert_eq!(&heard, &plain(&text));
            prop_assert!(heard.chars().count() <= MAX_REASON && !heard.contains(char::is_control));
        }
    }
}
