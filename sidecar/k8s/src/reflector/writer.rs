//! Writes to a reflector's cache, and notifies its readers only of a change.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Resource, ResourceExt};
use spokegate_supervisor::publish;
use tokio::sync::watch;

use super::{ObjectMap, SyncState};

pub struct Writer<V> {
    pub sender: watch::Sender<SyncState<ObjectMap<V>>>,
    pub spans_namespaces: bool,
}

impl<V: PartialEq> Writer<V> {
    pub fn cached(&self, key: &str) -> Option<Arc<V>> {
        self.sender.borrow().synced().and_then(|objects| objects.get(key).cloned())
    }

    /// Reuses an unchanged object's `Arc`, so that a relist of a large fleet does not double the memory.
    pub fn reuse_cached(&self, key: &str, value: V) -> Arc<V> {
        self.cached(key).filter(|cached| **cached == value).unwrap_or_else(|| Arc::new(value))
    }

    pub fn key(&self, object: &impl Resource) -> String {
        match object.namespace().filter(|_| self.spans_namespaces) {
            Some(namespace) => format!("{namespace}/{}", object.name_any()),
            None => object.name_any(),
        }
    }

    pub fn set(&self, key: String, value: Option<V>) {
        self.sender.send_if_modified(|state| match state {
            SyncState::Synced(objects) => objects.set(key, value.map(Arc::new)),
            _ => false,
        });
    }

    /// Keeps the map, so that its readers' cursors stay valid.
    pub fn replace_all(&self, listed: BTreeMap<String, Arc<V>>) {
        self.sender.send_if_modified(|state| match state {
            SyncState::Synced(objects) => objects.replace_all(listed),
            _ => {
                *state = SyncState::Synced(listed.into_iter().collect());
                true
            }
        });
    }

    /// A cache that has synced keeps its objects.
    pub fn fail(&self, reason: String) {
        if self.sender.borrow().synced().is_none() {
            publish(&self.sender, SyncState::Failed(reason));
        }
    }
}
