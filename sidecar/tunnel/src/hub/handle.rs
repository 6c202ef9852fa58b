//! Starts the hub's end, dials through it, and drains it.

use std::{io, sync::Arc, time::Duration};

use prometheus_client::registry::Registry;
use spokegate_api::{Address, WrongCluster};
use spokegate_supervisor::{
    Cursor, DeltaMap, Readiness, TaskGroup, changed, drain_streams, latest, listen::listen_unix,
};
use spokegate_types::names::ClusterName;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    cluster::Reachability,
    config::HubTransportConfig,
    dial::DialScope,
    dial_error::DialError,
    metrics::Metrics,
    outage,
    peer_contact::{self, PeerContact},
    peer_link, peer_query, peer_server,
    registry::TunnelRegistry,
    shared::Shared,
    tunnel_info::Connectivity,
    tunnels, upstream,
};
use crate::{
    konnectivity::KonnectivityConfig,
    route::{DialTarget, Routes},
    stream::{ByteStream, RelayContext},
};

/// How long a stopping replica waits for its agents to reconnect to another. It covers the maximum backoff of an
/// agent's first tunnel.
const TUNNEL_MOVE_TIMEOUT: Duration = Duration::from_secs(5);
/// Reports beyond this many are dropped while their reader is behind.
const WRONG_CLUSTER_BACKLOG: usize = 64;

/// Reaches managed clusters, until it is drained or its last clone is dropped.
#[derive(Clone)]
pub struct HubTransport {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl HubTransport {
    pub fn start(config: HubTransportConfig, registry: &mut Registry) -> io::Result<Self> {
        let upstream = listen_unix(&config.upstream)?;
        let metrics = Metrics::register(registry);
        let shared = Arc::new(Shared {
            tasks: TaskGroup::default(),
            relay: RelayContext::new(config.receive_budget, registry),
            instance: rand::random(),
            tls: config.tls,
            peer_addresses: config.peer_addresses,
            attempted_peers: watch::Sender::default(),
            watchers: watch::Sender::default(),
            api_contact: watch::Sender::default(),
            answer_peers: Default::default(),
            registry: TunnelRegistry::new(metrics.clusters.clone()),
            pool_generation: watch::Sender::default(),
            wrong_clusters: broadcast::Sender::new(WRONG_CLUSTER_BACKLOG),
            routes_synced: CancellationToken::new(),
            draining: CancellationToken::new(),
            tunnels_moved: CancellationToken::new(),
            streams: TaskTracker::new(),
            metrics,
        });
        shared.tasks.spawn("tunnel routes", watch_routes(shared.clone(), config.routes));
        shared.tasks.spawn("offline clusters", outage::expire_tunnel_waits(shared.clone()));
        shared.tasks.spawn("upstream listener", upstream::serve(shared.clone(), upstream));
        shared
            .tasks
            .spawn_finite("tunnel listener", tunnels::serve(shared.clone(), config.tunnels, config.proxy_protocol));
        shared.tasks.spawn("peer listener", peer_server::serve(shared.clone(), config.peers));
        shared.tasks.spawn("peer links", peer_link::watch_peers(shared.clone()));
        shared.tasks.spawn_finite("tunnel drain", wait_for_tunnels_to_move(shared.clone()));
        Ok(Self { _stop: Arc::new(shared.tasks.stop_on_drop()), shared })
    }

    /// Connects over the cluster's transport, through a peer if its tunnels end there.
    pub async fn dial(&self, cluster: &ClusterName, target: DialTarget) -> Result<ByteStream, DialError> {
        self.shared.dial(cluster, &target, DialScope::AnyTransport).await
    }

    /// While `serving` fails, user streams are closed and refused. Those of peers continue: they check for themselves.
    pub fn serve_users_while(&self, serving: Readiness) {
        self.shared.tasks.spawn("serving state", watch_serving(self.shared.clone(), serving));
    }

    /// The clusters that have a tunnel to any replica.
    pub fn connected(&self) -> watch::Receiver<DeltaMap<ClusterName, Connectivity>> {
        self.shared.registry.connected.subscribe()
    }

    /// The clusters that this replica cannot reach, or whose transport has changed.
    pub fn reachability(&self) -> watch::Receiver<DeltaMap<ClusterName, Reachability>> {
        self.shared.registry.reachability.subscribe()
    }

    /// Agents that this replica refused for running in another cluster: one in ten minutes for each Spoke.
    pub fn wrong_clusters(&self) -> broadcast::Receiver<WrongCluster> {
        self.shared.wrong_clusters.subscribe()
    }

    /// Changes when Envoy should move new requests to new connections, because a peer that forwards its
    /// pooled ones is stopping. They carry ciphertext, so only Envoy can end them gracefully.
    pub fn pool_generation(&self) -> watch::Receiver<u64> {
        self.shared.pool_generation.subscribe()
    }

    /// Returns once every listed peer has been asked for its tunnels. A new replica has none of its
    /// own, so until then it would report every cluster as offline.
    pub async fn wait_for_peers(&self) {
        let (mut listed, mut attempted) = (self.shared.peer_addresses.clone(), self.shared.attempted_peers.subscribe());
        loop {
            let addresses = listed.borrow_and_update().clone();
            if addresses.is_subset(&attempted.borrow_and_update()) {
                return;
            }
            tokio::select! {
                () = changed(&mut listed) => {}
                () = changed(&mut attempted) => {}
            }
        }
    }

    /// Sets what peers are told when they ask: when this replica's caches were last known to be current.
    pub fn report_api_contact(&self, current_at: Instant) {
        self.shared.api_contact.send_replace(Some(current_at));
    }

    /// One result for each other replica that this one knows of, with its address if it is listed.
    pub async fn ask_peers_for_api_contact(&self) -> Vec<(Option<Address>, PeerContact)> {
        peer_contact::ask_all(&self.shared).await
    }

    /// Sets, once, how this replica answers the [`Self::ask_peers`] of others.
    pub fn answer_peers(&self, answer: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) {
        _ = self.shared.answer_peers.set(Box::new(answer));
    }

    /// The answer of each other replica, or why it gave none.
    pub async fn ask_peers(&self, question: Vec<u8>) -> Vec<(Address, io::Result<Vec<u8>>)> {
        peer_query::ask_all(&self.shared, question.into()).await
    }

    /// Serves the client protocols of apiserver-network-proxy.
    pub fn serve_konnectivity(&self, config: KonnectivityConfig) {
        self.shared.tasks.spawn("konnectivity listener", crate::konnectivity::serve(self.shared.clone(), config));
    }

    /// Stops accepting tunnels, and asks agents and peers to use other replicas. Open streams continue.
    pub fn start_draining(&self) {
        self.shared.draining.cancel();
    }

    /// Starts draining, lets the agents move, gives streams up to `grace` to end, and closes everything.
    pub async fn drain(&self, grace: Duration) {
        self.start_draining();
        let _ = timeout(TUNNEL_MOVE_TIMEOUT, self.shared.tunnels_moved.cancelled()).await;
        drain_streams(&self.shared.streams, grace).await;
        self.shared.tasks.stop();
    }
}

async fn watch_routes(shared: Arc<Shared>, mut input: watch::Receiver<Option<Routes>>) {
    let mut cursor = Cursor::default();
    loop {
        if let Some(routes) = &*input.borrow_and_update() {
            let known = std::iter::once_with(|| shared.registry.cluster_names()).flatten();
            for name in routes.changed_keys(&mut cursor, known) {
                shared.registry.set_route(&name, routes.get(&name));
            }
            shared.routes_synced.cancel();
        }
        changed(&mut input).await;
    }
}

async fn watch_serving(shared: Arc<Shared>, mut serving: Readiness) {
    loop {
        shared.registry.set_refusal(latest(&mut serving).err());
        changed(&mut serving).await;
    }
}

async fn wait_for_tunnels_to_move(shared: Arc<Shared>) {
    shared.draining.cancelled().await;
    // Without peers, the agents have no other replica to move to.
    if shared.registry.has_peers() {
        let mut local_tunnels = shared.registry.local_tunnels.subscribe();
        let _ = timeout(TUNNEL_MOVE_TIMEOUT, local_tunnels.wait_for(|tunnels| tunnels.is_empty())).await;
    }
    shared.tunnels_moved.cancel();
}
