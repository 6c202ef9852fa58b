//! Which objects to mirror.

use std::{fmt::Debug, time::Duration};

use kube::{Api, Resource, runtime::watcher};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    retries::Retries,
    sync_state::{Reflector, SyncState},
    writer::Writer,
};

/// kube's own pauses grow to a minute, for which something revoked would stay in force after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct WatchSpec<K> {
    api: Api<K>,
    config: watcher::Config,
    longest_pause: Duration,
    is_optional: bool,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> WatchSpec<K> {
    /// `api` must not span namespaces, since objects are kept by name.
    pub fn all(api: Api<K>) -> Self {
        Self { api, config: watcher::Config::default(), longest_pause: LONGEST_PAUSE, is_optional: false }
    }

    /// The field selector lets RBAC grant this by `resourceNames`.
    pub fn named(api: Api<K>, name: &str) -> Self {
        Self { config: watcher::Config::default().fields(&format!("metadata.name={name}")), ..Self::all(api) }
    }

    pub fn labelled(api: Api<K>, selector: &str) -> Self {
        Self { config: watcher::Config::default().labels(selector), ..Self::all(api) }
    }

    /// Jitter may double it.
    pub fn with_max_backoff(self, longest_pause: Duration) -> Self {
        Self { longest_pause, ..self }
    }

    /// Takes a kind whose CRD is not installed to have no objects. Never use it where the want of an
    /// object makes something be deleted.
    pub fn allow_missing_crd(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub fn reflect(self) -> Reflector<K>
    where
        K: PartialEq + Sync,
    {
        self.reflect_with(Some)
    }

    /// Keeps only what `digest` makes of each object, and wakes nobody while that stays the same.
    pub fn reflect_with<V>(self, digest: impl Fn(K) -> Option<V> + Send + 'static) -> Reflector<V>
    where
        V: PartialEq + Send + Sync + 'static,
    {
        let (sender, reflector) = watch::channel(SyncState::Pending);
        let retries = Retries::new(self.api.resource_url(), self.longest_pause);
        let writer = Writer { sender, retries, is_optional: self.is_optional };
        tokio::spawn(writer.run(watcher(self.api, self.config), digest));
        reflector
    }
}
