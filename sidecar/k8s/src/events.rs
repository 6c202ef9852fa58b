//! Tells operators what is wrong, by a log line and a Kubernetes Event, once for each problem.

use std::collections::BTreeSet;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::{
    api::core::v1::{Event as CoreEvent, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, api::ObjectMeta};

use crate::pod_context::PodContext;

/// The most that `events.k8s.io` shows of a message.
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    reason: &'static str,
    pub message: String,
    is_warning: bool,
    /// The kind and name of an object in the sidecar's namespace. Its pod, if absent.
    regarding: Option<(String, String)>,
}

impl Event {
    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_warning: true, regarding: None }
    }

    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, ..Self::warning(reason, message) }
    }

    pub fn regarding(self, kind: &str, name: &str) -> Self {
        Self { regarding: Some((kind.into(), name.into())), ..self }
    }
}

pub struct EventRecorder {
    pod: PodContext,
    standing: BTreeSet<Event>,
}

impl EventRecorder {
    pub fn new(pod: &PodContext) -> Self {
        Self { pod: pod.clone(), standing: BTreeSet::new() }
    }

    /// Takes all the problems of the moment, sends those that are new, and returns how many stand.
    pub fn set_active(&mut self, events: impl IntoIterator<Item = Event>) -> i64 {
        let events: BTreeSet<Event> = events.into_iter().collect();
        events.difference(&self.standing).for_each(|report| self.record(report));
        self.standing = events;
        self.standing.len() as i64
    }

    pub fn record(&self, report: &Event) {
        if report.is_warning {
            tracing::warn!(reason = report.reason, "{}", report.message);
        } else {
            tracing::info!(reason = report.reason, "{}", report.message);
        }
        let api: Api<CoreEvent> = Api::namespaced(self.pod.client.clone(), &self.pod.namespace);
        let event = self.event(report);
        tokio::spawn(async move {
            let params = Default::default();
            if let Err(error) = (|| api.create(&params, &event)).retry(ExponentialBuilder::new()).await {
                tracing::warn!(%error, "cannot write an Event");
            }
        });
    }

    fn event(&self, report: &Event) -> CoreEvent {
        let (kind, name) = report.regarding.clone().unwrap_or_else(|| ("Pod".into(), self.pod.pod_name.clone()));
        let now = Some(Time(Timestamp::now()));
        CoreEvent {
            metadata: ObjectMeta { generate_name: Some("spokegate-".into()), ..Default::default() },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some(kind),
                namespace: Some(self.pod.namespace.clone()),
                name: Some(name),
                ..Default::default()
            },
            type_: Some(if report.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(report.reason.into()),
            message: Some(report.message[..report.message.floor_char_boundary(MESSAGE_BYTES)].into()),
            source: Some(EventSource { component: Some("spokegate".into()), host: Some(self.pod.pod_name.clone()) }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        }
    }
}
