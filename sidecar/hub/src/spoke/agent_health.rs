//! Whether one agent counts as reachable, from its tunnels and its control sessions. A brief fault changes nothing.

use std::time::{Duration, SystemTime};

use spokegate_api::WrongCluster;
use spokegate_control::messages::UnreadyReason;
use spokegate_tunnel::{Connectivity, Transport};

use super::status::{ObservedAgent, Reachability};
use crate::fleet::entry::SpokeEntry;

/// Agents reconnect within this time of a hub restart. Marking them `Offline` sooner would cost two writes per Spoke.
const RECONNECT_GRACE: Duration = Duration::from_secs(30);
/// A tunnel rebalance or a replica restart may leave an agent without a tunnel for this long.
const TUNNEL_GAP_GRACE: Duration = Duration::from_secs(2);
/// A `Ready` Spoke tolerates an unready agent for this long: the responding replica may be starting, or its Envoy may
/// be about to load a new certificate.
const UNREADY_GRACE: Duration = Duration::from_secs(20);
/// The agent has confirmed a failure of its API server probe. This only gives the hub time to prefer another replica.
const PROBE_FAILURE_GRACE: Duration = Duration::from_secs(1);
/// A single failure may just mean that one agent replica is terminating while another serves.
const MAX_TOLERATED_FAILURES: u32 = 2;

pub struct AgentHealth {
    /// How many control sessions in a row have failed.
    failures: u32,
    last_error: Option<anyhow::Error>,
    /// From this time on, having no tunnel makes the Spoke `Offline`.
    offline_from: Option<SystemTime>,
    /// Since when every control session has reported the agent as unready.
    unready_since: Option<SystemTime>,
}

impl AgentHealth {
    pub fn new(now: SystemTime) -> Self {
        Self { failures: 0, last_error: None, offline_from: Some(now + RECONNECT_GRACE), unready_since: None }
    }

    pub fn has_last_session_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn offline_from(&self) -> Option<SystemTime> {
        self.offline_from
    }

    pub fn on_success(&mut self, observed: &ObservedAgent) {
        let unready_since = self.unready_since.unwrap_or_else(SystemTime::now);
        self.unready_since = observed.unready.is_some().then_some(unready_since);
        self.clear_failures();
    }

    pub fn on_failure(&mut self, error: anyhow::Error) {
        (self.failures, self.last_error) = (self.failures.saturating_add(1), Some(error));
    }

    pub fn clear_failures(&mut self) {
        (self.failures, self.last_error) = (0, None);
    }

    /// `was_ready` is the `Ready` condition as last written.
    pub fn reachability(
        &mut self,
        entry: &SpokeEntry,
        connectivity: Option<&Connectivity>,
        observed: Option<&ObservedAgent>,
        was_ready: bool,
    ) -> Reachability {
        let last_error = self.last_error.as_ref().filter(|_| self.failures > MAX_TOLERATED_FAILURES);
        if let Some(wrong_cluster) = last_error.and_then(|last_error| last_error.downcast_ref::<WrongCluster>()) {
            return Reachability::WrongCluster(wrong_cluster.clone());
        }
        if entry.transport == Transport::Unusable {
            return Reachability::Offline(entry.unavailable().unwrap_or_default());
        }
        let last_error = last_error.map(|error| format!("{error:#}"));
        let is_in_grace = |reason| {
            let grace = if reason == UnreadyReason::Pod { UNREADY_GRACE } else { PROBE_FAILURE_GRACE };
            was_ready && self.unready_since.is_some_and(|it| SystemTime::now() < it + grace)
        };
        let reachable = match observed.map(|observed| observed.unready.clone()) {
            None => Reachability::Unknown,
            Some(Some((reason, cause))) if !is_in_grace(reason) => Reachability::Unready(reason, cause),
            Some(_) => Reachability::Online,
        };
        if !entry.is_tunnelled() {
            return last_error.map_or(reachable, Reachability::Offline);
        }
        if connectivity.is_some_and(|connectivity| connectivity.data) {
            self.offline_from = None;
            return last_error.map_or(reachable, Reachability::ControlFailed);
        }
        let now = SystemTime::now();
        if now < *self.offline_from.get_or_insert(now + TUNNEL_GAP_GRACE) {
            return Reachability::Unknown;
        }
        Reachability::Offline(
            last_error.unwrap_or_else(|| "the agent has no tunnel to the hub; its readiness says why".into()),
        )
    }
}
