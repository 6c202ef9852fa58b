//! Applies the events of a watch to a reflector's cache.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use spokegate_supervisor::publish;
use tokio::sync::watch;

use super::{ObjectMap, SyncState, watch_backoff::WatchBackoff};

pub struct Writer<V> {
    pub sender: watch::Sender<SyncState<ObjectMap<V>>>,
    pub backoff: WatchBackoff,
    /// Whether the kind may be missing from the API server.
    pub allow_missing_crd: bool,
    pub spans_namespaces: bool,
}

impl<V: PartialEq> Writer<V> {
    pub async fn run<K: Resource>(
        mut self,
        events: impl Stream<Item = watcher::Result<Event<K>>>,
        project: impl Fn(K) -> Option<V>,
    ) {
        let mut events = pin!(events.take_until({
            let sender = self.sender.clone();
            async move { sender.closed().await }
        }));
        // Readers keep the old objects until a relist is complete.
        let mut relist = BTreeMap::new();
        while let Some(event) = events.next().await {
            // Every attempt starts with `Init`, so that does not indicate recovery.
            if matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))) {
                self.backoff.reset();
            }
            match event {
                Ok(Event::Init) => relist.clear(),
                Ok(Event::InitApply(object)) => {
                    let name = self.key(&object);
                    if let Some(value) = project(object).map(|value| self.reuse_cached(&name, value)) {
                        relist.insert(name, value);
                    }
                }
                Ok(Event::InitDone) => self.replace_all(std::mem::take(&mut relist)),
                Ok(Event::Apply(object)) => self.set(self.key(&object), project(object)),
                Ok(Event::Delete(object)) => self.set(self.key(&object), None),
                Err(error) => self.handle_error(error).await,
            }
        }
    }

    /// Reuses an unchanged object's `Arc`, so that a relist of a large fleet does not double the memory.
    fn reuse_cached(&self, name: &str, value: V) -> Arc<V> {
        let cached = self.sender.borrow().synced().and_then(|objects| objects.get(name).cloned());
        cached.filter(|cached| **cached == value).unwrap_or_else(|| Arc::new(value))
    }

    fn key(&self, object: &impl Resource) -> String {
        match object.namespace().filter(|_| self.spans_namespaces) {
            Some(namespace) => format!("{namespace}/{}", object.name_any()),
            None => object.name_any(),
        }
    }

    fn set(&self, key: String, value: Option<V>) {
        self.sender.send_if_modified(|state| match state {
            SyncState::Synced(objects) => objects.set(key, value.map(Arc::new)),
            _ => false,
        });
    }

    /// Keeps the map, so that its readers' cursors stay valid.
    fn replace_all(&self, listed: BTreeMap<String, Arc<V>>) {
        self.sender.send_if_modified(|state| match state {
            SyncState::Synced(objects) => objects.replace_all(listed),
            _ => {
                *state = SyncState::Synced(listed.into_iter().collect());
                true
            }
        });
    }

    async fn handle_error(&mut self, error: watcher::Error) {
        let reason = match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status))
                if self.allow_missing_crd && status.code == 404 =>
            {
                self.replace_all(BTreeMap::new());
                return self.backoff.wait(None).await;
            }
            watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.message,
            other => other.to_string(),
        };
        if self.sender.borrow().synced().is_none() {
            publish(&self.sender, SyncState::Failed(reason.clone()));
        }
        self.backoff.wait(Some(reason)).await;
    }
}
