//! Writes Kubernetes Events. Each is logged too, since an Event may be lost.

use std::collections::BTreeSet;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, EventType, Recorder, Reporter};
use spokegate_supervisor::spawn_isolated;
use tokio::sync::Semaphore;

use crate::pod_context::PodContext;

/// The API server's limit on an Event's note.
const MAX_NOTE_BYTES: usize = 1024;
/// Further Events are only logged.
static PENDING_WRITES: Semaphore = Semaphore::const_new(256);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    reason: String,
    pub message: String,
    is_warning: bool,
    /// The kind and name of an object in the sidecar's namespace. Its pod, if absent.
    regarding: Option<(String, String)>,
}

impl Event {
    pub fn new(type_: EventType, reason: &str, message: String) -> Self {
        Self { reason: reason.into(), message, is_warning: type_ == EventType::Warning, regarding: None }
    }

    pub fn warning(reason: &str, message: String) -> Self {
        Self::new(EventType::Warning, reason, message)
    }

    pub fn normal(reason: &str, message: String) -> Self {
        Self::new(EventType::Normal, reason, message)
    }

    pub fn regarding(self, kind: &str, name: &str) -> Self {
        Self { regarding: Some((kind.into(), name.into())), ..self }
    }

    pub fn log(&self, object: &ObjectReference) {
        match self.is_warning {
            true => tracing::warn!(object = object.name, reason = self.reason, "{}", self.message),
            false => tracing::info!(object = object.name, reason = self.reason, "{}", self.message),
        }
    }
}

pub struct EventRecorder {
    pod: PodContext,
    controller: &'static str,
    active: BTreeSet<Event>,
}

impl EventRecorder {
    pub fn new(pod: &PodContext) -> Self {
        Self { pod: pod.clone(), controller: "spokegate", active: BTreeSet::new() }
    }

    pub fn with_controller(self, controller: &'static str) -> Self {
        Self { controller, ..self }
    }

    /// Takes all current problems, records those that are new, and returns how many there are.
    pub fn set_active(&mut self, events: impl IntoIterator<Item = Event>) -> i64 {
        let events: BTreeSet<Event> = events.into_iter().collect();
        events.difference(&self.active).for_each(|event| self.record(event));
        self.active = events;
        self.active.len() as i64
    }

    /// Logs the Event, and writes it in the background, with retries.
    pub fn record(&self, event: &Event) {
        let (kind, name) = event.regarding.as_ref().map_or(("Pod", &self.pod.pod_name), |(kind, name)| (kind, name));
        let (object, event) = (self.pod.object_ref(kind, name), event.clone());
        event.log(&object);
        let recorder = Self::new(&self.pod).with_controller(self.controller);
        let Ok(permit) = PENDING_WRITES.try_acquire() else { return };
        spawn_isolated(async move {
            let _permit = permit;
            if let Err(error) = (|| recorder.publish(&event, &object)).retry(ExponentialBuilder::new()).await {
                tracing::warn!(%error, "cannot write an Event");
            }
        });
    }

    /// One write, about any object, for a caller that limits or retries its own requests. It logs nothing.
    pub async fn publish(&self, event: &Event, object: &ObjectReference) -> kube::Result<()> {
        let event = events::Event {
            type_: if event.is_warning { EventType::Warning } else { EventType::Normal },
            reason: event.reason.clone(),
            note: Some(event.message[..event.message.floor_char_boundary(MAX_NOTE_BYTES)].into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        let reporter = Reporter { controller: self.controller.into(), instance: Some(self.pod.pod_name.clone()) };
        // A shared Recorder would fold Events that differ only in their note into one series, and would scan its
        // cache of a whole fleet's Events for each new one.
        Recorder::new(self.pod.client.clone(), reporter).publish(&event, object).await
    }
}
