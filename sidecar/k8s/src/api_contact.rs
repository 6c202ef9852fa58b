//! Probes the API server, and tracks when this process's caches were last known to be current.

use std::{future::pending, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::GetParams, core::Request};
use spokegate_supervisor::{idle, spawn};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    connection_pool::{self, Connection, HEDGE_DELAY},
    pod_context::PodContext,
    resync::{RESYNC, Resync},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// An API server that answers within this time is slow, not lost.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);
/// As many as start within the timeout.
const PROBE_ATTEMPTS: u32 = 4;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A longer time between two answers means that this process was frozen, and may have missed a fault.
const MAX_GAP: Duration = Duration::from_secs(11);

#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error("it does not answer")]
    Timeout,
    #[error(transparent)]
    Api(Box<kube::Error>),
}

struct State {
    /// Every probe has succeeded since before the reflectors last listed.
    is_synced: bool,
    /// The last answer while that was so.
    answered_at: Instant,
}

#[derive(Clone)]
pub struct ApiContact {
    state: watch::Receiver<State>,
    resync: &'static Resync,
}

impl ApiContact {
    /// How long caches may go without being current: enough for a slow probe, or for a relist after a short fault.
    pub const MAX_STALENESS: Duration = Duration::from_secs(15);

    /// The probe reads the Lease, which need not exist. Unlike `/readyz`, that takes a valid credential and etcd.
    pub fn start(pod: &PodContext, lease: &'static str) -> Self {
        Self::with(Probe { api: Api::namespaced(pod.client.clone(), &pod.namespace), lease, resync: &RESYNC })
    }

    fn with(probe: Probe) -> Self {
        let (sender, state) = watch::channel(State { is_synced: false, answered_at: Instant::now() });
        let contact = Self { state, resync: probe.resync };
        spawn("API server probe", probe.run(sender));
        contact
    }

    /// When the API server last answered while every required watch worked. Until then, when the process started.
    pub fn current_at(&self) -> Instant {
        let answered_at = self.state.borrow().answered_at;
        self.resync.interrupted_at().map_or(answered_at, |since| since.min(answered_at))
    }

    pub fn failing_watches(&self) -> usize {
        self.resync.failing()
    }

    pub(crate) async fn synced(&mut self) {
        while !self.state.borrow_and_update().is_synced || self.is_stale() {
            if idle(self.state.changed()).await.is_err() {
                return pending().await;
            }
        }
    }

    pub(crate) async fn stale(&self) {
        while !self.is_stale() {
            sleep_until(self.current_at() + Self::MAX_STALENESS).await;
        }
    }

    fn is_stale(&self) -> bool {
        self.current_at().elapsed() >= Self::MAX_STALENESS
    }
}

struct Probe {
    api: Api<Lease>,
    lease: &'static str,
    resync: &'static Resync,
}

impl Probe {
    async fn run(self, state: watch::Sender<State>) {
        let mut has_failed = false;
        loop {
            let mut error = self.probe().await.err();
            if error.is_none() {
                let sync = async {
                    if has_failed {
                        self.resync.relist().await;
                        tracing::info!("the API server answers again, and the caches are current");
                    } else {
                        self.resync.listed().await;
                    }
                    state.send_replace(State { is_synced: true, answered_at: Instant::now() });
                    pending().await
                };
                error = Some(tokio::select! {
                    biased;
                    error = self.probe_until_failure(&state) => error,
                    never = sync => never,
                });
            }
            let was_synced = state.send_if_modified(|state| std::mem::take(&mut state.is_synced));
            if let Some(error) = error.filter(|_| was_synced || !has_failed) {
                tracing::warn!(%error, "lost contact with the API server");
            }
            has_failed = true;
            connection_pool::reset();
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn probe_until_failure(&self, state: &watch::Sender<State>) -> ProbeError {
        loop {
            let last_answer = Instant::now();
            sleep(PROBE_INTERVAL).await;
            match self.probe().await {
                Err(error) => return error,
                Ok(()) if last_answer.elapsed() > MAX_GAP => return ProbeError::Timeout,
                Ok(()) => state.send_modify(|state| {
                    if state.is_synced {
                        state.answered_at = Instant::now();
                    }
                }),
            }
        }
    }

    /// Repeats the request on new connections, since a loss of contact costs a relist.
    async fn probe(&self) -> Result<(), ProbeError> {
        let mut attempts: FuturesUnordered<_> = (0..PROBE_ATTEMPTS).map(|number| self.attempt(number)).collect();
        let (mut error, mut is_pool_working) = (ProbeError::Timeout, false);
        let first_success = async {
            while let Some((connection, result)) = attempts.next().await {
                let is_answer = matches!(result, Ok(()) | Err(kube::Error::Api(_)));
                is_pool_working |= is_answer && connection == Connection::Pooled;
                match result {
                    Ok(()) => return true,
                    Err(cause) => error = ProbeError::Api(Box::new(cause)),
                }
            }
            false
        };
        if timeout(PROBE_TIMEOUT, first_success).await != Ok(true) {
            return Err(error);
        }
        // What broke that connection may have broken those of the watches too.
        if !is_pool_working {
            self.resync.reconnect();
        }
        Ok(())
    }

    async fn attempt(&self, number: u32) -> (Connection, kube::Result<()>) {
        sleep(number * HEDGE_DELAY).await;
        let connection = if number == 0 { Connection::Pooled } else { Connection::New };
        (connection, self.read_lease(connection).await)
    }

    async fn read_lease(&self, connection: Connection) -> kube::Result<()> {
        let request = Request::new(self.api.resource_url()).get(self.lease, &GetParams::default());
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(connection);
        match self.api.clone().into_client().request::<Lease>(request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            answer => answer.map(drop),
        }
    }
}

#[cfg(test)]
mod tests;
