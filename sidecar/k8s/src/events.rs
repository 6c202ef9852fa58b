//! Tells operators what is wrong, by a log line and a Kubernetes Event, once for each problem.

use std::collections::BTreeSet;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, api::ObjectMeta};

use crate::pod_context::Home;

/// The most that `events.k8s.io` shows of a message.
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Report {
    reason: &'static str,
    pub message: String,
    is_warning: bool,
    /// The kind and name of an object in the sidecar's namespace. Its pod, if absent.
    about: Option<(String, String)>,
}

impl Report {
    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_warning: true, about: None }
    }

    pub fn news(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, ..Self::warning(reason, message) }
    }

    pub fn about(self, kind: &str, name: &str) -> Self {
        Self { about: Some((kind.into(), name.into())), ..self }
    }
}

pub struct Reporter {
    home: Home,
    standing: BTreeSet<Report>,
}

impl Reporter {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), standing: BTreeSet::new() }
    }

    /// Takes all the problems of the moment, sends those that are new, and returns how many stand.
    pub fn set(&mut self, reports: impl IntoIterator<Item = Report>) -> i64 {
        let reports: BTreeSet<Report> = reports.into_iter().collect();
        reports.difference(&self.standing).for_each(|report| self.send(report));
        self.standing = reports;
        self.standing.len() as i64
    }

    pub fn send(&self, report: &Report) {
        if report.is_warning {
            tracing::warn!(reason = report.reason, "{}", report.message);
        } else {
            tracing::info!(reason = report.reason, "{}", report.message);
        }
        let api: Api<Event> = Api::namespaced(self.home.client.clone(), &self.home.namespace);
        let event = self.event(report);
        tokio::spawn(async move {
            let params = Default::default();
            if let Err(error) = (|| api.create(&params, &event)).retry(ExponentialBuilder::new()).await {
                tracing::warn!(%error, "cannot write an Event");
            }
        });
    }

    fn event(&self, report: &Report) -> Event {
        let (kind, name) = report.about.clone().unwrap_or_else(|| ("Pod".into(), self.home.replica.clone()));
        let now = Some(Time(Timestamp::now()));
        Event {
            metadata: ObjectMeta { generate_name: Some("spokegate-".into()), ..Default::default() },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some(kind),
                namespace: Some(self.home.namespace.clone()),
                name: Some(name),
                ..Default::default()
            },
            type_: Some(if report.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(report.reason.into()),
            message: Some(report.message[..report.message.floor_char_boundary(MESSAGE_BYTES)].into()),
            source: Some(EventSource { component: Some("spokegate".into()), host: Some(self.home.replica.clone()) }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        }
    }
}
