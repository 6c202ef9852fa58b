//! The agent's end of the `builtin` transport.

mod keeper;
mod proxy;
mod tunnel;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::future::BoxFuture;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
pub use proxy::{Proxy, ProxyError};
use rustls::ClientConfig;
use tokio::{sync::watch, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{Address, Hello, stream::Traffic, tasks::Tasks};

/// One is there while the other is dialled again.
const TUNNELS: usize = 2;
/// How long a stopping agent waits for the hub to take note. A dead path must not hold it up.
const LEAVE_NOTICE: Duration = Duration::from_secs(2);

/// Turns an address that the hub asks for into those to dial, or says why it is not allowed.
pub type RawPolicy = Arc<dyn Fn(Address) -> BoxFuture<'static, Result<Vec<Address>, String>> + Send + Sync>;

pub struct AgentConfig {
    /// It must verify the hub by role, not by name. A new value moves the tunnels, and cuts no stream.
    pub tls: watch::Receiver<Option<Arc<ClientConfig>>>,
    /// With none, the agent does not dial: the hub has another way in.
    pub addresses: watch::Receiver<Arc<Vec<Address>>>,
    /// Read for each new tunnel.
    pub hello: watch::Receiver<Hello>,
    pub proxy: Proxy,
    /// Where the agent's Envoy listens.
    pub data: SocketAddr,
    /// The Unix socket of the control server.
    pub control: PathBuf,
    pub raw: RawPolicy,
}

/// Keeps tunnels to the hub, until it is drained or its last clone is dropped.
#[derive(Clone)]
pub struct Agent {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

struct Shared {
    config: AgentConfig,
    tasks: Tasks,
    leaving: CancellationToken,
    serving: watch::Sender<bool>,
    close_outdated: watch::Sender<()>,
    /// Tunnels on which the hub has not yet confirmed that this agent is leaving.
    unheard: TaskTracker,
    /// Streams of users, which a drain waits for.
    streams: TaskTracker,
    health: Mutex<Health>,
    status: watch::Sender<Result<(), String>>,
    tunnels: Gauge,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
    traffic: Traffic,
}

struct Health {
    tunnels: usize,
    wanted: bool,
    trouble: String,
}

impl Agent {
    pub fn start(config: AgentConfig, registry: &mut Registry) -> Self {
        let health = Health { tunnels: 0, wanted: true, trouble: "no tunnel to the hub is up yet".into() };
        let shared = Arc::new(Shared {
            config,
            tasks: Tasks::default(),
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
            let keep = shared.leaving.clone().run_until_cancelled_owned(keeper::keep(shared.clone(), slot));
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
    pub async fn leave(&self) {
        self.shared.leaving.cancel();
        self.shared.unheard.close();
        let _ = timeout(LEAVE_NOTICE, self.shared.unheard.wait()).await;
    }

    /// Leaves, gives streams up to `grace` to end, and closes the tunnels.
    pub async fn drain(&self, grace: Duration) {
        self.leave().await;
        crate::tasks::finish_streams(&self.shared.streams, grace).await;
        self.shared.tasks.stop();
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut Health)) {
        let mut health = self.health.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut health);
        let status = if health.tunnels > 0 || !health.wanted { Ok(()) } else { Err(health.trouble.clone()) };
        crate::tasks::publish(&self.status, status);
    }

    /// Logs only what is new, since the same failure comes back every few seconds.
    fn report(&self, trouble: String) {
        self.update(|health| {
            if health.trouble != trouble {
                tracing::warn!("{trouble}");
                health.trouble = trouble;
            }
        });
    }
}
