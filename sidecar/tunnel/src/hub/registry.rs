//! Each cluster's route, this replica's tunnels, and those of its peers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use h2::client::SendRequest;
use prometheus_client::metrics::gauge::Gauge;
use rand::seq::SliceRandom;
use spokegate_api::{Address, FIRST_RELEASE};
use spokegate_supervisor::DeltaMap;
use spokegate_types::{
    config::Outage,
    names::{ClusterName, EnrolmentId},
};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    cluster::{Cluster, ConnectionPermit, Reachability, Revocations, TUNNEL_WAIT, Tunnel},
    dial_error::DialError,
    tunnel_info::{self, Connectivity, TunnelInfo, TunnelsByCluster},
};
use crate::{
    hello::Hello,
    link::Link,
    route::{self, AdmissionError, AgentIdentity, DialTarget, Route, Transport, TunnelScope},
};

/// A refused agent dials again every few seconds, and each report becomes an Event.
const WRONG_CLUSTER_INTERVAL: Duration = Duration::from_secs(600);

/// Each change is published for its cluster alone. A reader must not call the registry while it borrows a channel.
#[derive(Default)]
pub(super) struct TunnelRegistry {
    state: Mutex<State>,
    pub local_tunnels: watch::Sender<DeltaMap<ClusterName, Vec<TunnelInfo>>>,
    /// The clusters that have a tunnel to any replica.
    pub connected: watch::Sender<DeltaMap<ClusterName, Connectivity>>,
    /// Only the clusters that differ from the default.
    pub reachability: watch::Sender<DeltaMap<ClusterName, Reachability>>,
    pub tunnel_lost: Notify,
    /// Counts the clusters with a tunnel for user traffic.
    data_clusters: Gauge,
    last_tunnel_id: AtomicU64,
}

#[derive(Default)]
struct State {
    clusters: HashMap<ClusterName, Cluster>,
    by_server_name: HashMap<String, ClusterName>,
    peers: HashMap<Address, Peer>,
    /// Each `Cluster::offline_from` that has yet to be published.
    tunnel_waits: BTreeSet<(Instant, ClusterName)>,
    /// Why this replica starts no user stream.
    refusal: Option<String>,
}

pub(super) struct Peer {
    pub sender: SendRequest<Bytes>,
    pub tunnels: TunnelsByCluster,
    pub draining: bool,
    /// Each user stream through this peer holds a clone.
    pub stream_refs: Arc<()>,
}

/// A local tunnel to an agent, or a link to a peer that has one.
pub(super) struct TunnelPath {
    pub sender: SendRequest<Bytes>,
    /// Set for a local tunnel.
    pub link: Option<Link>,
    /// [`Peer::stream_refs`], if it leads through one.
    pub peer: Option<Arc<()>>,
}

fn publish<V: PartialEq>(sender: &watch::Sender<DeltaMap<ClusterName, V>>, name: &ClusterName, value: Option<V>) {
    sender.send_if_modified(|map| map.set(name.clone(), value));
}

impl TunnelRegistry {
    pub fn new(data_clusters: Gauge) -> Self {
        Self { data_clusters, ..Self::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, name: &ClusterName, change: impl FnOnce(&mut Cluster) -> T) -> Option<T> {
        let mut state = self.lock();
        let result = change(state.clusters.get_mut(name)?);
        self.publish_cluster(&mut state, name);
        Some(result)
    }

    fn publish_cluster(&self, State { clusters, peers, tunnel_waits, .. }: &mut State, name: &ClusterName) {
        let Some(cluster) = clusters.get_mut(name) else { return };
        let local: Vec<TunnelInfo> = cluster.tunnels.iter().map(|tunnel| tunnel.info.clone()).collect();
        let others = peers.values().filter_map(|peer| peer.tunnels.get(name)).flatten();
        if cluster.route.transport == Transport::Builtin {
            let any_slow = local.iter().chain(others.clone()).map(|info| info.is_slow).max();
            cluster.is_slow = any_slow.unwrap_or(cluster.is_slow);
        }
        let (connectivity, now) = (Connectivity::of(&cluster.route, &local, others), Instant::now());
        let before = self.connected.borrow().get(name).copied();
        if before != connectivity {
            let count = |connectivity: Option<Connectivity>| i64::from(connectivity.is_some_and(|it| it.data));
            self.data_clusters.inc_by(count(connectivity) - count(before));
            cluster.dial_failure.take_if(|_| cluster.route.transport == Transport::Builtin);
            cluster.tunnels_changed.notify_waiters();
        }
        if !cluster.lacks_tunnel(connectivity) {
            cluster.offline_from.take().map(|from| tunnel_waits.remove(&(from, name.clone())));
        } else if cluster.offline_from.is_none() {
            tunnel_waits.insert((*cluster.offline_from.insert(now + TUNNEL_WAIT), name.clone()));
            self.tunnel_lost.notify_one();
        }
        publish(&self.local_tunnels, name, Some(local).filter(|local| !local.is_empty()));
        publish(&self.connected, name, connectivity);
        publish(&self.reachability, name, Some(cluster.reachability(now)).filter(|it| *it != Reachability::default()));
    }

    /// Closes whatever the new route no longer allows. `None` removes the cluster.
    pub fn set_route(&self, name: &ClusterName, route: Option<&Route>) {
        let state = &mut *self.lock();
        let cluster = state.clusters.entry(name.clone()).or_default();
        if let Some(old) = &cluster.route.enrolment {
            state.by_server_name.remove(&name.data_server_name(old));
        }
        cluster.set_route(name, route.unwrap_or(&Route::default()));
        state.by_server_name.extend(cluster.route.enrolment.iter().map(|id| (name.data_server_name(id), name.clone())));
        self.publish_cluster(state, name);
        if route.is_none() {
            state.clusters.remove(name);
            publish(&self.reachability, name, None);
        }
    }

    pub fn cluster_names(&self) -> Vec<ClusterName> {
        self.lock().clusters.keys().cloned().collect()
    }

    pub fn set_refusal(&self, refusal: Option<String>) {
        let mut state = self.lock();
        if refusal.is_some() {
            state.clusters.values_mut().for_each(|cluster| cluster.revocations.close_local_streams());
        }
        state.refusal = refusal;
    }

    /// Returns when the next wait ends.
    pub fn expire_tunnel_waits(&self) -> Option<Instant> {
        loop {
            let mut state = self.lock();
            let (next, _) = state.tunnel_waits.first()?;
            if *next > Instant::now() {
                return Some(*next);
            }
            let (_, name) = state.tunnel_waits.pop_first()?;
            self.publish_cluster(&mut state, &name);
        }
    }

    pub fn is_offline(&self, name: &ClusterName) -> bool {
        self.reachability.borrow().get(name).is_some_and(|it| matches!(it.outage, Some(Outage::Offline(_))))
    }

    /// Returns whether the cluster now has a dial failure.
    pub fn record_dial_failure(&self, name: &ClusterName, error: &DialError) -> bool {
        let record = |cluster: &mut Cluster| {
            cluster.record_dial_failure(error);
            cluster.dial_failure.is_some()
        };
        self.update(name, record).unwrap_or_default()
    }

    /// Ends a dial failure. The result counts as an established connection for as long as it is held.
    pub fn record_connected(&self, name: &ClusterName) -> Option<Arc<()>> {
        self.update(name, |cluster| {
            cluster.dial_failure = None;
            cluster.established.clone()
        })
    }

    pub fn is_tunnelled(&self, name: &ClusterName) -> bool {
        self.lock().clusters.get(name).is_some_and(|cluster| cluster.route.transport == Transport::Builtin)
    }

    /// Returns how many handshakes in a row were slow.
    pub fn record_handshake(&self, name: &ClusterName, is_slow: bool) -> u8 {
        self.update(name, |cluster| cluster.record_handshake(is_slow)).unwrap_or_default()
    }

    /// False if the cluster is being probed already.
    pub fn claim_probe(&self, name: &ClusterName) -> bool {
        self.lock().clusters.get_mut(name).is_some_and(|cluster| !std::mem::replace(&mut cluster.is_probed, true))
    }

    pub fn end_probe_if_recovered(&self, name: &ClusterName) -> bool {
        self.lock().clusters.get_mut(name).is_none_or(|cluster| {
            cluster.is_probed = cluster.dial_failure.is_some();
            !cluster.is_probed
        })
    }

    pub fn tunnels_changed(&self, name: &ClusterName) -> Option<Arc<Notify>> {
        Some(self.lock().clusters.get(name)?.tunnels_changed.clone())
    }

    pub fn cluster_of(&self, server_name: &str) -> Option<ClusterName> {
        self.lock().by_server_name.get(server_name).cloned()
    }

    pub fn admit(&self, agent: &AgentIdentity, hello: &Hello) -> Result<ConnectionPermit, AdmissionError> {
        let state = self.lock();
        let cluster = state.clusters.get(&agent.cluster);
        route::admit(cluster.map(|cluster| &cluster.route), agent)?;
        cluster.map_or(Ok(()), |cluster| cluster.route.check_cluster(&agent.cluster, agent.scope, hello))?;
        let slot = cluster.and_then(|cluster| cluster.slots.tunnels.clone().try_acquire_owned().ok());
        let (cluster, slot) = cluster.zip(slot).ok_or_else(|| AdmissionError::TooManyTunnels(agent.cluster.clone()))?;
        let Revocations { agent: enrolled, join, .. } = &cluster.revocations;
        let revoked = if agent.scope == TunnelScope::Join { join } else { enrolled }.child_token();
        Ok(ConnectionPermit { revoked, slot: Some(slot) })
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
        link: Link,
    ) -> u64 {
        let id = self.last_tunnel_id.fetch_add(1, Ordering::Relaxed);
        self.update(&agent.cluster, |cluster| {
            let info = TunnelInfo::new(agent, &hello, cluster.is_slow);
            cluster.tunnels.push(Tunnel { id, info, hello, close, sender, link });
            cluster.close_wrong_clusters(&agent.cluster);
        });
        id
    }

    /// Also set for an unready agent. Such a tunnel is used only if there is no other.
    pub fn set_draining(&self, name: &ClusterName, id: u64, draining: bool) {
        self.update(name, |cluster| {
            cluster.tunnels.iter_mut().filter(|it| it.id == id).for_each(|tunnel| tunnel.info.draining = draining);
        });
    }

    pub fn set_slow(&self, name: &ClusterName, id: u64, is_slow: bool) {
        self.update(name, |cluster| {
            for tunnel in cluster.tunnels.iter_mut().filter(|it| it.id == id) {
                tunnel.info.is_slow = is_slow;
                tunnel.link.set_slow(is_slow);
            }
        });
    }

    pub fn remove_tunnel(&self, name: &ClusterName, id: u64) {
        self.update(name, |cluster| cluster.tunnels.retain(|tunnel| tunnel.id != id));
    }

    /// Returns how many peers there are now.
    pub fn set_peer(&self, address: &Address, peer: Option<Peer>) -> usize {
        let mut state = self.lock();
        let mut affected: BTreeSet<_> = peer.iter().flat_map(|peer| peer.tunnels.keys().cloned()).collect();
        affected.extend(state.peers.remove(address).into_iter().flat_map(|old| old.tunnels.into_keys()));
        state.peers.extend(peer.map(|peer| (address.clone(), peer)));
        affected.iter().for_each(|name| self.publish_cluster(&mut state, name));
        state.peers.len()
    }

    pub fn set_peer_tunnels(&self, address: &Address, name: &ClusterName, tunnels: Vec<TunnelInfo>) {
        let mut state = self.lock();
        if let Some(peer) = state.peers.get_mut(address) {
            tunnel_info::apply(&mut peer.tunnels, name.clone(), tunnels);
            self.publish_cluster(&mut state, name);
        }
    }

    pub fn has_peers(&self) -> bool {
        !self.lock().peers.is_empty()
    }

    pub fn linked_peers(&self) -> Vec<Address> {
        self.lock().peers.keys().cloned().collect()
    }

    /// For anything but its tunnels.
    pub fn update_peer(&self, address: &Address, change: impl FnOnce(&mut Peer)) {
        self.lock().peers.get_mut(address).map(change);
    }

    /// Whether `target` may be dialled now, how, and under which id.
    pub fn authorize_dial(
        &self,
        name: &ClusterName,
        target: &DialTarget,
        is_forwarded: bool,
    ) -> Result<(Transport, EnrolmentId, ConnectionPermit), DialError> {
        let state = self.lock();
        let cluster = state.clusters.get(name).ok_or(DialError::Unknown)?;
        if cluster.route.suspended {
            return Err(DialError::Suspended);
        }
        let revoked = match (target, &state.refusal) {
            (DialTarget::Join, _) => &cluster.revocations.join,
            _ if is_forwarded || target.is_control() => &cluster.revocations.agent,
            (_, None) => &cluster.revocations.local,
            (_, Some(reason)) => return Err(DialError::NotServing(reason.clone())),
        };
        let joining = *target == DialTarget::Join;
        let id = cluster.route.active_id(joining).ok_or(DialError::NotEnrolled)?;
        // The control channel needs no slot, so that user traffic cannot block a certificate renewal.
        let slot = (!target.is_control()).then(|| cluster.slots.streams.clone().try_acquire_owned());
        let slot = slot.transpose().map_err(|_| DialError::Busy)?;
        Ok((cluster.route.transport.clone(), id.clone(), ConnectionPermit { revoked: revoked.child_token(), slot }))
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
        let local = local.filter(|t| is_usable(&t.info)).map(|t| (rank(&t.info), &t.sender, Some(&t.link), None));
        let forwarded = state.peers.values().filter(|_| with_peers).filter_map(|peer| {
            let (draining, lacks_uid) =
                peer.tunnels.get(name)?.iter().filter(|info| is_usable(info)).map(rank).min()?;
            Some(((draining || peer.draining, lacks_uid), &peer.sender, None, Some(peer.stream_refs.clone())))
        });
        let mut paths: Vec<_> = local.chain(forwarded).collect();
        paths.shuffle(&mut rand::rng());
        paths.sort_by_key(|(rank, .., peer)| (*rank, peer.is_some()));
        (paths.into_iter())
            .map(|(_, sender, link, peer)| TunnelPath { sender: sender.clone(), link: link.cloned(), peer })
            .collect()
    }
}
