//! Each cluster's route, this replica's tunnels, and those of its peers.

use std::{
    collections::{BTreeMap, HashMap},
    mem::discriminant,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use h2::client::SendRequest;
use rand::seq::SliceRandom;
use spokegate_api::{Address, FIRST_RELEASE};
use spokegate_types::names::{ClusterName, EnrolmentId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{
    dial_error::DialError,
    tunnel_info::{Connectivity, TunnelInfo, TunnelsByCluster},
};
use crate::{
    hello::Hello,
    net::MAX_STREAMS,
    route::{self, AdmissionError, AgentIdentity, DialTarget, Route, Routes, Transport, TunnelScope},
};

/// Tunnels of one cluster to one replica: two per agent, and old ones that still carry a watch.
const MAX_TUNNELS: usize = 128;
/// A refused agent dials again every few seconds, and each report becomes an Event.
const WRONG_CLUSTER_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct TunnelRegistry {
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    clusters: HashMap<ClusterName, Cluster>,
    by_server_name: HashMap<String, ClusterName>,
    peers: HashMap<Address, Peer>,
    last_tunnel_id: u64,
}

struct Cluster {
    route: Route,
    /// Cancelled when the enrolment id, or the id of the join, is no longer active.
    agent_revoked: CancellationToken,
    join_revoked: CancellationToken,
    stream_slots: Arc<Semaphore>,
    tunnel_slots: Arc<Semaphore>,
    tunnels: Vec<Tunnel>,
    wrong_cluster_reported: Option<Instant>,
}

struct Tunnel {
    id: u64,
    info: TunnelInfo,
    hello: Hello,
    /// Closes it, and every stream on it.
    close: CancellationToken,
    sender: SendRequest<Bytes>,
}

pub(super) struct Peer {
    pub sender: SendRequest<Bytes>,
    pub tunnels: TunnelsByCluster,
    pub draining: bool,
    /// Each user stream through this peer holds a clone.
    pub stream_refs: Arc<()>,
}

/// Permits one tunnel or stream to stay open until it is revoked.
pub(super) struct ConnectionPermit {
    pub revoked: CancellationToken,
    pub slot: Option<OwnedSemaphorePermit>,
}

/// A local tunnel to an agent, or a link to a peer that has one.
pub(super) struct TunnelPath {
    pub sender: SendRequest<Bytes>,
    /// [`Peer::stream_refs`], if it leads through one.
    pub peer: Option<Arc<()>>,
}

impl Cluster {
    fn new() -> Self {
        Self {
            route: Route::default(),
            agent_revoked: CancellationToken::new(),
            join_revoked: CancellationToken::new(),
            stream_slots: Arc::new(Semaphore::new(MAX_STREAMS)),
            tunnel_slots: Arc::new(Semaphore::new(MAX_TUNNELS)),
            tunnels: Vec::new(),
            wrong_cluster_reported: None,
        }
    }

    fn set_route(&mut self, name: &ClusterName, route: &Route) {
        let uid_changed = self.route.cluster_uid.is_some() && self.route.cluster_uid != route.cluster_uid;
        for (joining, revoked) in [(false, &mut self.agent_revoked), (true, &mut self.join_revoked)] {
            if self.route.active_id(joining) != route.active_id(joining) || (uid_changed && !joining) {
                std::mem::take(revoked).cancel();
            }
        }
        self.wrong_cluster_reported.take_if(|_| uid_changed);
        self.tunnels.retain(|tunnel| route.admits(&tunnel.info.enrolment, tunnel.info.scope));
        self.route = route.clone();
        self.close_wrong_clusters(name);
    }

    /// Closes tunnels from other clusters, which were admitted before the UID was pinned.
    fn close_wrong_clusters(&mut self, name: &ClusterName) {
        let is_wrong = |tunnel: &mut Tunnel| self.route.check_cluster(name, tunnel.info.scope, &tunnel.hello).is_err();
        self.tunnels.extract_if(.., is_wrong).for_each(|tunnel| tunnel.close.cancel());
    }

    fn connection_permit(&self, joining: bool, slot: Option<OwnedSemaphorePermit>) -> ConnectionPermit {
        ConnectionPermit { revoked: if joining { &self.join_revoked } else { &self.agent_revoked }.child_token(), slot }
    }
}

impl TunnelRegistry {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changes.send_replace(());
        result
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Closes whatever the new routes no longer allow. True if a cluster in use changed its transport.
    pub fn set_routes(&self, routes: &Routes) -> bool {
        self.write(|State { clusters, by_server_name, .. }| {
            let mut switched = false;
            let mut set = |name: &ClusterName, cluster: &mut Cluster, route: &Route| {
                if let Some(old) = &cluster.route.enrolment {
                    by_server_name.remove(&name.data_server_name(old));
                }
                by_server_name.extend(route.enrolment.iter().map(|id| (name.data_server_name(id), name.clone())));
                cluster.set_route(name, route);
            };
            for (name, mut cluster) in clusters.extract_if(|name, _| !routes.contains_key(name)) {
                set(&name, &mut cluster, &Route::default());
            }
            for (name, route) in routes {
                if clusters.get(name).is_none_or(|cluster| cluster.route != *route) {
                    let cluster = clusters.entry(name.clone()).or_insert_with(Cluster::new);
                    switched |= discriminant(&cluster.route.transport) != discriminant(&route.transport)
                        && cluster.stream_slots.available_permits() < MAX_STREAMS;
                    set(name, cluster, route);
                }
            }
            switched
        })
    }

    pub fn cluster_of(&self, server_name: &str) -> Option<ClusterName> {
        self.lock().by_server_name.get(server_name).cloned()
    }

    pub fn admit(&self, agent: &AgentIdentity, hello: &Hello) -> Result<ConnectionPermit, AdmissionError> {
        let state = self.lock();
        let cluster = state.clusters.get(&agent.cluster);
        route::admit(cluster.map(|cluster| &cluster.route), agent)?;
        cluster.map_or(Ok(()), |cluster| cluster.route.check_cluster(&agent.cluster, agent.scope, hello))?;
        let slot = cluster.and_then(|cluster| cluster.tunnel_slots.clone().try_acquire_owned().ok());
        let (cluster, slot) = cluster.zip(slot).ok_or_else(|| AdmissionError::TooManyTunnels(agent.cluster.clone()))?;
        Ok(cluster.connection_permit(agent.scope == TunnelScope::Join, Some(slot)))
    }

    /// Whether to report that an agent in another cluster was refused under this name.
    pub fn may_report_wrong_cluster(&self, name: &ClusterName) -> bool {
        self.lock().clusters.get_mut(name).is_some_and(|cluster| {
            let is_due = cluster.wrong_cluster_reported.is_none_or(|at| at.elapsed() >= WRONG_CLUSTER_INTERVAL);
            if is_due {
                cluster.wrong_cluster_reported = Some(Instant::now());
            }
            is_due
        })
    }

    /// Makes an admitted tunnel available for new streams, and returns its id.
    pub fn add_tunnel(
        &self,
        agent: &AgentIdentity,
        hello: Hello,
        close: CancellationToken,
        sender: SendRequest<Bytes>,
    ) -> u64 {
        self.write(|state| {
            state.last_tunnel_id += 1;
            if let Some(cluster) = state.clusters.get_mut(&agent.cluster) {
                let info = TunnelInfo::new(agent, &hello);
                cluster.tunnels.push(Tunnel { id: state.last_tunnel_id, info, hello, close, sender });
                cluster.close_wrong_clusters(&agent.cluster);
            }
            state.last_tunnel_id
        })
    }

    /// Also set for an unready agent. Such a tunnel is used only if there is no other.
    pub fn set_draining(&self, cluster: &ClusterName, id: u64, draining: bool) {
        self.write(|state| {
            let tunnels = state.clusters.get_mut(cluster).into_iter().flat_map(|cluster| &mut cluster.tunnels);
            tunnels.filter(|tunnel| tunnel.id == id).for_each(|tunnel| tunnel.info.draining = draining);
        });
    }

    pub fn remove_tunnel(&self, cluster: &ClusterName, id: u64) {
        self.write(|state| state.clusters.get_mut(cluster).map(|cluster| cluster.tunnels.retain(|t| t.id != id)));
    }

    /// Returns how many peers there are now.
    pub fn set_peer(&self, address: &Address, peer: Option<Peer>) -> usize {
        self.write(|state| {
            state.peers.remove(address);
            state.peers.extend(peer.map(|peer| (address.clone(), peer)));
            state.peers.len()
        })
    }

    pub fn has_peers(&self) -> bool {
        !self.lock().peers.is_empty()
    }

    pub fn update_peer(&self, address: &Address, change: impl FnOnce(&mut Peer)) {
        self.write(|state| state.peers.get_mut(address).map(change));
    }

    /// Whether `target` may be dialled now, how, and under which id.
    pub fn authorize_dial(
        &self,
        name: &ClusterName,
        target: &DialTarget,
    ) -> Result<(Transport, EnrolmentId, ConnectionPermit), DialError> {
        let state = self.lock();
        let cluster = state.clusters.get(name).ok_or(DialError::Unknown)?;
        if cluster.route.suspended {
            return Err(DialError::Suspended);
        }
        let joining = *target == DialTarget::Join;
        let id = cluster.route.active_id(joining).ok_or(DialError::NotEnrolled)?;
        // The control channel needs no slot, so that user traffic cannot block a certificate renewal.
        let slot = (!target.is_control()).then(|| cluster.stream_slots.clone().try_acquire_owned());
        let slot = slot.transpose().map_err(|_| DialError::Busy)?;
        Ok((cluster.route.transport.clone(), id.clone(), cluster.connection_permit(joining, slot)))
    }

    /// Best first: serving before draining, then an agent that sent the pinned UID before one that sent none, then
    /// local before forwarded, then at random.
    ///
    /// An agent without a UID may be a clone, or a rollback. It cannot be refused while the pinned one is
    /// connected: a rollback stops that one only after its replacement has a tunnel and is ready.
    pub fn paths(
        &self,
        name: &ClusterName,
        id: &EnrolmentId,
        target: &DialTarget,
        with_peers: bool,
    ) -> Vec<TunnelPath> {
        let is_usable = |info: &TunnelInfo| info.enrolment == *id && info.scope.allows(target);
        let state = self.lock();
        let cluster = state.clusters.get(name);
        let is_pinned = cluster.is_some_and(|cluster| cluster.route.cluster_uid.is_some());
        let rank = |info: &TunnelInfo| (info.draining, is_pinned && info.release <= FIRST_RELEASE);
        let local = cluster.into_iter().flat_map(|cluster| &cluster.tunnels);
        let local = local.filter(|t| is_usable(&t.info)).map(|t| (rank(&t.info), &t.sender, None));
        let forwarded = state.peers.values().filter(|_| with_peers).filter_map(|peer| {
            let (draining, lacks_uid) =
                peer.tunnels.get(name)?.iter().filter(|info| is_usable(info)).map(rank).min()?;
            Some(((draining || peer.draining, lacks_uid), &peer.sender, Some(peer.stream_refs.clone())))
        });
        let mut paths: Vec<_> = local.chain(forwarded).collect();
        paths.shuffle(&mut rand::rng());
        paths.sort_by_key(|(rank, _, peer)| (*rank, peer.is_some()));
        paths.into_iter().map(|(_, sender, peer)| TunnelPath { sender: sender.clone(), peer }).collect()
    }

    /// This replica's tunnels, and which clusters any replica can reach.
    pub fn snapshot(&self) -> (TunnelsByCluster, BTreeMap<ClusterName, Connectivity>) {
        let state = self.lock();
        let (mut tunnels, mut connected) = (TunnelsByCluster::new(), BTreeMap::new());
        for (name, cluster) in &state.clusters {
            let local: Vec<TunnelInfo> = cluster.tunnels.iter().map(|tunnel| tunnel.info.clone()).collect();
            let others = state.peers.values().filter_map(|peer| peer.tunnels.get(name)).flatten();
            if let Some(connectivity) = Connectivity::of(&cluster.route, &local, others) {
                connected.insert(name.clone(), connectivity);
            }
            if !local.is_empty() {
                tunnels.insert(name.clone(), local);
            }
        }
        (tunnels, connected)
    }
}
