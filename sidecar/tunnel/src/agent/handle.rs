//! Starts the agent's tunnels, and drains them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_supervisor::{TaskGroup, drain_streams};
use tokio::{sync::watch, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    config::AgentTransportConfig,
    reconnect,
    shared::{Shared, TunnelHealth},
};
use crate::stream::RelayContext;

/// One stays up while the other reconnects.
const TUNNEL_COUNT: usize = 2;
/// How long a stopping agent waits for `DrainAck`, so that a dead connection cannot block shutdown.
const DRAIN_ACK_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps tunnels to the hub, until it is drained or its last clone is dropped.
#[derive(Clone)]
pub struct AgentTransport {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl AgentTransport {
    pub fn start(config: AgentTransportConfig, registry: &mut Registry) -> Self {
        let health = TunnelHealth { tunnels: 0, required: true, last_error: "no tunnel to the hub is up yet".into() };
        let shared = Arc::new(Shared {
            relay: RelayContext::new(config.receive_budget.clone(), registry),
            config,
            tasks: TaskGroup::default(),
            draining: CancellationToken::new(),
            serving: watch::Sender::new(true),
            close_outdated: watch::Sender::new(()),
            unacked_drains: TaskTracker::new(),
            streams: TaskTracker::new(),
            status: watch::Sender::new(Err(health.last_error.clone())),
            health: Mutex::new(health),
            tunnels: Gauge::default(),
            attempts: Family::default(),
        });
        registry.register("tunnels", "Tunnels that are open", shared.tunnels.clone());
        registry.register("tunnel_handshakes", "Attempts to open a tunnel", shared.attempts.clone());
        for slot in 0..TUNNEL_COUNT {
            let reconnect = shared.draining.clone().run_until_cancelled_owned(reconnect::run(shared.clone(), slot));
            shared.tasks.spawn_finite("tunnel dialer", reconnect);
        }
        Self { _stop: Arc::new(shared.tasks.stop_on_drop()), shared }
    }

    /// `Ok` while a tunnel is up or none is required. Otherwise the last error.
    pub fn status(&self) -> watch::Receiver<Result<(), String>> {
        self.shared.status.subscribe()
    }

    /// While this is false, the hub prefers other replicas. Each tunnel signals only the first such period.
    pub fn set_serving(&self, serving: bool) {
        self.shared.serving.send_replace(serving);
    }

    /// Within seconds, closes each tunnel of an earlier TLS configuration than the present one, with its streams.
    pub fn close_outdated(&self) {
        self.shared.close_outdated.send_replace(());
    }

    /// Makes the hub prefer other replicas for new connections. This one keeps serving.
    pub async fn start_draining(&self) {
        self.shared.draining.cancel();
        self.shared.unacked_drains.close();
        let _ = timeout(DRAIN_ACK_TIMEOUT, self.shared.unacked_drains.wait()).await;
    }

    /// Starts draining, gives streams up to `grace` to end, and closes the tunnels.
    pub async fn drain(&self, grace: Duration) {
        self.start_draining().await;
        drain_streams(&self.shared.streams, grace).await;
        self.shared.tasks.stop();
    }
}
