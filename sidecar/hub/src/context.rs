//! The context that the reconcilers share: API clients, concurrency limits, conditional writes and Events.

use std::sync::Arc;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
    runtime::events::EventType,
};
use serde::Deserialize;
use spokegate_api::{Address, settings::HubSettings, spoke::Spoke};
use spokegate_k8s::{Event, EventRecorder, PodContext, Reflector};
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::idle;
use spokegate_tunnel::HubTransport;
use tokio::sync::{Semaphore, watch};

use crate::{certificates::SigningContext, fleet::index::IndexReceiver, metrics::Metrics};

/// A new leader reconciles every Spoke at once, and must not starve the API server's other clients.
const CONCURRENT_WRITES: usize = 16;
/// Each control session costs the memory and CPU of a TLS handshake.
const CONCURRENT_SESSIONS: usize = 128;

/// What the hub reads of the response to its own request, which must decode whatever values the Spoke has.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Spoke)]
pub struct SpokeWithoutSpec {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: serde_json::Value,
}

pub struct Context {
    pub pod: PodContext,
    pub settings: Arc<HubSettings>,
    pub tunnel: HubTransport,
    pub metrics: Metrics,
    pub secrets: Api<Secret>,
    pub spokes: Api<SpokeWithoutSpec>,
    pub sessions: Semaphore,
    /// A separate limit for agents whose last session failed, so that they cannot delay healthy ones.
    pub retry_sessions: Semaphore,
    writes: Semaphore,
    recorder: EventRecorder,
}

impl Context {
    pub fn new(pod: PodContext, settings: &Arc<HubSettings>, tunnel: &HubTransport, metrics: Metrics) -> Self {
        Self {
            settings: settings.clone(),
            tunnel: tunnel.clone(),
            metrics,
            secrets: pod.api(),
            spokes: Api::all(pod.client.clone()),
            sessions: Semaphore::new(CONCURRENT_SESSIONS),
            retry_sessions: Semaphore::new(CONCURRENT_SESSIONS),
            writes: Semaphore::new(CONCURRENT_WRITES),
            recorder: EventRecorder::new(&pod).with_controller("spokegate.io/hub"),
            pod,
        }
    }

    /// Runs an API request within the concurrency limit.
    pub async fn limited<T>(&self, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        let _permit = idle(self.writes.acquire()).await;
        request.await
    }

    /// Replaces the Secret at its `resourceVersion`, or creates it if it has none.
    pub async fn write_secret(&self, secret: Secret) -> anyhow::Result<()> {
        let (name, params) = (secret.name_any(), PostParams::default());
        let result = match secret.resource_version() {
            Some(_) => self.limited(self.secrets.replace(&name, &params, &secret)).await,
            None => self.limited(self.secrets.create(&params, &secret)).await,
        };
        result.map(drop).with_context(|| format!("cannot write the Secret {name}"))
    }

    pub async fn delete_secret(&self, secret: &HubSecret) -> anyhow::Result<()> {
        let (metadata, name) = (&secret.metadata, secret.metadata.name.as_deref().unwrap_or_default());
        let preconditions =
            Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() };
        match self.limited(self.secrets.delete(name, &DeleteParams::default().preconditions(preconditions))).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop).with_context(|| format!("cannot delete the Secret {name}")),
        }
    }

    /// Also logs the Event, since it may be lost.
    pub async fn record_event(&self, object: &ObjectReference, type_: EventType, reason: &str, note: &str) {
        let event = Event::new(type_, reason, note.into());
        event.log(object);
        if let Err(error) = self.limited(self.recorder.publish(&event, object)).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }

    pub fn record_error(&self, error: &anyhow::Error) {
        // A conflict means that the cache was stale, usually after our own write. The next reconcile sees it.
        if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409) {
            tracing::debug!("{error:#}");
        } else {
            self.metrics.errors.inc();
            tracing::warn!("{error:#}");
        }
    }
}

/// The watched state that triggers the leader's reconcilers.
#[derive(Clone)]
pub struct Sources {
    pub secrets: Reflector<HubSecret>,
    pub index: IndexReceiver,
    pub signing: watch::Receiver<Option<Arc<SigningContext>>>,
    pub addresses: watch::Receiver<Vec<Address>>,
}

impl Sources {
    pub fn fleet_size(&self) -> usize {
        self.index.borrow().as_ref().map_or(0, |index| index.entries.len())
    }
}
