use std::{sync::Arc, time::Duration};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    api::ObjectMeta,
    core::Status,
    runtime::watcher::{self, Event},
};
use spokegate_supervisor::{any_change, changed, latest, publish};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::{ObjectMap, Reflector, SyncState, watch_backoff::WatchBackoff, writer::Writer};

const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// On the paused clock this elapses only once every task is idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

type WatchEvent = watcher::Result<Event<ConfigMap>>;

/// A reflector of the UID of each object that has one.
struct Fixture {
    events: mpsc::UnboundedSender<WatchEvent>,
    reflector: Reflector<String>,
    task: JoinHandle<()>,
}

impl Fixture {
    fn new(allow_missing_crd: bool) -> Self {
        let ((events, stream), (sender, reflector)) = (mpsc::unbounded(), watch::channel(SyncState::Pending));
        let backoff = WatchBackoff::new("tests", MAX_BACKOFF);
        let writer = Writer { sender, backoff, allow_missing_crd, spans_namespaces: true };
        Self {
            events,
            reflector,
            task: spokegate_supervisor::spawn_isolated(writer.run(stream, |object: ConfigMap| object.metadata.uid)),
        }
    }

    /// Whether the events wake a reader.
    async fn notifies(&mut self, events: impl IntoIterator<Item = WatchEvent>) -> bool {
        events.into_iter().for_each(|event| self.events.unbounded_send(event).unwrap());
        timeout(IDLE_TIMEOUT, changed(&mut self.reflector)).await.is_ok()
    }

    fn cached(&self) -> Vec<String> {
        self.reflector.borrow().synced().unwrap().iter().map(|(name, uid)| format!("{name}={uid}")).collect()
    }
}

fn object(name: &str, uid: Option<&str>) -> ConfigMap {
    let metadata = ObjectMeta { name: Some(name.into()), uid: uid.map(Into::into), ..ObjectMeta::default() };
    ConfigMap { metadata, ..ConfigMap::default() }
}

fn list(objects: &[(&str, &str)]) -> Vec<WatchEvent> {
    let objects = objects.iter().map(|(name, uid)| Event::InitApply(object(name, Some(uid))));
    [Event::Init].into_iter().chain(objects).chain([Event::InitDone]).map(Ok).collect()
}

fn list_error(code: u16) -> [WatchEvent; 2] {
    let status = Status { code, message: format!("refused with {code}"), ..Status::default() };
    [Ok(Event::Init), Err(watcher::Error::InitialListFailed(kube::Error::Api(status.into())))]
}

#[tokio::test(start_paused = true)]
async fn notifies_only_when_the_projection_changes() {
    let mut fixture = Fixture::new(false);
    assert!(fixture.notifies(list(&[("a", "1"), ("b", "1")])).await);
    assert!(!fixture.notifies([Ok(Event::Apply(object("a", Some("1")))), Ok(Event::Apply(object("c", None)))]).await);
    assert!(fixture.notifies([Ok(Event::Apply(object("a", Some("2"))))]).await);
    assert_eq!(fixture.cached(), ["a=2", "b=1"]);
    assert!(fixture.notifies([Ok(Event::Apply(object("a", None)))]).await);
    assert!(fixture.notifies([Ok(Event::Delete(object("b", Some("1"))))]).await);
    assert!(fixture.cached().is_empty());
}

#[tokio::test(start_paused = true)]
async fn objects_of_one_name_in_two_namespaces_are_kept_apart() {
    let mut fixture = Fixture::new(false);
    let in_namespace = |namespace: &str| {
        let mut object = object("a", Some("1"));
        object.metadata.namespace = Some(namespace.into());
        object
    };
    let listed = [Event::Init, Event::InitApply(in_namespace("x")), Event::InitDone, Event::Apply(in_namespace("y"))];
    assert!(fixture.notifies(listed.map(Ok)).await);
    assert_eq!(fixture.cached(), ["x/a=1", "y/a=1"]);
    assert!(fixture.notifies([Ok(Event::Delete(in_namespace("x")))]).await);
    assert_eq!(fixture.cached(), ["y/a=1"]);
}

#[tokio::test(start_paused = true)]
async fn cache_survives_an_outage_until_a_relist_completes() {
    let mut fixture = Fixture::new(false);
    assert!(fixture.notifies(list(&[("gone", "1"), ("kept", "1")])).await);
    let before = latest(&mut fixture.reflector);
    let partial = list(&[("brief", "1")]).into_iter().take(2);
    assert!(!fixture.notifies(partial.chain(list_error(503))).await);
    assert!(!fixture.notifies(list(&[("gone", "1"), ("kept", "1")])).await);

    assert!(fixture.notifies(list(&[("kept", "1"), ("new", "1")])).await);
    assert_eq!(fixture.cached(), ["kept=1", "new=1"]);
    assert!(Arc::ptr_eq(&before.synced().unwrap()["kept"], &fixture.reflector.borrow().synced().unwrap()["kept"]));
}

#[tokio::test(start_paused = true)]
async fn missing_crd_is_an_empty_list_only_if_allowed() {
    for (allow_missing_crd, code, expected) in [
        (true, 404, SyncState::Synced(ObjectMap::default())),
        (true, 403, SyncState::Failed("refused with 403".into())),
        (false, 404, SyncState::Failed("refused with 404".into())),
    ] {
        let mut fixture = Fixture::new(allow_missing_crd);
        assert!(fixture.notifies(list_error(code)).await);
        assert_eq!(latest(&mut fixture.reflector), expected);
        assert!(fixture.notifies(list(&[("a", "1")])).await);
        assert_eq!(fixture.cached(), ["a=1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_grows_to_its_cap_and_resets_on_recovery() {
    let mut fixture = Fixture::new(false);
    assert!(fixture.notifies(list(&[])).await);
    let mut delay = async |failures: usize, name: &str| {
        let start = Instant::now();
        assert!(fixture.notifies((0..failures).flat_map(|_| list_error(503)).chain(list(&[(name, "1")]))).await);
        start.elapsed()
    };
    let long = delay(24, "a").await;
    assert!((20 * MAX_BACKOFF..50 * MAX_BACKOFF).contains(&long), "{long:?}");
    assert!(delay(1, "b").await < Duration::from_secs(1));

    assert!(!fixture.notifies((0..24).flat_map(|_| list_error(503))).await);
    let start = Instant::now();
    assert!(fixture.notifies(list_error(503).into_iter().chain(list(&[]))).await);
    assert!(start.elapsed() < Duration::from_secs(1), "a period without errors resets the backoff too");
}

#[tokio::test(start_paused = true)]
async fn watch_stops_when_the_last_receiver_is_dropped() {
    let Fixture { events: _events, reflector, task } = Fixture::new(false);
    drop(reflector);
    timeout(IDLE_TIMEOUT, task).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn any_change_ignores_closed_channels() {
    let (open, closed) = (watch::Sender::new(0), watch::channel(0).1);
    let mut receivers = [closed, open.subscribe()];
    tokio::select! {
        () = any_change(&mut receivers) => panic!("nothing has changed"),
        () = any_change::<u8>([]) => panic!("there is nothing to change"),
        () = sleep(IDLE_TIMEOUT) => {}
    }
    assert!(!publish(&open, 0) && publish(&open, 1));
    timeout(IDLE_TIMEOUT, any_change(&mut receivers)).await.unwrap();
}
