//! Keeps a copy of the objects that a watch selects.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        utils::{Backoff, ResetTimerBackoff},
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;

/// Every selected object in order of name, or why they have never been listed.
pub(crate) type Snapshot<K> = Result<Vec<Arc<K>>, String>;

/// A snapshot after each change. Once there has been one, failures leave it in force.
pub(crate) fn mirror<K>(api: Api<K>, selection: watcher::Config) -> impl Stream<Item = Snapshot<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let mut objects = BTreeMap::new();
    let mut listed = false;
    watcher::watcher(api, selection).backoff(pauses()).filter_map(move |event| {
        let complete = match event {
            Ok(event) => apply(&mut objects, event),
            // A kind whose CRD is not installed has no objects.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                objects.clear();
                true
            }
            Err(error) => {
                tracing::warn!(%error, "cannot watch {}; trying again", K::plural(&()));
                return std::future::ready((!listed).then(|| Err(error.to_string())));
            }
        };
        listed |= complete;
        std::future::ready(complete.then(|| Ok(objects.values().cloned().collect())))
    })
}

/// The client's own grow to a minute, for which a removed entry would stay open after an outage.
fn pauses() -> impl Backoff {
    let pauses = backon::ExponentialBuilder::new().with_max_delay(Duration::from_secs(4));
    // Each new try yields an event of its own, which must not count as a recovery.
    let quiet_spell = Duration::from_secs(60);
    ResetTimerBackoff::new(watcher::ExponentialBackoff::from(pauses.with_jitter().without_max_times()), quiet_spell)
}

/// Whether `objects` is complete afterwards, rather than in the middle of a listing.
fn apply<K: Resource>(objects: &mut BTreeMap<String, Arc<K>>, event: Event<K>) -> bool {
    let complete = !matches!(event, Event::Init | Event::InitApply(_));
    match event {
        Event::Init => objects.clear(),
        Event::InitApply(object) | Event::Apply(object) => drop(objects.insert(object.name_any(), Arc::new(object))),
        Event::Delete(object) => drop(objects.remove(&object.name_any())),
        Event::InitDone => {}
    }
    complete
}

pub(crate) fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}
