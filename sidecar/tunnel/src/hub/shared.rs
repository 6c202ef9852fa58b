//! The state that the hub's transport tasks share.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock, Weak},
};

use spokegate_api::{Address, WrongCluster};
use spokegate_supervisor::TaskGroup;
use tokio::sync::{broadcast, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{config::HubTls, metrics::Metrics, peer_query::AnswerPeers, registry::TunnelRegistry};
use crate::stream::RelayContext;

pub(crate) struct Shared {
    pub tasks: TaskGroup,
    pub relay: RelayContext,
    /// A random id, by which a replica recognizes itself in the peer list.
    pub(super) instance: u64,
    pub(super) tls: watch::Receiver<Option<Arc<HubTls>>>,
    pub(super) peer_addresses: watch::Receiver<Arc<BTreeSet<Address>>>,
    pub(super) attempted_peers: watch::Sender<BTreeSet<Address>>,
    /// The instances that watch this replica, including those added since it last read the peer list.
    pub(super) watchers: watch::Sender<Vec<Weak<Option<u64>>>>,
    /// When this replica's caches were last known to be current.
    pub(super) api_contact: watch::Sender<Option<tokio::time::Instant>>,
    pub(super) answer_peers: OnceLock<AnswerPeers>,
    pub(super) registry: TunnelRegistry,
    pub(super) pool_generation: watch::Sender<u64>,
    pub(super) wrong_clusters: broadcast::Sender<WrongCluster>,
    pub(super) routes_synced: CancellationToken,
    pub(super) draining: CancellationToken,
    /// Cancelled during a drain, once the agents have moved or the wait has timed out.
    pub(super) tunnels_moved: CancellationToken,
    /// User streams, which a drain waits for.
    pub(super) streams: TaskTracker,
    pub(super) metrics: Metrics,
}

impl Shared {
    pub(super) fn next_pool_generation(&self) {
        self.pool_generation.send_modify(|count| *count += 1);
    }
}
