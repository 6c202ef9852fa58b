//! The client's end of a connection to a peer replica: mutual TLS, and then HTTP/2.

use std::io;

use bytes::Bytes;
use h2::client::{Connection, SendRequest};
use spokegate_api::Address;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};
use tokio_rustls::client::TlsStream;

use super::config::HubTls;
use crate::{
    net,
    protocol::{self, PEER_ALPN},
};

/// The caller connects `tcp`, since a refused connection and a failed handshake say different things about a peer. It
/// must also drive the returned connection.
pub(super) async fn handshake<T: AsyncRead + AsyncWrite + Unpin>(
    tls: &HubTls,
    address: &Address,
    tcp: T,
) -> io::Result<(SendRequest<Bytes>, Connection<TlsStream<T>, Bytes>)> {
    let start = Instant::now();
    let stream = protocol::connector(&tls.peer_client, &[PEER_ALPN]).connect(address.server_name()?, tcp).await?;
    net::http2_client(start.elapsed()).handshake(stream).await.map_err(io::Error::other)
}
