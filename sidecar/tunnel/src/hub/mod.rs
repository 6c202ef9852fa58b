//! The hub's end of every transport.

mod dial;
mod directory;
mod metrics;
mod peer_link;
mod peer_server;
mod presence;
pub(crate) mod proxy_protocol;
mod tunnels;
pub(crate) mod upstream;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

pub use dial::DialError;
pub(crate) use dial::Reach;
pub(crate) use directory::MAX_STREAMS;
pub use presence::Presence;
use prometheus_client::registry::Registry;
use rustls::{ClientConfig, ServerConfig, pki_types::CertificateDer};
use spokegate_policy::names::ClusterName;
use tokio::{
    net::TcpListener,
    sync::{broadcast, watch},
    time::timeout,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use self::{directory::Directory, metrics::Metrics, presence::Offers};
use crate::{
    Address, AgentIdentity, Channel, KonnectivityConfig, Routes, Target, WrongCluster,
    stream::Traffic,
    tasks::{Tasks, changed},
};

/// How long a stopping replica waits for its agents to find another. It covers the longest pause of an
/// agent's first tunnel.
const VACATE: Duration = Duration::from_secs(5);
/// Reports beyond this many are dropped while their reader is behind.
const WRONG_CLUSTER_BACKLOG: usize = 64;

/// Says whose certificate chain this is. The text of an error is sent to the agent.
pub type Identify = Arc<dyn Fn(&[CertificateDer<'static>]) -> Result<AgentIdentity, String> + Send + Sync>;

pub struct HubTls {
    /// It must check that the client holds its certificate's key. The chain is for `identify`.
    pub tunnels: Arc<ServerConfig>,
    /// Both must require the role of a peer.
    pub peer_server: Arc<ServerConfig>,
    pub peer_client: Arc<ClientConfig>,
    pub identify: Identify,
}

pub struct HubConfig {
    pub tunnels: TcpListener,
    pub peers: TcpListener,
    /// The Unix socket on which the hub's Envoy starts its connections to agents.
    pub upstream: PathBuf,
    /// Every connection to `tunnels` starts with a PROXY header.
    pub proxy_protocol: bool,
    pub tls: watch::Receiver<Option<Arc<HubTls>>>,
    pub routes: watch::Receiver<Option<Arc<Routes>>>,
    /// Every replica, ready or not. It may include this one.
    pub peer_addresses: watch::Receiver<Arc<BTreeSet<Address>>>,
}

/// Reaches managed clusters, until it is drained or its last clone is dropped.
#[derive(Clone)]
pub struct Hub {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

pub(crate) struct Shared {
    pub tasks: Tasks,
    pub traffic: Traffic,
    /// By this a replica knows itself among its peers.
    instance: u64,
    tls: watch::Receiver<Option<Arc<HubTls>>>,
    peer_addresses: watch::Receiver<Arc<BTreeSet<Address>>>,
    peers_tried: watch::Sender<BTreeSet<Address>>,
    directory: Directory,
    offers: watch::Sender<Arc<Offers>>,
    connected: watch::Sender<Arc<BTreeMap<ClusterName, Presence>>>,
    repool: watch::Sender<u64>,
    wrong_clusters: broadcast::Sender<WrongCluster>,
    routes_known: CancellationToken,
    leaving: CancellationToken,
    /// Leaving, and the agents have moved or had their time.
    vacated: CancellationToken,
    /// Streams of users, which a drain waits for.
    streams: TaskTracker,
    metrics: Metrics,
}

impl Hub {
    pub fn start(config: HubConfig, registry: &mut Registry) -> io::Result<Self> {
        let upstream = upstream::bind(&config.upstream)?;
        let shared = Arc::new(Shared {
            tasks: Tasks::default(),
            traffic: Traffic::register(registry),
            instance: rand::random(),
            tls: config.tls,
            peer_addresses: config.peer_addresses,
            peers_tried: watch::Sender::default(),
            directory: Directory::default(),
            offers: watch::Sender::default(),
            connected: watch::Sender::default(),
            repool: watch::Sender::default(),
            wrong_clusters: broadcast::Sender::new(WRONG_CLUSTER_BACKLOG),
            routes_known: CancellationToken::new(),
            leaving: CancellationToken::new(),
            vacated: CancellationToken::new(),
            streams: TaskTracker::new(),
            metrics: Metrics::register(registry),
        });
        shared.tasks.spawn(follow_routes(shared.clone(), config.routes));
        shared.tasks.spawn(presence::publish(shared.clone()));
        shared.tasks.spawn(upstream::serve(shared.clone(), upstream));
        shared.tasks.spawn(tunnels::serve(shared.clone(), config.tunnels, config.proxy_protocol));
        shared.tasks.spawn(peer_server::serve(shared.clone(), config.peers));
        shared.tasks.spawn(peer_link::follow_all(shared.clone()));
        shared.tasks.spawn(vacate(shared.clone()));
        Ok(Self { _stop: Arc::new(shared.tasks.stop_on_drop()), shared })
    }

    /// Connects over the cluster's transport, through a peer if its tunnels end there.
    pub async fn dial(&self, cluster: &ClusterName, target: Target) -> Result<Channel, DialError> {
        self.shared.dial(cluster, &target, Reach::AnyTransport).await
    }

    /// The clusters that have a tunnel to any replica.
    pub fn connected(&self) -> watch::Receiver<Arc<BTreeMap<ClusterName, Presence>>> {
        self.shared.connected.subscribe()
    }

    /// Agents that this replica refused for running in another cluster: one in ten minutes for each Spoke.
    pub fn wrong_clusters(&self) -> broadcast::Receiver<WrongCluster> {
        self.shared.wrong_clusters.subscribe()
    }

    /// Changes when Envoy should move new requests to new connections, because the path under its
    /// pooled ones is going away. They carry ciphertext, so only Envoy can end them gracefully.
    pub fn repool(&self) -> watch::Receiver<u64> {
        self.shared.repool.subscribe()
    }

    /// Returns once every listed peer has been asked for its tunnels. A new replica has none of its
    /// own, so until then it would call every cluster offline.
    pub async fn settled(&self) {
        let (mut listed, mut tried) = (self.shared.peer_addresses.clone(), self.shared.peers_tried.subscribe());
        loop {
            let addresses = listed.borrow_and_update().clone();
            if addresses.is_subset(&tried.borrow_and_update()) {
                return;
            }
            tokio::select! {
                () = changed(&mut listed) => {}
                () = changed(&mut tried) => {}
            }
        }
    }

    /// Offers the client protocols of apiserver-network-proxy.
    pub fn serve_konnectivity(&self, config: KonnectivityConfig) {
        self.shared.tasks.spawn(crate::konnectivity::serve(self.shared.clone(), config));
    }

    /// Takes no new tunnel, and asks agents and peers to go elsewhere. What is open serves on.
    pub fn leave(&self) {
        self.shared.leaving.cancel();
    }

    /// Leaves, lets the agents move, gives streams up to `grace` to end, and closes everything.
    pub async fn drain(&self, grace: Duration) {
        self.leave();
        let _ = timeout(VACATE, self.shared.vacated.cancelled()).await;
        crate::tasks::finish_streams(&self.shared.streams, grace).await;
        self.shared.tasks.stop();
    }
}

impl Shared {
    fn request_repool(&self) {
        self.repool.send_modify(|count| *count += 1);
    }
}

async fn follow_routes(shared: Arc<Shared>, mut input: watch::Receiver<Option<Arc<Routes>>>) {
    loop {
        let routes = crate::tasks::known(&mut input).await;
        if shared.directory.set_routes(&routes) {
            shared.request_repool();
        }
        shared.routes_known.cancel();
        changed(&mut input).await;
    }
}

async fn vacate(shared: Arc<Shared>) {
    shared.leaving.cancelled().await;
    // The only replica has nowhere to send its agents.
    if shared.metrics.peers.get() > 0 {
        let _ = timeout(VACATE, shared.offers.subscribe().wait_for(|offers| offers.is_empty())).await;
    }
    shared.vacated.cancel();
}
