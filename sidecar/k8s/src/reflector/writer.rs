//! Applies the events of a watch to a reflector's cache.

use std::{pin::pin, sync::Arc};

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
        let mut relist = ObjectMap::new();
        while let Some(event) = events.next().await {
            // Every attempt starts with `Init`, so that does not indicate recovery.
            if matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))) {
                self.backoff.reset();
            }
            match event {
                Ok(Event::Init) => relist.clear(),
                Ok(Event::InitApply(object)) => {
                    let name = object.name_any();
                    if let Some(value) = project(object).map(|value| self.reuse_cached(&name, value)) {
                        relist.insert(name, value);
                    }
                }
                Ok(Event::InitDone) => _ = publish(&self.sender, SyncState::Synced(std::mem::take(&mut relist))),
                Ok(Event::Apply(object)) => self.set(object.name_any(), project(object)),
                Ok(Event::Delete(object)) => self.set(object.name_any(), None),
                Err(error) => self.handle_error(error).await,
            }
        }
    }

    /// Reuses an unchanged object's `Arc`, so that a relist of a large fleet does not double the memory.
    fn reuse_cached(&self, name: &str, value: V) -> Arc<V> {
        let cached = self.sender.borrow().synced().and_then(|objects| objects.get(name).cloned());
        cached.filter(|cached| **cached == value).unwrap_or_else(|| Arc::new(value))
    }

    /// In place, so that a change does not copy the map.
    fn set(&self, name: String, value: Option<V>) {
        self.sender.send_if_modified(|state| match state {
            SyncState::Synced(objects) if objects.get(&name).map(Arc::as_ref) != value.as_ref() => {
                match value {
                    Some(value) => objects.insert(name, Arc::new(value)),
                    None => objects.remove(&name),
                };
                true
            }
            _ => false,
        });
    }

    async fn handle_error(&mut self, error: watcher::Error) {
        let reason = match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status))
                if self.allow_missing_crd && status.code == 404 =>
            {
                publish(&self.sender, SyncState::Synced(ObjectMap::new()));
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
