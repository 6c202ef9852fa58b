//! The state that the hub's transport tasks share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use spokegate_api::{address::Address, cluster_uid::WrongCluster};
use spokegate_supervisor::tasks::TaskGroup;
use spokegate_types::names::ClusterName;
use tokio::sync::{broadcast, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    config::HubTls,
    metrics::Metrics,
    registry::Directory,
    tunnel_info::{Connectivity, Offers},
};
use crate::stream::Traffic;

pub(crate) struct Shared {
    pub tasks: TaskGroup,
    pub traffic: Traffic,
    /// By this a replica knows itself among its peers.
    pub(super) instance: u64,
    pub(super) tls: watch::Receiver<Option<Arc<HubTls>>>,
    pub(super) peer_addresses: watch::Receiver<Arc<BTreeSet<Address>>>,
    pub(super) peers_tried: watch::Sender<BTreeSet<Address>>,
    pub(super) directory: Directory,
    pub(super) offers: watch::Sender<Arc<Offers>>,
    pub(super) connected: watch::Sender<Arc<BTreeMap<ClusterName, Connectivity>>>,
    pub(super) pool_generation: watch::Sender<u64>,
    pub(super) wrong_clusters: broadcast::Sender<WrongCluster>,
    pub(super) routes_known: CancellationToken,
    pub(super) leaving: CancellationToken,
    /// Leaving, and the agents have moved or had their time.
    pub(super) vacated: CancellationToken,
    /// Streams of users, which a drain waits for.
    pub(super) streams: TaskTracker,
    pub(super) metrics: Metrics,
}

impl Shared {
    pub(super) fn next_pool_generation(&self) {
        self.pool_generation.send_modify(|count| *count += 1);
    }
}
