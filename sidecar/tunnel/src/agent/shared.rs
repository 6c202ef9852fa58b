//! The state that the agent's tunnel tasks share.

use std::sync::{Mutex, PoisonError};

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use spokegate_supervisor::{channel::publish, tasks::TaskGroup};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::config::AgentTransportConfig;
use crate::stream::Traffic;

pub(super) struct Shared {
    pub(super) config: AgentTransportConfig,
    pub(super) tasks: TaskGroup,
    pub(super) leaving: CancellationToken,
    pub(super) serving: watch::Sender<bool>,
    pub(super) close_outdated: watch::Sender<()>,
    /// Tunnels on which the hub has not yet confirmed that this agent is leaving.
    pub(super) unheard: TaskTracker,
    /// Streams of users, which a drain waits for.
    pub(super) streams: TaskTracker,
    pub(super) health: Mutex<Health>,
    pub(super) status: watch::Sender<Result<(), String>>,
    pub(super) tunnels: Gauge,
    pub(super) attempts: Family<[(&'static str, &'static str); 1], Counter>,
    pub(super) traffic: Traffic,
}

pub(super) struct Health {
    pub(super) tunnels: usize,
    pub(super) wanted: bool,
    pub(super) trouble: String,
}

impl Shared {
    pub(super) fn update(&self, change: impl FnOnce(&mut Health)) {
        let mut health = self.health.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut health);
        let status = if health.tunnels > 0 || !health.wanted { Ok(()) } else { Err(health.trouble.clone()) };
        publish(&self.status, status);
    }

    /// Logs only what is new, since the same failure comes back every few seconds.
    pub(super) fn report(&self, trouble: String) {
        self.update(|health| {
            if health.trouble != trouble {
                tracing::warn!("{trouble}");
                health.trouble = trouble;
            }
        });
    }
}
