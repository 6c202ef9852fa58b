//! Starts the agent's tunnels, and drains them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use spokegate_supervisor::tasks::{TaskGroup, drain_streams};
use tokio::{sync::watch, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    config::AgentTransportConfig,
    reconnect,
    shared::{Health, Shared},
};
use crate::stream::Traffic;

/// One is there while the other is dialled again.
const TUNNELS: usize = 2;
/// How long a stopping agent waits for the hub to take note. A dead path must not hold it up.
const LEAVE_NOTICE: Duration = Duration::from_secs(2);

/// Keeps tunnels to the hub, until it is drained or its last clone is dropped.
#[derive(Clone)]
pub struct AgentTransport {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl AgentTransport {
    pub fn start(config: AgentTransportConfig, registry: &mut Registry) -> Self {
        let health = Health { tunnels: 0, wanted: true, trouble: "no tunnel to the hub is up yet".into() };
        let shared = Arc::new(Shared {
            config,
            tasks: TaskGroup::default(),
            leaving: CancellationToken::new(),
            serving: watch::Sender::new(true),
            close_outdated: watch::Sender::new(()),
            unheard: TaskTracker::new(),
            streams: TaskTracker::new(),
            status: watch::Sender::new(Err(health.trouble.clone())),
            health: Mutex::new(health),
            tunnels: Gauge::default(),
            attempts: Family::default(),
            traffic: Traffic::register(registry),
        });
        registry.register("tunnels", "Tunnels that are open", shared.tunnels.clone());
        registry.register("tunnel_handshakes", "Attempts to open a tunnel", shared.attempts.clone());
        for slot in 0..TUNNELS {
            let keep = shared.leaving.clone().run_until_cancelled_owned(reconnect::keep(shared.clone(), slot));
            shared.tasks.spawn(async move {
                keep.await;
            });
        }
        Self { _stop: Arc::new(shared.tasks.stop_on_drop()), shared }
    }

    /// `Ok` while a tunnel is up or none is wanted. Otherwise what went wrong last, in plain words.
    pub fn status(&self) -> watch::Receiver<Result<(), String>> {
        self.shared.status.subscribe()
    }

    /// While this is false, the hub prefers other replicas. A tunnel tells of one such time only.
    pub fn set_serving(&self, serving: bool) {
        self.shared.serving.send_replace(serving);
    }

    /// Within seconds, closes each tunnel of an earlier TLS configuration than the present one, with its streams.
    pub fn close_outdated(&self) {
        self.shared.close_outdated.send_replace(());
    }

    /// Has the hub prefer other replicas for new connections. This one serves on.
    pub async fn start_draining(&self) {
        self.shared.leaving.cancel();
        self.shared.unheard.close();
        let _ = timeout(LEAVE_NOTICE, self.shared.unheard.wait()).await;
    }

    /// Leaves, gives streams up to `grace` to end, and closes the tunnels.
    pub async fn drain(&self, grace: Duration) {
        self.start_draining().await;
        drain_streams(&self.shared.streams, grace).await;
        self.shared.tasks.stop();
    }
}
