//! Probes the API server, and tracks when this process's caches were last known to be current.

use std::{future::pending, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use spokegate_supervisor::{idle, spawn};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{connection_pool, pod_context::PodContext, resync};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// An API server that answers within this time is slow, not lost.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);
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
    current_at: Instant,
}

#[derive(Clone)]
pub struct ApiContact(watch::Receiver<State>);

impl ApiContact {
    /// The probe reads the Lease, which need not exist. Unlike `/readyz`, that takes a valid credential and etcd.
    pub fn start(pod: &PodContext, lease: &'static str) -> Self {
        let (state, receiver) = watch::channel(State { is_synced: false, current_at: Instant::now() });
        spawn("API server probe", run(Api::namespaced(pod.client.clone(), &pod.namespace), lease, state));
        Self(receiver)
    }

    /// When the caches were last known to be current. Until the first time, when the process started.
    pub fn current_at(&self) -> Instant {
        self.0.borrow().current_at
    }

    pub(crate) async fn synced(&mut self) {
        let _ = idle(self.0.wait_for(|state| state.is_synced)).await;
    }
}

async fn run(api: Api<Lease>, lease: &str, state: watch::Sender<State>) {
    let mut has_failed = false;
    loop {
        let mut error = probe(&api, lease).await.err();
        if error.is_none() {
            let sync = async {
                if has_failed {
                    resync::relist().await;
                    tracing::info!("the API server answers again, and the caches are current");
                } else {
                    resync::listed().await;
                }
                state.send_replace(State { is_synced: true, current_at: Instant::now() });
                pending().await
            };
            error = Some(tokio::select! {
                biased;
                error = probe_until_failure(&api, lease, &state) => error,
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

async fn probe_until_failure(api: &Api<Lease>, lease: &str, state: &watch::Sender<State>) -> ProbeError {
    loop {
        let last_answer = Instant::now();
        sleep(PROBE_INTERVAL).await;
        match probe(api, lease).await {
            Err(error) => return error,
            Ok(()) if last_answer.elapsed() > MAX_GAP => return ProbeError::Timeout,
            Ok(()) => state.send_modify(|state| {
                if state.is_synced {
                    state.current_at = Instant::now();
                }
            }),
        }
    }
}

async fn probe(api: &Api<Lease>, lease: &str) -> Result<(), ProbeError> {
    let answer = timeout(PROBE_TIMEOUT, api.get_opt(lease)).await.or(Err(ProbeError::Timeout))?;
    answer.map(drop).map_err(|error| ProbeError::Api(Box::new(error)))
}
