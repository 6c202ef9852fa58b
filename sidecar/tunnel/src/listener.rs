//! Accepts connections from strangers, and bounds what they can hold before they are known.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// Ample for a satellite link with loss.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// Connections in their handshake. The rest wait in the kernel, at no cost to us.
const MAX_STRANGERS: usize = 512;
/// When all places are taken, a handshake older than this gives way. So silent connections cannot
/// lock agents out, and a fleet that returns all at once does not evict itself.
const PATIENCE: Duration = Duration::from_secs(2);
/// After a failed `accept`, which mostly means that descriptors have run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    tcp: TcpListener,
    places: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

/// A place among the connections that have not yet shown a certificate.
pub(crate) struct Stranger {
    _place: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
}

impl Listener {
    pub fn new(tcp: TcpListener) -> Self {
        Self { tcp, places: Arc::new(Semaphore::new(MAX_STRANGERS)), crowded: Arc::default() }
    }

    pub async fn accept(&self) -> (TcpStream, SocketAddr, Stranger) {
        let (tcp, from) = loop {
            match self.tcp.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        };
        crate::wire::tune(&tcp);
        loop {
            if self.places.available_permits() == 0 {
                self.crowded.notify_one();
            }
            if let Ok(Ok(place)) = timeout(ACCEPT_PAUSE, self.places.clone().acquire_owned()).await {
                return (tcp, from, Stranger { _place: place, crowded: self.crowded.clone() });
            }
        }
    }
}

impl Stranger {
    pub async fn within_limits<T>(self, handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let evicted = async {
            sleep(PATIENCE).await;
            self.crowded.notified().await;
        };
        tokio::select! {
            // Boxed, or the task would keep room for a handshake for as long as its tunnel lives.
            outcome = timeout(HANDSHAKE, Box::pin(handshake)) => outcome?,
            () = evicted => Err(io::Error::new(io::ErrorKind::TimedOut, "too many handshakes at once")),
        }
    }
}
