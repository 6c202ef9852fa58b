//! Watches the hub's objects, and puts their events into the spool. Every replica does, so no leader is needed.
//!
//! It takes each version from the watch. A reflector would hide a Lock that is made and deleted in quick succession.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{
    StreamExt,
    stream::{BoxStream, select_all},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ApiResource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use spokegate_api::{Listed, format, spoke::Spoke};
use spokegate_audit::spool::EventQueue;
use spokegate_supervisor::{Backoff, idle};
use tokio::task::spawn_blocking;

use super::{
    observed::Observed,
    snapshot::{self, Snapshot},
};

const PAGE_SIZE: u32 = 100;
/// A connection that has died in silence is replaced after about this long.
const WATCH_SECONDS: u32 = 30;
const WATCH_RETRY_DELAY: Duration = Duration::from_secs(2);
/// So many changes share one write of what has been observed.
const MAX_CHANGES: usize = 1000;

enum Change {
    ListBegins,
    Object(String, Option<Box<Snapshot>>),
    ListEnds,
}

pub async fn run(client: Client, namespace: String, queue: EventQueue) {
    let spokes = Api::all_with(client.clone(), &ApiResource::erase::<Spoke>(&()));
    let mut changes = select_all([
        watch(snapshot::LOCKS, Api::all(client.clone()), snapshot::of_lock),
        watch(snapshot::POLICIES, Api::all(client.clone()), snapshot::of_policy),
        watch(snapshot::REQUESTS, Api::all(client.clone()), snapshot::of_request),
        watch(snapshot::SPOKES, spokes, snapshot::of_spoke),
        watch(snapshot::SECRETS, Api::namespaced(client, &namespace), snapshot::of_secret),
    ])
    .ready_chunks(MAX_CHANGES);
    let mut observed = on_disk(&queue, load).await;
    // The names so far of each list that is under way.
    let mut lists = BTreeMap::<&str, BTreeSet<String>>::new();
    while let Some(changes) = idle(changes.next()).await {
        let (now, mut events) = (SystemTime::now(), Vec::new());
        for (resource, change) in changes {
            match change {
                Change::ListBegins => drop(lists.insert(resource, BTreeSet::new())),
                Change::Object(name, snapshot) => {
                    events.extend(observed.update(resource, &name, snapshot.map(|it| *it)));
                    lists.get_mut(resource).map(|names| names.insert(name));
                }
                Change::ListEnds => {
                    events.extend(observed.retain(resource, &lists.remove(resource).unwrap_or_default()))
                }
            }
        }
        if std::mem::take(&mut observed.is_unsaved) {
            let state = format::write(&observed);
            // In this order, a crash repeats an event, of which the store keeps one copy.
            on_disk(&queue, move |queue| {
                events.iter().try_for_each(|(event, time)| queue.add(event, time.unwrap_or(now)))?;
                queue.save_observed(&state)
            })
            .await;
        }
    }
}

fn watch<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    resource: &'static str,
    api: Api<Listed<K>>,
    read: fn(K) -> Option<Snapshot>,
) -> BoxStream<'static, (&'static str, Change)> {
    let events = watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS));
    let change = move |event| async move {
        let change = match event {
            Ok(Event::Init) => Change::ListBegins,
            Ok(Event::InitApply(Listed::<K>(object)) | Event::Apply(Listed(object))) => {
                Change::Object(object.name_any(), read(object).map(Box::new))
            }
            Ok(Event::Delete(object)) => Change::Object(object.name_any(), None),
            Ok(Event::InitDone) => Change::ListEnds,
            // The reflectors of the same resources report it, with the cause.
            Err(_) => {
                tracing::debug!(resource, "the watch for hub events has failed");
                tokio::time::sleep(WATCH_RETRY_DELAY).await;
                return None;
            }
        };
        Some((resource, change))
    };
    events.filter_map(change).boxed()
}

fn load(queue: &EventQueue) -> io::Result<Observed> {
    let read = |bytes: Vec<u8>| {
        let warn = |error: &_| {
            tracing::warn!("deletions since this replica last ran get no record: its observed.json {error}")
        };
        format::read(&bytes).inspect_err(warn).ok()
    };
    Ok(queue.observed()?.and_then(read).unwrap_or_default())
}

/// Repeats `work` until it succeeds. The watches wait meanwhile, and then go on from where they were.
async fn on_disk<T: Send + 'static>(
    queue: &EventQueue,
    work: impl Fn(&EventQueue) -> io::Result<T> + Send + Sync + 'static,
) -> T {
    let (work, mut backoff) = (Arc::new(work), Backoff::new(Duration::from_secs(1), Duration::from_secs(10)));
    loop {
        let (work, queue) = (work.clone(), queue.clone());
        match idle(spawn_blocking(move || work(&queue))).await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(value) => return value,
            Err(error) => tracing::warn!(%error, "cannot write hub events to the audit spool"),
        }
        backoff.wait().await;
    }
}
