use std::{sync::Arc, time::Duration};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    api::ObjectMeta,
    core::Status,
    runtime::watcher::{self, Event},
};
use spokegate_supervisor::channel::{any_change, changed, latest, publish};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::{
    retries::Retries,
    sync_state::{ObjectMap, Reflector, SyncState},
    writer::Writer,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// On the paused clock this passes only once every task is at rest.
const AGES: Duration = Duration::from_secs(3600);

type News = watcher::Result<Event<ConfigMap>>;

/// A mirror of the UID of each object that has one.
struct Rig {
    events: mpsc::UnboundedSender<News>,
    reflector: Reflector<String>,
    task: JoinHandle<()>,
}

impl Rig {
    fn new(is_optional: bool) -> Self {
        let ((events, stream), (sender, reflector)) = (mpsc::unbounded(), watch::channel(SyncState::Pending));
        let writer = Writer { sender, retries: Retries::new("tests", LONGEST_PAUSE), is_optional };
        Self { events, reflector, task: tokio::spawn(writer.run(stream, |object: ConfigMap| object.metadata.uid)) }
    }

    /// Whether the events wake a reader.
    async fn wakes(&mut self, events: impl IntoIterator<Item = News>) -> bool {
        events.into_iter().for_each(|event| self.events.unbounded_send(event).unwrap());
        timeout(AGES, changed(&mut self.reflector)).await.is_ok()
    }

    fn holds(&self) -> Vec<String> {
        self.reflector.borrow().synced().unwrap().iter().map(|(name, uid)| format!("{name}={uid}")).collect()
    }
}

fn object(name: &str, uid: Option<&str>) -> ConfigMap {
    let metadata = ObjectMeta { name: Some(name.into()), uid: uid.map(Into::into), ..ObjectMeta::default() };
    ConfigMap { metadata, ..ConfigMap::default() }
}

fn listing(objects: &[(&str, &str)]) -> Vec<News> {
    let objects = objects.iter().map(|(name, uid)| Event::InitApply(object(name, Some(uid))));
    [Event::Init].into_iter().chain(objects).chain([Event::InitDone]).map(Ok).collect()
}

fn refusal(code: u16) -> [News; 2] {
    let status = Status { code, message: format!("refused with {code}"), ..Status::default() };
    [Ok(Event::Init), Err(watcher::Error::InitialListFailed(kube::Error::Api(status.into())))]
}

#[tokio::test(start_paused = true)]
async fn a_reader_wakes_only_when_what_is_kept_changes() {
    let mut rig = Rig::new(false);
    assert!(rig.wakes(listing(&[("a", "1"), ("b", "1")])).await);
    assert!(!rig.wakes([Ok(Event::Apply(object("a", Some("1")))), Ok(Event::Apply(object("c", None)))]).await);
    assert!(rig.wakes([Ok(Event::Apply(object("a", Some("2"))))]).await);
    assert_eq!(rig.holds(), ["a=2", "b=1"]);
    assert!(rig.wakes([Ok(Event::Apply(object("a", None)))]).await);
    assert!(rig.wakes([Ok(Event::Delete(object("b", Some("1"))))]).await);
    assert!(rig.holds().is_empty());
}

#[tokio::test(start_paused = true)]
async fn objects_outlive_an_outage_until_a_new_listing_is_whole() {
    let mut rig = Rig::new(false);
    assert!(rig.wakes(listing(&[("gone", "1"), ("kept", "1")])).await);
    let before = latest(&mut rig.reflector);
    let cut_off = listing(&[("brief", "1")]).into_iter().take(2);
    assert!(!rig.wakes(cut_off.chain(refusal(503))).await);
    assert!(!rig.wakes(listing(&[("gone", "1"), ("kept", "1")])).await);

    assert!(rig.wakes(listing(&[("kept", "1"), ("new", "1")])).await);
    assert_eq!(rig.holds(), ["kept=1", "new=1"]);
    assert!(Arc::ptr_eq(&before.synced().unwrap()["kept"], &rig.reflector.borrow().synced().unwrap()["kept"]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_kind_has_no_objects_only_if_it_is_optional() {
    for (is_optional, code, seen) in [
        (true, 404, SyncState::Synced(ObjectMap::new())),
        (true, 403, SyncState::Failed("refused with 403".into())),
        (false, 404, SyncState::Failed("refused with 404".into())),
    ] {
        let mut rig = Rig::new(is_optional);
        assert!(rig.wakes(refusal(code)).await);
        assert_eq!(latest(&mut rig.reflector), seen);
        assert!(rig.wakes(listing(&[("a", "1")])).await);
        assert_eq!(rig.holds(), ["a=1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_grow_to_their_limit_and_start_anew_after_a_recovery() {
    let mut rig = Rig::new(false);
    assert!(rig.wakes(listing(&[])).await);
    let mut delay = async |failures: usize, name: &str| {
        let start = Instant::now();
        assert!(rig.wakes((0..failures).flat_map(|_| refusal(503)).chain(listing(&[(name, "1")]))).await);
        start.elapsed()
    };
    let long = delay(24, "a").await;
    assert!((20 * LONGEST_PAUSE..50 * LONGEST_PAUSE).contains(&long), "{long:?}");
    assert!(delay(1, "b").await < Duration::from_secs(1));

    assert!(!rig.wakes((0..24).flat_map(|_| refusal(503))).await);
    let start = Instant::now();
    assert!(rig.wakes(refusal(503).into_iter().chain(listing(&[]))).await);
    assert!(start.elapsed() < Duration::from_secs(1), "a quiet spell is a recovery too");
}

#[tokio::test(start_paused = true)]
async fn the_watch_ends_with_its_last_reader() {
    let Rig { events: _events, reflector, task } = Rig::new(false);
    drop(reflector);
    timeout(AGES, task).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_channel_that_has_closed_is_no_change() {
    let (open, closed) = (watch::Sender::new(0), watch::channel(0).1);
    let mut receivers = [closed, open.subscribe()];
    tokio::select! {
        () = any_change(&mut receivers) => panic!("nothing has changed"),
        () = any_change::<u8>([]) => panic!("there is nothing to change"),
        () = sleep(AGES) => {}
    }
    assert!(!publish(&open, 0) && publish(&open, 1));
    timeout(AGES, any_change(&mut receivers)).await.unwrap();
}
