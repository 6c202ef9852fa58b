//! Objects of the API server as channels that hold their latest state.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, future::BoxFuture};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::sync::watch;

use super::Object;

/// kube's own backoff grows to a minute. A removed CA must not stay trusted so long after an outage.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// Timers stand still while a machine is suspended, and the wall clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Once known, objects stay known through an outage.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen<T> {
    Pending,
    Failed(String),
    Known(T),
}

/// The objects by name. The watch ends when its last receiver is dropped.
pub type Watched<K> = watch::Receiver<Seen<BTreeMap<String, Arc<K>>>>;

impl<K> Seen<BTreeMap<String, Arc<K>>> {
    /// The object of a watch by name, if it exists.
    pub fn one(&self) -> Seen<Option<Arc<K>>> {
        match self {
            Self::Pending => Seen::Pending,
            Self::Failed(reason) => Seen::Failed(reason.clone()),
            Self::Known(objects) => Seen::Known(objects.values().next().cloned()),
        }
    }
}

/// The field selector lets RBAC grant this by `resourceNames`.
pub fn watch_named<K: Object>(api: Api<K>, name: &str) -> Watched<K> {
    watch_selected(api, watcher::Config::default().fields(&format!("metadata.name={name}")))
}

pub fn watch_selected<K: Object>(api: Api<K>, config: watcher::Config) -> Watched<K> {
    let (sender, receiver) = watch::channel(Seen::Pending);
    tokio::spawn(async move {
        tokio::select! {
            () = follow(api, config, &sender) => {}
            () = sender.closed() => {}
        }
    });
    receiver
}

async fn follow<K: Object>(
    api: Api<K>,
    config: watcher::Config,
    sender: &watch::Sender<Seen<BTreeMap<String, Arc<K>>>>,
) {
    let backoff = ExponentialBuilder::new().with_min_delay(LONGEST_RETRY / 8).with_max_delay(LONGEST_RETRY);
    let backoff = backoff.with_jitter().without_max_times();
    let mut delays = backoff.build();
    let mut objects = BTreeMap::new();
    let mut events = pin!(watcher::watcher(api, config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => objects.clear(),
            Ok(Event::InitApply(object)) => drop(objects.insert(object.name_any(), Arc::new(object))),
            Ok(settled) => {
                match settled {
                    Event::Apply(object) => drop(objects.insert(object.name_any(), Arc::new(object))),
                    Event::Delete(object) => drop(objects.remove(&object.name_any())),
                    _ => {}
                }
                delays = backoff.build();
                publish(sender, Seen::Known(objects.clone()));
            }
            Err(error) => {
                tracing::debug!(kind = %K::kind(&()), %error, "watch failed");
                if !matches!(*sender.borrow(), Seen::Known(_)) {
                    publish(sender, Seen::Failed(explain(error)));
                }
                tokio::time::sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
            }
        }
    }
}

fn explain(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.message,
        other => other.to_string(),
    }
}

/// Wakes receivers only if the value is new.
pub fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}

/// Returns when any of the channels changes. One that has closed never does.
pub async fn any_change<'a, T: Send + Sync + 'a>(channels: impl IntoIterator<Item = &'a mut watch::Receiver<T>>) {
    let mut changes: Vec<BoxFuture<'a, ()>> = vec![Box::pin(std::future::pending())];
    for channel in channels {
        changes.push(Box::pin(async {
            if channel.changed().await.is_err() {
                std::future::pending().await
            }
        }));
    }
    futures::future::select_all(changes).await;
}

/// Returns at the first of the moments, or earlier. Those that have passed do not count.
pub async fn sleep_until(now: SystemTime, moments: impl IntoIterator<Item = Option<SystemTime>>) {
    let first = moments.into_iter().flatten().filter(|moment| *moment >= now).min();
    let wait = first.map_or(LONGEST_SLEEP, |moment| moment.duration_since(SystemTime::now()).unwrap_or_default());
    tokio::time::sleep(wait.min(LONGEST_SLEEP)).await;
}
