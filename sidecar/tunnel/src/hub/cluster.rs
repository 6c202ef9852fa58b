//! One cluster's entry in the registry: its route, its tunnels to this replica, and whether it can be reached.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use spokegate_types::{config::Outage, names::ClusterName};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    dial_error::DialError,
    tunnel_info::{Connectivity, TunnelInfo},
};
use crate::{
    hello::Hello,
    link::{Link, SLOW_SAMPLES},
    net::MAX_STREAMS,
    route::{Route, Transport},
};

/// How long a cluster may lack a tunnel before it is offline. That bridges an agent's move to another replica.
pub(super) const TUNNEL_WAIT: Duration = Duration::from_secs(2);
/// Tunnels of one cluster to one replica: two per agent, and old ones that still carry a watch.
const MAX_TUNNELS: usize = 128;

/// What the filter needs to know of a cluster's transport.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reachability {
    pub outage: Option<Outage>,
    /// Changes with the transport, so that Envoy sends new requests over new connections.
    pub pool_epoch: u32,
    pub is_slow: bool,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub route: Route,
    pub revocations: Revocations,
    pub slots: Slots,
    pub tunnels: Vec<Tunnel>,
    pub wrong_cluster_reported: Option<Instant>,
    /// Wakes the dials that wait for a tunnel.
    pub tunnels_changed: Arc<Notify>,
    /// Each established connection of user traffic holds a clone.
    pub established: Arc<()>,
    /// Set while the cluster needs a tunnel for user traffic and has none.
    pub offline_from: Option<Instant>,
    pub dial_failure: Option<Outage>,
    /// Whether a task is dialling it to find out when `dial_failure` ends.
    pub is_probed: bool,
    /// Whether its link is slow. It outlasts the tunnels that showed it, since callers return together with an agent.
    pub is_slow: bool,
    /// How many handshakes in a row were slow, on a transport without tunnels.
    slow_handshakes: u8,
    pool_epoch: u32,
}

pub(super) struct Revocations {
    /// Cancelled when the enrolment id, or the id of the join, is no longer active.
    pub agent: CancellationToken,
    pub join: CancellationToken,
    /// For the user streams that this replica started. Cancelled with `agent`, or when the replica stops serving.
    pub local: CancellationToken,
}

impl Default for Revocations {
    fn default() -> Self {
        let agent = CancellationToken::new();
        Self { local: agent.child_token(), agent, join: CancellationToken::new() }
    }
}

impl Revocations {
    pub fn close_local_streams(&mut self) {
        std::mem::replace(&mut self.local, self.agent.child_token()).cancel();
    }
}

pub(super) struct Slots {
    pub streams: Arc<Semaphore>,
    pub tunnels: Arc<Semaphore>,
}

impl Default for Slots {
    fn default() -> Self {
        Self { streams: Arc::new(Semaphore::new(MAX_STREAMS)), tunnels: Arc::new(Semaphore::new(MAX_TUNNELS)) }
    }
}

pub(super) struct Tunnel {
    pub id: u64,
    pub info: TunnelInfo,
    pub hello: Hello,
    /// Closes it, and every stream on it.
    pub close: CancellationToken,
    pub sender: SendRequest<Bytes>,
    pub link: Link,
}

/// Permits one tunnel or stream to stay open until it is revoked.
pub(super) struct ConnectionPermit {
    pub revoked: CancellationToken,
    pub slot: Option<OwnedSemaphorePermit>,
}

impl Cluster {
    /// Closes whatever the new route no longer allows.
    pub fn set_route(&mut self, name: &ClusterName, route: &Route) {
        let uid_changed = self.route.cluster_uid.is_some() && self.route.cluster_uid != route.cluster_uid;
        if self.route.active_id(false) != route.active_id(false) || uid_changed {
            std::mem::take(&mut self.revocations.agent).cancel();
            self.revocations.close_local_streams();
            self.dial_failure = None;
        }
        if self.route.active_id(true) != route.active_id(true) {
            std::mem::take(&mut self.revocations.join).cancel();
        }
        if self.route.transport != route.transport {
            let is_in_use = self.slots.streams.available_permits() < MAX_STREAMS;
            (self.pool_epoch, self.dial_failure) = (self.pool_epoch.wrapping_add(is_in_use.into()), None);
            (self.is_slow, self.slow_handshakes) = (false, 0);
        }
        self.wrong_cluster_reported.take_if(|_| uid_changed);
        self.tunnels.retain(|tunnel| route.admits(&tunnel.info.enrolment, tunnel.info.scope));
        self.route = route.clone();
        self.close_wrong_clusters(name);
    }

    /// Closes tunnels from other clusters, which were admitted before the UID was pinned.
    pub fn close_wrong_clusters(&mut self, name: &ClusterName) {
        let is_wrong = |tunnel: &mut Tunnel| self.route.check_cluster(name, tunnel.info.scope, &tunnel.hello).is_err();
        self.tunnels.extract_if(.., is_wrong).for_each(|tunnel| tunnel.close.cancel());
    }

    pub fn lacks_tunnel(&self, connectivity: Option<Connectivity>) -> bool {
        let needs_one = self.route.transport == Transport::Builtin && self.route.active_id(false).is_some();
        needs_one && !connectivity.is_some_and(|connectivity| connectivity.data)
    }

    /// One failure may be transient, and connections that are established may still work. Otherwise callers are
    /// refused at once, until a dial succeeds.
    pub fn record_dial_failure(&mut self, error: &DialError) {
        let is_confirmed = match error {
            DialError::Busy => false,
            DialError::Timeout => true,
            _ => self.dial_failure.is_some(),
        };
        let is_offline = is_confirmed && Arc::strong_count(&self.established) == 1;
        self.dial_failure = error.cause().map(if is_offline { Outage::Offline } else { Outage::DialFailed });
    }

    /// Returns how many handshakes in a row were slow.
    pub fn record_handshake(&mut self, is_slow: bool) -> u8 {
        if self.route.transport != Transport::Builtin {
            self.slow_handshakes = if is_slow { self.slow_handshakes.saturating_add(1) } else { 0 };
            self.is_slow = self.slow_handshakes >= SLOW_SAMPLES;
        }
        self.slow_handshakes
    }

    pub fn reachability(&self, now: Instant) -> Reachability {
        let no_tunnel = self.offline_from.filter(|from| *from <= now);
        let outage = no_tunnel.map(|_| Outage::Offline("its agent has no tunnel to the hub".into()));
        let outage = outage.or_else(|| self.dial_failure.clone());
        Reachability { outage, pool_epoch: self.pool_epoch, is_slow: self.is_slow }
    }
}
