//! A local copy of some API objects, which outlives an outage of the API server.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::clock::Pauses;

pub type Objects<V> = BTreeMap<String, Arc<V>>;
/// `None` until the first list has come.
pub type Mirror<V> = watch::Receiver<Option<Objects<V>>>;

pub fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Keeps what `digest` makes of each object, by name.
pub fn start<K, V>(api: Api<K>, config: watcher::Config, digest: impl Fn(K) -> Option<V> + Send + 'static) -> Mirror<V>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    V: PartialEq + Send + Sync + 'static,
{
    let (sender, receiver) = watch::channel(None::<Objects<V>>);
    tokio::spawn(async move {
        let what = api.resource_url().to_owned();
        let mut events = watcher::watcher(api, config).boxed();
        let (mut listed, mut pauses) = (Objects::new(), Pauses::for_api());
        while let Some(Some(event)) = tokio::select! { e = events.next() => Some(e), () = sender.closed() => None } {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let name = object.name_any();
                    let held = sender.borrow().as_ref().and_then(|objects| objects.get(&name).cloned());
                    if let Some(value) = digest(object) {
                        listed.insert(name, held.filter(|held| **held == value).unwrap_or_else(|| Arc::new(value)));
                    }
                }
                Ok(Event::InitDone) => {
                    pauses.reset();
                    publish(&sender, Some(std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(object)) => set(&sender, object.name_any(), digest(object)),
                Ok(Event::Delete(object)) => set(&sender, object.name_any(), None),
                Err(error) => {
                    tracing::warn!(%error, "cannot watch {what}; what was last seen stays in force");
                    pauses.wait().await;
                }
            }
        }
    });
    receiver
}

fn set<V: PartialEq>(sender: &watch::Sender<Option<Objects<V>>>, name: String, value: Option<V>) {
    sender.send_if_modified(|objects| {
        let Some(objects) = objects.as_mut().filter(|held| held.get(&name).map(Arc::as_ref) != value.as_ref()) else {
            return false;
        };
        match value {
            Some(value) => objects.insert(name, Arc::new(value)),
            None => objects.remove(&name),
        };
        true
    });
}

/// Wakes the receivers only if the value differs, and says whether it did.
pub fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|held| {
        let differs = *held != value;
        if differs {
            *held = value;
        }
        differs
    })
}

/// Waits for a new value; for ever, once the sender is gone.
pub async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        std::future::pending().await
    }
}

/// One key of a Secret, as text.
pub fn text(secret: &Secret, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).into_owned())
}
