//! The socket on which the hub's Envoy starts TLS to an agent. The server name picks the cluster;
//! from then on the sidecar only copies ciphertext.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use rustls::server::Acceptor;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use super::{dial::DialScope, handshake_time, outage, shared::Shared};
use crate::{
    listener::{ACCEPT_RETRY_DELAY, HANDSHAKE_TIMEOUT},
    route::DialTarget,
    stream::{ByteStream, relay},
};

/// Envoy's is under 2 KiB, with a post-quantum key share.
const MAX_HELLO: usize = 16 * 1024;
/// Lets the cause of a failure reach the filter before the failure does, or a new route the registry before the retry.
const FEED_DELAY: Duration = Duration::from_millis(50);
/// The kernel doubles it. At its default, which is half of that, Envoy and the sidecar take turns so often that a
/// download costs a tenth more CPU.
const HTTP2_SEND_BUFFER: usize = 208 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct ClientHello {
    server_name: String,
    offers_http2: bool,
    /// Every byte that was read.
    pub bytes: Bytes,
}

pub(super) async fn serve(shared: Arc<Shared>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((envoy, _)) => {
                let hub = shared.clone();
                shared.tasks.spawn_isolated(async move {
                    if let Some((envoy, agent)) = Box::pin(route(&hub, envoy)).await {
                        relay(envoy, agent, &hub.relay).await;
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection from Envoy");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// `None` closes the socket, and the filter then answers with the cause.
async fn route(shared: &Arc<Shared>, mut envoy: UnixStream) -> Option<(ByteStream, ByteStream)> {
    let ClientHello { server_name, offers_http2, bytes: hello } =
        timeout(HANDSHAKE_TIMEOUT, read_hello(&mut envoy)).await.ok()??;
    // Envoy never stops reading these. An upgrade whose caller has stalled would keep the whole buffer filled.
    if offers_http2 {
        let _ = SockRef::from(&envoy).set_send_buffer_size(HTTP2_SEND_BUFFER);
    }
    if let Some(cluster) = shared.registry.cluster_of(&server_name).filter(|it| !shared.registry.is_offline(it)) {
        match shared.dial_sending(&cluster, &DialTarget::Data, DialScope::AnyTransport, hello.clone()).await {
            Ok(mut agent) => {
                handshake_time::record(shared, &cluster, &mut agent, hello).await;
                return Some((ByteStream::over(envoy), agent));
            }
            Err(error) => outage::record_dial_failure(shared, &cluster, &error),
        }
    }
    sleep(FEED_DELAY).await;
    None
}

/// `None` unless it has a server name.
pub(crate) async fn read_hello(client: &mut (impl AsyncRead + Unpin)) -> Option<ClientHello> {
    let mut acceptor = Acceptor::default();
    let mut buffer = BytesMut::with_capacity(2048);
    while buffer.len() < MAX_HELLO {
        let read = client.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        let mut unparsed = &buffer[buffer.len() - read..];
        while !unparsed.is_empty() {
            acceptor.read_tls(&mut unparsed).ok().filter(|taken| *taken > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let hello = accepted.client_hello();
                let offers_http2 = hello.alpn().is_some_and(|mut protocols| protocols.any(|name| name == b"h2"));
                return Some(ClientHello {
                    server_name: hello.server_name()?.into(),
                    offers_http2,
                    bytes: buffer.freeze(),
                });
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::{prelude::*, sample::Index};
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello(name: &str, fragment: Option<usize>) -> Vec<u8> {
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.max_fragment_size = fragment;
        let mut client = ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        while client.wants_write() {
            client.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    #[test]
    fn rejects_client_hello_without_sni_and_non_tls_input() {
        for bytes in [hello("192.0.2.1", None), b"GET / HTTP/1.1\r\n\r\n".into(), Vec::new()] {
            assert_eq!(block_on(read_hello(&mut bytes.as_slice())), None);
        }
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn finds_sni_in_a_fragmented_client_hello(
            name in "[a-z]{1,32}\\.[a-z]{1,56}",
            fragment in proptest::option::of(64usize..512),
            split: Index,
        ) {
            let bytes = hello(&name, fragment);
            let (first, second) = bytes.split_at(split.index(bytes.len()));
            let expected = ClientHello { server_name: name, offers_http2: false, bytes: bytes.clone().into() };
            prop_assert_eq!(block_on(read_hello(&mut first.chain(second))), Some(expected));
        }

        #[test]
        fn corrupt_client_hello_is_rejected_or_replayed_unchanged(at: Index, byte: u8) {
            let mut bytes = hello("edge.example", None);
            *at.get_mut(&mut bytes) = byte;
            let outcome = block_on(read_hello(&mut bytes.as_slice()));
            prop_assume!(outcome.is_some());
            prop_assert!(bytes.starts_with(&outcome.unwrap().bytes));
        }
    }
}
