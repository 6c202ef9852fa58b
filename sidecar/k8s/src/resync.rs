//! Brings every reflector of the process up to date, when their watches can no longer be trusted.
//!
//! A watch on a dead connection reports nothing, and a resumed one does not say when it has caught up. Only a new list
//! proves that a cache is current. The state is global, so that no reflector can be left out.

use std::{
    collections::HashMap,
    fmt::Debug,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::connection_pool;

/// The API server ends each watch after this long, and `kube` drops one that stays silent 5 s longer. So this bounds
/// how long a single dead connection goes unnoticed. The next watch resumes without a list.
const WATCH_SECONDS: u32 = 30;
/// A list whose body stalls has no other timeout.
const RELIST_TIMEOUT: Duration = Duration::from_secs(120);
/// The time in which a change to a cache takes effect, in the fleet index and in Envoy.
const PROPAGATION_DELAY: Duration = Duration::from_secs(2);

/// Each relist has the next number.
static ROUND: LazyLock<watch::Sender<u64>> = LazyLock::new(watch::Sender::default);
/// For each reflector, the last round in which it completed a list.
static LISTED: LazyLock<watch::Sender<HashMap<u64, Option<u64>>>> = LazyLock::new(watch::Sender::default);

/// Returns once every reflector has completed a list that began after this call, and the result has taken effect.
pub(crate) async fn relist() {
    loop {
        connection_pool::reset();
        ROUND.send_modify(|round| *round += 1);
        if timeout(RELIST_TIMEOUT, listed()).await.is_ok() {
            return sleep(PROPAGATION_DELAY).await;
        }
    }
}

/// Returns once every reflector has completed the list that was last asked of it.
pub(crate) async fn listed() {
    let round = Some(*ROUND.borrow());
    let _ = LISTED.subscribe().wait_for(|listed| listed.values().all(|last| *last >= round)).await;
}

/// Returns when the next relist starts.
pub(crate) fn requested() -> impl Future<Output = ()> {
    let mut round = ROUND.subscribe();
    async move { _ = round.changed().await }
}

/// `kube`'s watcher, which starts again at each relist.
pub(crate) fn watcher<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (registration, config) = (Arc::new(Registration::new()), config.timeout(WATCH_SECONDS));
    let start = move || {
        // In this order, or a relist between the two would be missed.
        let (next_relist, round) = (requested(), *ROUND.borrow());
        let registration = registration.clone();
        let record = move |event: &watcher::Result<Event<K>>| {
            if ends_list(event) {
                registration.set_listed(round);
            }
        };
        watcher::watcher(api.clone(), config.clone()).inspect(record).take_until(next_relist)
    };
    stream::repeat_with(start).flatten()
}

/// A list that is refused for good, such as that of a forbidden CA source, must not hold up the others.
fn ends_list<K>(event: &watcher::Result<Event<K>>) -> bool {
    match event {
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) => matches!(status.code, 400 | 403 | 404),
        Ok(Event::InitDone) => true,
        _ => false,
    }
}

struct Registration(u64);

impl Registration {
    fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        LISTED.send_modify(|listed| _ = listed.insert(id, None));
        Self(id)
    }

    fn set_listed(&self, round: u64) {
        LISTED.send_modify(|listed| _ = listed.insert(self.0, Some(round)));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        LISTED.send_modify(|listed| _ = listed.remove(&self.0));
    }
}
