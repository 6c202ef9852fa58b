//! What this replica knows: each cluster's route, its own tunnels, and those of its peers.

use std::{
    collections::{BTreeMap, HashMap},
    mem::discriminant,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use h2::client::SendRequest;
use rand::seq::SliceRandom;
use spokegate_api::{address::Address, agent_info::FIRST_RELEASE};
use spokegate_types::names::{ClusterName, EnrolmentId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{
    dial_error::DialError,
    tunnel_info::{Connectivity, Offer, Offers},
};
use crate::{
    hello::Hello,
    route::{self, AdmissionError, AgentIdentity, DialTarget, Route, Routes, Transport, TunnelScope},
    wire::MAX_STREAMS,
};

/// Tunnels of one cluster to one replica: two an agent, and old ones that still carry a watch.
const MAX_TUNNELS: usize = 128;
/// A refused agent dials again every few seconds, and each report becomes an Event.
const WRONG_CLUSTER_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Directory {
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    clusters: HashMap<ClusterName, Cluster>,
    by_server_name: HashMap<String, ClusterName>,
    peers: HashMap<Address, Peer>,
    next_tunnel: u64,
}

struct Cluster {
    route: Route,
    /// Cancelled when the enrolment id, or the id of the join, is no longer in force.
    agent_lease: CancellationToken,
    join_lease: CancellationToken,
    stream_places: Arc<Semaphore>,
    tunnel_places: Arc<Semaphore>,
    tunnels: Vec<Tunnel>,
    wrong_cluster_reported: Option<Instant>,
}

struct Tunnel {
    id: u64,
    offer: Offer,
    hello: Hello,
    /// Closes it, and every stream on it.
    close: CancellationToken,
    sender: SendRequest<Bytes>,
}

pub(super) struct Peer {
    pub sender: SendRequest<Bytes>,
    pub offers: Offers,
    pub leaving: bool,
    /// Each user stream through this peer holds a clone.
    pub users: Arc<()>,
}

/// The right to keep one tunnel or stream open.
pub(super) struct Lease {
    pub until: CancellationToken,
    pub place: Option<OwnedSemaphorePermit>,
}

/// One way to an agent.
pub(super) struct Path {
    pub sender: SendRequest<Bytes>,
    /// [`Peer::users`], if it leads through one.
    pub peer: Option<Arc<()>>,
}

impl Cluster {
    fn new() -> Self {
        Self {
            route: Route::default(),
            agent_lease: CancellationToken::new(),
            join_lease: CancellationToken::new(),
            stream_places: Arc::new(Semaphore::new(MAX_STREAMS)),
            tunnel_places: Arc::new(Semaphore::new(MAX_TUNNELS)),
            tunnels: Vec::new(),
            wrong_cluster_reported: None,
        }
    }

    fn set_route(&mut self, name: &ClusterName, route: &Route) {
        let has_moved = self.route.cluster_uid.is_some() && self.route.cluster_uid != route.cluster_uid;
        for (joining, lease) in [(false, &mut self.agent_lease), (true, &mut self.join_lease)] {
            if self.route.id_in_force(joining) != route.id_in_force(joining) || (has_moved && !joining) {
                std::mem::take(lease).cancel();
            }
        }
        self.wrong_cluster_reported.take_if(|_| has_moved);
        self.tunnels.retain(|tunnel| route.admits(&tunnel.offer.enrolment, tunnel.offer.scope));
        self.route = route.clone();
        self.close_wrong_clusters(name);
    }

    /// They were admitted before the enrolment had its pin.
    fn close_wrong_clusters(&mut self, name: &ClusterName) {
        let is_wrong = |tunnel: &mut Tunnel| self.route.check_cluster(name, tunnel.offer.scope, &tunnel.hello).is_err();
        self.tunnels.extract_if(.., is_wrong).for_each(|tunnel| tunnel.close.cancel());
    }

    fn lease(&self, joining: bool, place: Option<OwnedSemaphorePermit>) -> Lease {
        Lease { until: if joining { &self.join_lease } else { &self.agent_lease }.child_token(), place }
    }
}

impl Directory {
    fn read(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.read());
        self.changes.send_replace(());
        outcome
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Cuts whatever the new routes no longer allow. True if a cluster in use changed its transport.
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
                        && cluster.stream_places.available_permits() < MAX_STREAMS;
                    set(name, cluster, route);
                }
            }
            switched
        })
    }

    pub fn cluster_of(&self, server_name: &str) -> Option<ClusterName> {
        self.read().by_server_name.get(server_name).cloned()
    }

    pub fn admit(&self, agent: &AgentIdentity, hello: &Hello) -> Result<Lease, AdmissionError> {
        let state = self.read();
        let cluster = state.clusters.get(&agent.cluster);
        route::admit(cluster.map(|cluster| &cluster.route), agent)?;
        cluster.map_or(Ok(()), |cluster| cluster.route.check_cluster(&agent.cluster, agent.scope, hello))?;
        let place = cluster.and_then(|cluster| cluster.tunnel_places.clone().try_acquire_owned().ok());
        let (cluster, place) = cluster.zip(place).ok_or_else(|| AdmissionError::Crowded(agent.cluster.clone()))?;
        Ok(cluster.lease(agent.scope == TunnelScope::Join, Some(place)))
    }

    /// Whether to report that an agent in another cluster was refused under this name.
    pub fn may_report_wrong_cluster(&self, name: &ClusterName) -> bool {
        self.read().clusters.get_mut(name).is_some_and(|cluster| {
            let is_due = cluster.wrong_cluster_reported.is_none_or(|at| at.elapsed() >= WRONG_CLUSTER_INTERVAL);
            if is_due {
                cluster.wrong_cluster_reported = Some(Instant::now());
            }
            is_due
        })
    }

    /// Lists an admitted tunnel for new streams, under the id that this returns.
    pub fn add_tunnel(
        &self,
        agent: &AgentIdentity,
        hello: Hello,
        close: CancellationToken,
        sender: SendRequest<Bytes>,
    ) -> u64 {
        self.write(|state| {
            state.next_tunnel += 1;
            if let Some(cluster) = state.clusters.get_mut(&agent.cluster) {
                let offer = Offer::new(agent, &hello);
                cluster.tunnels.push(Tunnel { id: state.next_tunnel, offer, hello, close, sender });
                cluster.close_wrong_clusters(&agent.cluster);
            }
            state.next_tunnel
        })
    }

    /// An agent that cannot serve counts as leaving, too: it is the last resort.
    pub fn set_leaving(&self, cluster: &ClusterName, id: u64, leaving: bool) {
        self.write(|state| {
            let tunnels = state.clusters.get_mut(cluster).into_iter().flat_map(|cluster| &mut cluster.tunnels);
            tunnels.filter(|tunnel| tunnel.id == id).for_each(|tunnel| tunnel.offer.leaving = leaving);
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

    pub fn update_peer(&self, address: &Address, change: impl FnOnce(&mut Peer)) {
        self.write(|state| state.peers.get_mut(address).map(change));
    }

    /// Whether `target` may be dialled now, how, and under which id.
    pub fn permit(
        &self,
        name: &ClusterName,
        target: &DialTarget,
    ) -> Result<(Transport, EnrolmentId, Lease), DialError> {
        let state = self.read();
        let cluster = state.clusters.get(name).ok_or(DialError::Unknown)?;
        if cluster.route.suspended {
            return Err(DialError::Suspended);
        }
        let joining = *target == DialTarget::Join;
        let id = cluster.route.id_in_force(joining).ok_or(DialError::NotEnrolled)?;
        // Control takes no place, so that a flood of users cannot hold up a renewal.
        let place = (!target.is_control()).then(|| cluster.stream_places.clone().try_acquire_owned());
        let place = place.transpose().map_err(|_| DialError::Busy)?;
        Ok((cluster.route.transport.clone(), id.clone(), cluster.lease(joining, place)))
    }

    /// Best first: what stays before what is leaving, then an agent that stated the pinned UID before one that
    /// stated none, then our own before a peer's, then by chance.
    ///
    /// An agent without a UID may be a clone, or a rollback. It cannot be refused while the pinned one is
    /// connected: a rollback stops that one only after its replacement has a tunnel and is ready.
    pub fn paths(&self, name: &ClusterName, id: &EnrolmentId, target: &DialTarget, with_peers: bool) -> Vec<Path> {
        let fits = |offer: &Offer| offer.enrolment == *id && offer.scope.carries(target);
        let state = self.read();
        let cluster = state.clusters.get(name);
        let is_pinned = cluster.is_some_and(|cluster| cluster.route.cluster_uid.is_some());
        let rank = |offer: &Offer| (offer.leaving, is_pinned && offer.release <= FIRST_RELEASE);
        let own = cluster.into_iter().flat_map(|cluster| &cluster.tunnels);
        let own = own.filter(|t| fits(&t.offer)).map(|t| (rank(&t.offer), &t.sender, None));
        let forwarded = state.peers.values().filter(|_| with_peers).filter_map(|peer| {
            let (leaving, lacks_uid) = peer.offers.get(name)?.iter().filter(|offer| fits(offer)).map(rank).min()?;
            Some(((leaving || peer.leaving, lacks_uid), &peer.sender, Some(peer.users.clone())))
        });
        let mut paths: Vec<_> = own.chain(forwarded).collect();
        paths.shuffle(&mut rand::rng());
        paths.sort_by_key(|(rank, _, peer)| (*rank, peer.is_some()));
        paths.into_iter().map(|(_, sender, peer)| Path { sender: sender.clone(), peer }).collect()
    }

    /// This replica's tunnels, and which clusters any replica can reach.
    pub fn survey(&self) -> (Offers, BTreeMap<ClusterName, Connectivity>) {
        let state = self.read();
        let (mut offers, mut connected) = (Offers::new(), BTreeMap::new());
        for (name, cluster) in &state.clusters {
            let own: Vec<Offer> = cluster.tunnels.iter().map(|tunnel| tunnel.offer.clone()).collect();
            let others = state.peers.values().filter_map(|peer| peer.offers.get(name)).flatten();
            if let Some(connectivity) = Connectivity::of(&cluster.route, &own, others) {
                connected.insert(name.clone(), connectivity);
            }
            if !own.is_empty() {
                offers.insert(name.clone(), own);
            }
        }
        (offers, connected)
    }
}
