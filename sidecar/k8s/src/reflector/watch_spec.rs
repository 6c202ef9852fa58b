//! Selects the objects that a reflector watches.

use std::{fmt::Debug, time::Duration};

use kube::{Api, Resource, runtime::watcher};
use serde::de::DeserializeOwned;
use spokegate_supervisor::spawn_finite;
use tokio::sync::watch;

use super::{Reflector, SyncState, watch_backoff::WatchBackoff, writer::Writer};
use crate::resync;

/// kube's default backoff grows to a minute, which would delay revocations for that long after an outage.
const MAX_BACKOFF: Duration = Duration::from_secs(4);

pub struct WatchSpec<K> {
    api: Api<K>,
    config: watcher::Config,
    max_backoff: Duration,
    allow_missing_crd: bool,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> WatchSpec<K> {
    pub fn all(api: Api<K>) -> Self {
        Self { api, config: watcher::Config::default(), max_backoff: MAX_BACKOFF, allow_missing_crd: false }
    }

    /// The field selector lets RBAC grant this by `resourceNames`.
    pub fn named(api: Api<K>, name: &str) -> Self {
        Self { config: watcher::Config::default().fields(&format!("metadata.name={name}")), ..Self::all(api) }
    }

    pub fn labelled(api: Api<K>, selector: &str) -> Self {
        Self { config: watcher::Config::default().labels(selector), ..Self::all(api) }
    }

    /// Jitter may double it.
    pub fn with_max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// Treats a kind whose CRD is not installed as having no objects. Never use it where a missing object causes a
    /// deletion.
    pub fn allow_missing_crd(self) -> Self {
        Self { allow_missing_crd: true, ..self }
    }

    pub fn reflect(self) -> Reflector<K>
    where
        K: PartialEq + Sync,
    {
        self.reflect_with(Some)
    }

    /// Caches only the result of `project` for each object, and notifies only when that changes.
    pub fn reflect_with<V>(self, project: impl Fn(K) -> Option<V> + Send + 'static) -> Reflector<V>
    where
        V: PartialEq + Send + Sync + 'static,
    {
        let (sender, reflector) = watch::channel(SyncState::Pending);
        let backoff = WatchBackoff::new(self.api.resource_url(), self.max_backoff);
        let spans_namespaces = self.api.namespace().is_none();
        let writer = Writer { sender, backoff, allow_missing_crd: self.allow_missing_crd, spans_namespaces };
        spawn_finite("reflector", writer.run(resync::watcher(self.api, self.config), project));
        reflector
    }
}
