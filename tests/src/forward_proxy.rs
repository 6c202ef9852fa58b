//! A CONNECT proxy for `HTTPS_PROXY` that injects WAN faults: latency, and expired NAT entries.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::Task;

const CREDENTIALS: &str = "agent:proxy-password";

/// Requires Basic authentication, and allows one destination only.
pub struct ForwardProxy {
    pub(crate) address: SocketAddr,
    state: Arc<State>,
    _server: Task,
}

struct State {
    destination: SocketAddr,
    delay: Duration,
    connections: AtomicUsize,
    blackhole: watch::Sender<()>,
}

impl ForwardProxy {
    pub fn start(destination: SocketAddr, round_trip: Duration) -> Result<Self> {
        let blackhole = watch::Sender::new(());
        let state = Arc::new(State { destination, delay: round_trip / 2, connections: 0.into(), blackhole });
        let shared = state.clone();
        let (server, address) =
            Task::listen((Ipv4Addr::LOCALHOST, 0).into(), move |client| shared.clone().serve(client))?;
        Ok(Self { address, state, _server: server })
    }

    pub fn url(&self) -> String {
        format!("http://{CREDENTIALS}@{}", self.address)
    }

    /// The number of tunnels established so far.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }

    /// Stops forwarding on open connections without closing them.
    pub fn blackhole(&self) {
        self.state.blackhole.send_replace(());
    }
}

impl State {
    async fn serve(self: Arc<Self>, mut client: TcpStream) -> Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(client.read_u8().await?.into());
        }
        ensure!(head.starts_with(&format!("CONNECT {} ", self.destination)), "another destination: {head}");
        if !head.contains(&format!(": Basic {}\r\n", BASE64_STANDARD.encode(CREDENTIALS))) {
            return Ok(client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await?);
        }
        let mut server = TcpStream::connect(self.destination).await?;
        server.set_nodelay(true)?;
        let mut blackholed = self.blackhole.subscribe();
        self.connections.fetch_add(1, Ordering::Relaxed);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let both = async {
            tokio::try_join!(self.copy_delayed(from_client, to_server), self.copy_delayed(from_server, to_client))
        };
        tokio::select! {
            ended = both => ended.map(drop),
            _ = blackholed.changed() => std::future::pending().await,
        }
    }

    /// Delays each chunk, with no limit on the number in flight.
    async fn copy_delayed(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
        let (queue, mut due) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(64 * 1024);
                if from.read_buf(&mut buffer).await? == 0 {
                    return anyhow::Ok(());
                }
                queue.send((Instant::now() + self.delay, buffer.split()))?;
            }
        };
        let write = async {
            while let Some((at, chunk)) = due.recv().await {
                if at > Instant::now() {
                    sleep_until(at).await;
                }
                to.write_all(&chunk).await?;
            }
            Ok(to.shutdown().await?)
        };
        tokio::try_join!(read, write).map(drop)
    }
}
