//! The leader's way to the API server: conditional writes, and Events.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::events::EventType,
};
use spokegate_api::{address::Address, settings::HubSettings, spoke::Spoke};
use spokegate_k8s::{
    events::{Event, EventRecorder},
    pod_context::PodContext,
    reflector::Reflector,
};
use spokegate_storage::hub_secret::HubSecret;
use tokio::sync::{Semaphore, watch};

use crate::{certificates::Office, fleet::index::Roster, metrics::Metrics};

/// A new leader has work for every Spoke at once, and must not crowd out the API server's other clients.
const CONCURRENT_WRITES: usize = 16;
/// Each holds a TLS handshake's worth of memory and CPU.
const CONCURRENT_SESSIONS: usize = 128;

pub struct Desk {
    pub pod: PodContext,
    pub settings: Arc<HubSettings>,
    pub tunnel: spokegate_tunnel::HubTransport,
    pub metrics: Metrics,
    pub secrets: Api<Secret>,
    pub spokes: Api<Spoke>,
    pub sessions: Semaphore,
    /// Sessions with agents that failed their last one wait here, where they cannot delay the rest.
    pub doubtful_sessions: Semaphore,
    writes: Semaphore,
    recorder: EventRecorder,
}

impl Desk {
    pub fn new(
        pod: PodContext,
        settings: &Arc<HubSettings>,

        tunnel: &spokegate_tunnel::HubTransport,
        metrics: Metrics,
    ) -> Self {
        Self {
            settings: settings.clone(),
            tunnel: tunnel.clone(),
            metrics,
            secrets: pod.api(),
            spokes: Api::all(pod.client.clone()),
            sessions: Semaphore::new(CONCURRENT_SESSIONS),
            doubtful_sessions: Semaphore::new(CONCURRENT_SESSIONS),
            writes: Semaphore::new(CONCURRENT_WRITES),
            recorder: EventRecorder::new(&pod).with_controller("spokegate.io/hub"),
            pod,
        }
    }

    /// Makes a call in its turn.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        let _turn = self.writes.acquire().await;
        call.await
    }

    /// Replaces the version that `secret` was made from, or creates it if it was made from none.
    pub async fn write(&self, secret: Secret) -> anyhow::Result<()> {
        let (name, params) = (secret.name_any(), PostParams::default());
        let written = match secret.resource_version() {
            Some(_) => self.call(self.secrets.replace(&name, &params, &secret)).await,
            None => self.call(self.secrets.create(&params, &secret)).await,
        };
        written.map(drop).with_context(|| format!("cannot write the Secret {name}"))
    }

    pub async fn delete(&self, record: &HubSecret) -> anyhow::Result<()> {
        let (metadata, name) = (&record.metadata, record.metadata.name.as_deref().unwrap_or_default());
        let unchanged =
            Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() };
        match self.call(self.secrets.delete(name, &DeleteParams::default().preconditions(unchanged))).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop).with_context(|| format!("cannot delete the Secret {name}")),
        }
    }

    /// Logs it too, since an Event may be lost.
    pub async fn announce(&self, about: &ObjectReference, type_: EventType, reason: &str, note: &str) {
        let event = Event::new(type_, reason, note.into());
        event.log(about);
        if let Err(error) = self.call(self.recorder.publish(&event, about)).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }

    pub fn failed(&self, error: &anyhow::Error) {
        // The watch had not yet shown a write, most often our own. The next pass sees it.
        if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409) {
            tracing::debug!("{error:#}");
        } else {
            self.metrics.errors.inc();
            tracing::warn!("{error:#}");
        }
    }
}

#[derive(Clone)]
pub struct Sources {
    pub secrets: Reflector<HubSecret>,
    pub roster: watch::Receiver<Option<Arc<Roster>>>,
    pub office: watch::Receiver<Option<Arc<Office>>>,
    pub addresses: watch::Receiver<Vec<Address>>,
}

impl Sources {
    pub fn fleet_size(&self) -> usize {
        self.roster.borrow().as_ref().map_or(0, |roster| roster.members.len())
    }
}
