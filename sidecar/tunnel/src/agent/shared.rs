//! The state that the agent's tunnel tasks share.

use std::sync::{Mutex, PoisonError};

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use spokegate_supervisor::{TaskGroup, publish};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::config::AgentTransportConfig;
use crate::stream::RelayContext;

pub(super) struct Shared {
    pub(super) config: AgentTransportConfig,
    pub(super) tasks: TaskGroup,
    pub(super) draining: CancellationToken,
    pub(super) serving: watch::Sender<bool>,
    pub(super) close_outdated: watch::Sender<()>,
    /// Tunnels on which the hub has not yet sent `DrainAck`.
    pub(super) unacked_drains: TaskTracker,
    /// User streams, which a drain waits for.
    pub(super) streams: TaskTracker,
    pub(super) health: Mutex<TunnelHealth>,
    pub(super) status: watch::Sender<Result<(), String>>,
    pub(super) tunnels: Gauge,
    pub(super) attempts: Family<[(&'static str, &'static str); 1], Counter>,
    pub(super) relay: RelayContext,
}

pub(super) struct TunnelHealth {
    pub(super) tunnels: usize,
    pub(super) required: bool,
    pub(super) last_error: String,
}

impl Shared {
    pub(super) fn update(&self, change: impl FnOnce(&mut TunnelHealth)) {
        let mut health = self.health.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut health);
        let status = if health.tunnels > 0 || !health.required { Ok(()) } else { Err(health.last_error.clone()) };
        publish(&self.status, status);
    }

    /// Logs only a changed error, since the same one recurs every few seconds.
    pub(super) fn record_error(&self, error: String) {
        self.update(|health| {
            if health.last_error != error {
                tracing::warn!("{error}");
                health.last_error = error;
            }
        });
    }
}
