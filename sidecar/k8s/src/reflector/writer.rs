//! Applies the events of a watch to a mirror.

use std::{pin::pin, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use spokegate_supervisor::channel::publish;
use tokio::sync::watch;

use super::{
    retries::Retries,
    sync_state::{ObjectMap, SyncState},
};

pub struct Writer<V> {
    pub sender: watch::Sender<SyncState<ObjectMap<V>>>,
    pub retries: Retries,
    /// Whether the kind may be missing from the API server.
    pub is_optional: bool,
}

impl<V: PartialEq> Writer<V> {
    pub async fn run<K: Resource>(
        mut self,
        events: impl Stream<Item = watcher::Result<Event<K>>>,
        digest: impl Fn(K) -> Option<V>,
    ) {
        let mut events = pin!(events.take_until({
            let sender = self.sender.clone();
            async move { sender.closed().await }
        }));
        // Readers keep the old objects until a listing is whole.
        let mut listing = ObjectMap::new();
        while let Some(event) = events.next().await {
            // Each new try opens with `Init`, which is no sign that it works.
            if matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))) {
                self.retries.recovered();
            }
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => {
                    let name = object.name_any();
                    if let Some(value) = digest(object).map(|value| self.held_or_new(&name, value)) {
                        listing.insert(name, value);
                    }
                }
                Ok(Event::InitDone) => _ = publish(&self.sender, SyncState::Synced(std::mem::take(&mut listing))),
                Ok(Event::Apply(object)) => self.set(object.name_any(), digest(object)),
                Ok(Event::Delete(object)) => self.set(object.name_any(), None),
                Err(error) => self.bear(error).await,
            }
        }
    }

    /// A new listing of a large fleet then takes no memory for a second copy.
    fn held_or_new(&self, name: &str, value: V) -> Arc<V> {
        let held = self.sender.borrow().synced().and_then(|objects| objects.get(name).cloned());
        held.filter(|held| **held == value).unwrap_or_else(|| Arc::new(value))
    }

    /// In place, so that a change costs the same among thousands of objects.
    fn set(&self, name: String, value: Option<V>) {
        self.sender.send_if_modified(|seen| match seen {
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

    async fn bear(&mut self, error: watcher::Error) {
        let reason = match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status)) if self.is_optional && status.code == 404 => {
                publish(&self.sender, SyncState::Synced(ObjectMap::new()));
                return self.retries.pause(None).await;
            }
            watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.message,
            other => other.to_string(),
        };
        if self.sender.borrow().synced().is_none() {
            publish(&self.sender, SyncState::Failed(reason.clone()));
        }
        self.retries.pause(Some(reason)).await;
    }
}
