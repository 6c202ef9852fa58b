//! Selects the objects that a reflector watches.

use std::{fmt::Debug, time::Duration};

use kube::{Api, Resource, api::ListParams};
use serde::de::DeserializeOwned;
use spokegate_supervisor::spawn_finite;
use tokio::sync::watch;

use super::{
    Reflector, SyncState,
    list_watch::{ListWatch, Need},
    source::Source,
    writer::Writer,
};
use crate::resync::{RESYNC, Resync};

/// kube's default backoff grows to a minute, which would delay revocations for that long after an outage.
const MAX_BACKOFF: Duration = Duration::from_secs(4);

pub struct WatchSpec<K> {
    api: Api<K>,
    selectors: ListParams,
    max_backoff: Duration,
    need: Need,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> WatchSpec<K> {
    pub fn all(api: Api<K>) -> Self {
        Self { api, selectors: ListParams::default(), max_backoff: MAX_BACKOFF, need: Need::Required }
    }

    /// The field selector lets RBAC grant this by `resourceNames`.
    pub fn named(api: Api<K>, name: &str) -> Self {
        Self { selectors: ListParams::default().fields(&format!("metadata.name={name}")), ..Self::all(api) }
    }

    pub fn labelled(api: Api<K>, selector: &str) -> Self {
        Self { selectors: ListParams::default().labels(selector), ..Self::all(api) }
    }

    /// Jitter may double it.
    pub fn with_max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// If the API server refuses this watch, the process's caches still count as current.
    pub fn optional(self) -> Self {
        Self { need: Need::Optional, ..self }
    }

    /// Optional, and treats a kind whose CRD is not installed as having no objects. Never use it where a missing object
    /// causes a deletion.
    pub fn allow_missing_crd(self) -> Self {
        Self { need: Need::OptionalCrd, ..self }
    }

    pub fn reflect(self) -> Reflector<K>
    where
        K: PartialEq + Sync,
    {
        self.reflect_with(Some)
    }

    /// Caches only the result of `project` for each object, and notifies only when that changes.
    pub fn reflect_with<V>(self, project: impl Fn(K) -> Option<V> + Send + Sync + 'static) -> Reflector<V>
    where
        V: PartialEq + Send + Sync + 'static,
    {
        self.start(&RESYNC, project)
    }

    pub(super) fn start<V: PartialEq + Send + Sync + 'static>(
        self,
        resync: &'static Resync,
        project: impl Fn(K) -> Option<V> + Send + Sync + 'static,
    ) -> Reflector<V> {
        let (Self { api, selectors, max_backoff, need }, (sender, reflector)) =
            (self, watch::channel(SyncState::Pending));
        let writer = Writer { sender, spans_namespaces: api.namespace().is_none() };
        let (source, registration) = (Source { api, selectors }, resync.register());
        spawn_finite("reflector", ListWatch { source, project, writer, registration, need, max_backoff }.run());
        reflector
    }
}
