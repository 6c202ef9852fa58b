//! Starts hubs and agents, and holds the inputs that the rest of the sidecar would feed them.

mod names;
mod network;
mod pki;
mod wait;

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures::FutureExt;
pub use names::{id, name};
pub use network::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use pki::Pki;
use prometheus_client::registry::Registry;
use rustls::{ClientConfig, ClientConnection};
use spokegate_api::address::Address;
use spokegate_tunnel::*;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::watch,
    time::{sleep, timeout},
};
pub use wait::in_time;

pub async fn until(mut condition: impl FnMut() -> bool) {
    in_time(async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// The clusters `edge` and `core`, each enrolled under `id(1)`.
pub struct Rig {
    pub pki: Pki,
    pub tls: watch::Sender<Option<Arc<HubTls>>>,
    pub peers: watch::Sender<Arc<BTreeSet<Address>>>,
    routes: watch::Sender<Option<Arc<Routes>>>,
}

pub struct Replica {
    pub hub: HubTransport,
    pub address: SocketAddr,
    pub peer_address: SocketAddr,
    upstream: PathBuf,
    registry: Registry,
    pki: Pki,
    _folder: TempDir,
}

pub struct Spoke {
    pub agent: AgentTransport,
    pub tls: watch::Sender<Option<Arc<ClientConfig>>>,
    pub addresses: watch::Sender<Arc<Vec<Address>>>,
    registry: Registry,
    _folder: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        // Both ends of every connection are in this process, and the usual soft limit is 1,024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most.min(16_384), most).unwrap();
        let pki = Pki::new();
        let route = Route { enrolment: Some(id(1)), ..Route::default() };
        let routes = Routes::from([(name("edge"), route.clone()), (name("core"), route)]);
        Self {
            tls: watch::Sender::new(Some(pki.hub())),
            peers: watch::Sender::default(),
            routes: watch::Sender::new(Some(routes.into())),
            pki,
        }
    }

    pub fn routes(&self, change: impl FnOnce(&mut Routes)) {
        self.routes.send_modify(|routes| change(Arc::make_mut(routes.as_mut().unwrap())));
    }

    pub fn route(&self, cluster: &str, change: impl FnOnce(&mut Route)) {
        self.routes(|routes| change(routes.entry(name(cluster)).or_default()));
    }

    pub async fn hub(&self) -> Replica {
        self.hub_with(false).await
    }

    pub async fn hub_with(&self, proxy_protocol: bool) -> Replica {
        let folder = TempDir::new().unwrap();
        let ((tunnels, address), (peers, peer_address)) = (listen().await, listen().await);
        self.peers.send_modify(|peers| Arc::make_mut(peers).extend([peer_address.into()]));
        let (upstream, mut registry) = (folder.path().join("upstream.sock"), Registry::default());
        let config = HubTransportConfig {
            tunnels,
            peers,
            upstream: upstream.clone(),
            proxy_protocol,
            tls: self.tls.subscribe(),
            routes: self.routes.subscribe(),
            peer_addresses: self.peers.subscribe(),
        };
        let hub = HubTransport::start(config, &mut registry).unwrap();
        in_time(hub.wait_for_peers()).await;
        Replica { hub, address, peer_address, upstream, registry, pki: self.pki.clone(), _folder: folder }
    }

    /// A joined agent with a tunnel up. Its Envoy greets with `greeting`.
    pub async fn agent(&self, cluster: &str, greeting: u8, hub: SocketAddr) -> Spoke {
        let spoke = Spoke::start(self.pki.agent(cluster, 1, TunnelScope::Full), greeting, &[hub], Proxy::none()).await;
        spoke.up().await;
        spoke
    }
}

impl Replica {
    /// Connects as the hub's Envoy does. `None` if the socket is closed.
    pub async fn envoy(&self, cluster: &str, enrolment: u8) -> Option<(u8, UnixStream)> {
        let server_name = name(cluster).data_server_name(&id(enrolment)).try_into().unwrap();
        let mut hello = Vec::new();
        ClientConnection::new(self.pki.client(), server_name).unwrap().write_tls(&mut hello).unwrap();
        let mut socket = UnixStream::connect(&self.upstream).await.unwrap();
        socket.write_all(&hello).await.unwrap();
        let greeting = in_time(socket.read_u8()).await.ok()?;
        let mut echo = vec![0; hello.len()];
        in_time(socket.read_exact(&mut echo)).await.unwrap();
        assert_eq!(echo, hello);
        Some((greeting, socket))
    }

    /// The greeting of whoever answers, and the open connection.
    pub async fn dial(&self, cluster: &str, target: DialTarget) -> Result<(u8, ByteStream), DialError> {
        let mut channel = self.hub.dial(&name(cluster), target).await?;
        Ok((in_time(channel.read_u8()).await.unwrap(), channel))
    }

    pub fn connectivity(&self, cluster: &str) -> Option<Connectivity> {
        self.hub.connected().borrow().get(cluster).copied()
    }

    pub fn metric(&self, series: &str) -> u64 {
        metric(&self.registry, series)
    }
}

impl Spoke {
    /// Its control server greets with `c`. Its one raw destination, `api:443`, greets with `r`.
    pub async fn start(tls: Arc<ClientConfig>, greeting: u8, hubs: &[SocketAddr], proxy: Proxy) -> Self {
        Self::saying(Hello::default(), tls, greeting, hubs, proxy).await
    }

    pub async fn saying(hello: Hello, tls: Arc<ClientConfig>, greeting: u8, hubs: &[SocketAddr], proxy: Proxy) -> Self {
        let hello = watch::channel(hello).1;
        let folder = TempDir::new().unwrap();
        let control = folder.path().join("control.sock");
        let listener = UnixListener::bind(&control).unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(echo(socket, b'c'));
            }
        });
        let (envoy, api) = (echo_server(greeting).await, echo_server(b'r').await);
        let raw: RawDialPolicy = Arc::new(move |asked| {
            let allowed = asked.to_string() == "api:443";
            async move { if allowed { Ok(vec![api.into()]) } else { Err(format!("{asked} is not allowed")) } }.boxed()
        });
        let tls = watch::Sender::new(Some(tls));
        let addresses = watch::Sender::new(Arc::new(hubs.iter().map(|hub| Address::from(*hub)).collect()));
        let config = AgentTransportConfig {
            tls: tls.subscribe(),
            addresses: addresses.subscribe(),
            hello,
            proxy,
            data: envoy,
            control,
            raw,
        };
        let mut registry = Registry::default();
        Self { agent: AgentTransport::start(config, &mut registry), tls, addresses, registry, _folder: folder }
    }

    pub async fn up(&self) {
        in_time(self.agent.status().wait_for(Result::is_ok)).await.unwrap();
    }

    /// Waits until the agent is down for a reason that has these words.
    pub async fn says(&self, words: &str) {
        let mut status = self.agent.status();
        let said = status.wait_for(|status| status.as_ref().is_err_and(|why| why.contains(words)));
        let in_time = timeout(Duration::from_secs(60), said).await.is_ok();
        assert!(in_time, "expected {words:?}, but the status is {:?}", *status.borrow());
    }

    pub fn metric(&self, series: &str) -> u64 {
        metric(&self.registry, series)
    }
}

fn metric(registry: &Registry, series: &str) -> u64 {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).unwrap();
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}
