//! Accepts TCP connections, and limits the number and duration of unauthenticated ones.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// Ample for a satellite link with loss.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Concurrent handshakes. Further connections wait in the kernel's accept queue.
const MAX_HANDSHAKES: usize = 512;
/// At the limit, a handshake older than this is evicted. Idle connections thus cannot lock agents out, and agents that
/// all reconnect at once do not evict each other.
const MIN_EVICTION_AGE: Duration = Duration::from_secs(2);
/// After a failed `accept`, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    tcp: TcpListener,
    permits: Arc<Semaphore>,
    saturated: Arc<Notify>,
}

/// Held by a connection until it has presented a certificate.
pub(crate) struct HandshakePermit {
    _permit: OwnedSemaphorePermit,
    saturated: Arc<Notify>,
}

pub(crate) type Accepted = (TcpStream, SocketAddr, HandshakePermit);

impl Listener {
    pub fn new(tcp: TcpListener) -> Self {
        Self { tcp, permits: Arc::new(Semaphore::new(MAX_HANDSHAKES)), saturated: Arc::default() }
    }

    pub async fn accept(&self) -> Accepted {
        let (tcp, from) = loop {
            match self.tcp.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        };
        crate::net::set_socket_options(&tcp);
        loop {
            if self.permits.available_permits() == 0 {
                self.saturated.notify_one();
            }
            if let Ok(Ok(permit)) = timeout(ACCEPT_RETRY_DELAY, self.permits.clone().acquire_owned()).await {
                return (tcp, from, HandshakePermit { _permit: permit, saturated: self.saturated.clone() });
            }
        }
    }
}

impl HandshakePermit {
    pub async fn run_handshake<T>(self, handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let evicted = async {
            sleep(MIN_EVICTION_AGE).await;
            self.saturated.notified().await;
        };
        tokio::select! {
            // Boxed, so that the handshake's state is freed while the tunnel's task lives on.
            result = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)) => result?,
            () = evicted => Err(io::Error::new(io::ErrorKind::TimedOut, "too many handshakes at once")),
        }
    }
}
