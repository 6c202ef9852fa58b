//! A TCP load balancer, in place of a cloud's, in front of the hub replicas.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail};
use tokio::net::TcpStream;

use crate::Task;

/// Round robin. Open connections survive the removal of their backend.
pub struct Balancer {
    pub address: SocketAddr,
    backends: Arc<Mutex<Backends>>,
    _server: Task,
}

#[derive(Default)]
struct Backends {
    addresses: Vec<SocketAddr>,
    next: usize,
}

impl Balancer {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let backends = Arc::<Mutex<Backends>>::default();
        let shared = backends.clone();
        let (server, address) =
            Task::listen(address, move |client| relay(client, shared.lock().unwrap().round_robin()))?;
        Ok(Self { address, backends, _server: server })
    }

    pub fn set_backends(&self, addresses: Vec<SocketAddr>) {
        self.backends.lock().unwrap().addresses = addresses;
    }
}

impl Backends {
    fn round_robin(&mut self) -> Vec<SocketAddr> {
        self.next += 1;
        let mut order = self.addresses.clone();
        order.rotate_left(self.next.checked_rem(self.addresses.len()).unwrap_or(0));
        order
    }
}

async fn relay(mut client: TcpStream, backends: Vec<SocketAddr>) -> Result<()> {
    for backend in backends {
        if let Ok(mut server) = TcpStream::connect(backend).await {
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            return Ok(());
        }
    }
    bail!("no backend accepts connections")
}
