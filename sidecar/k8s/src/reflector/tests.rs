use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};
use spokegate_supervisor::{any_change, changed, latest, publish};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{ObjectMap, Reflector, SyncState, WatchSpec, source::watch_seconds};
use crate::{
    connection_pool::Connection,
    mock_api::{Call, MockApi, OpenWatch},
    resync::Resync,
};

const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// On the paused clock this elapses only once every task is idle.
const TICK: Duration = Duration::from_millis(1);
const SETTLED: Duration = Duration::from_secs(3);

type Spec = WatchSpec<ConfigMap>;

/// A reflector of the UID of each object that has one.
struct Fixture {
    api: MockApi,
    resync: &'static Resync,
    reflector: Reflector<String>,
}

impl Fixture {
    fn new(configure: fn(Spec) -> Spec) -> Self {
        let ((api, client), resync) = (MockApi::start(), &*Box::leak(Box::<Resync>::default()));
        let reflector = configure(WatchSpec::all(Api::all(client))).start(resync, |it: ConfigMap| it.metadata.uid);
        Self { api, resync, reflector }
    }

    /// With the objects `a` and `b`, listed at version 10.
    async fn watching() -> (Self, OpenWatch) {
        let mut fixture = Self::new(|spec| spec);
        fixture.api.next().await.reply(200, list(10, &[("a", "1"), ("b", "1")]));
        let watch = fixture.watch_from(10).await.open();
        sleep(SETTLED).await;
        assert!(fixture.notifies().await && fixture.resync.interrupted_at().is_none());
        (fixture, watch)
    }

    async fn watch_from(&mut self, version: u64) -> Call {
        let call = self.api.next().await;
        assert!(call.has("watch=true") && call.has(&format!("resourceVersion={version}")), "{}", call.query);
        call
    }

    /// Starts a relist, and returns its list and watch requests.
    async fn relist(&mut self) -> (Call, Call) {
        assert!(timeout(TICK, self.resync.relist()).await.is_err());
        let (first, second) = (self.api.next().await, self.api.next().await);
        if first.has("watch=true") { (second, first) } else { (first, second) }
    }

    async fn is_listed(&self) -> bool {
        timeout(TICK, self.resync.listed()).await.is_ok()
    }

    async fn notifies(&mut self) -> bool {
        sleep(TICK).await;
        timeout(TICK, changed(&mut self.reflector)).await.is_ok()
    }

    fn cached(&self) -> Vec<String> {
        self.reflector.borrow().synced().unwrap().iter().map(|(name, uid)| format!("{name}={uid}")).collect()
    }
}

fn list(version: u64, objects: &[(&str, &str)]) -> Value {
    let items: Vec<_> = objects.iter().map(|(name, uid)| json!({"metadata": {"name": name, "uid": uid}})).collect();
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})
}

fn event(type_: &str, version: u64, name: &str, uid: Option<&str>) -> Value {
    json!({"type": type_, "object": {"metadata": {"name": name, "uid": uid, "resourceVersion": version.to_string()}}})
}

#[tokio::test(start_paused = true)]
async fn notifies_only_when_the_projection_changes() {
    let (mut fixture, watch) = Fixture::watching().await;
    watch.send(event("MODIFIED", 11, "a", Some("1")));
    watch.send(event("ADDED", 12, "c", None));
    assert!(!fixture.notifies().await);
    watch.send(event("MODIFIED", 13, "a", Some("2")));
    assert!(fixture.notifies().await);
    assert_eq!(fixture.cached(), ["a=2", "b=1"]);
    watch.send(event("MODIFIED", 14, "a", None));
    watch.send(event("DELETED", 15, "b", Some("1")));
    assert!(fixture.notifies().await && fixture.cached().is_empty());
}

#[tokio::test(start_paused = true)]
async fn objects_of_one_name_in_two_namespaces_are_kept_apart() {
    let (mut fixture, watch) = Fixture::watching().await;
    for (type_, namespace) in [("ADDED", "x"), ("ADDED", "y"), ("DELETED", "x")] {
        let mut event = event(type_, 11, "a", Some("2"));
        event["object"]["metadata"]["namespace"] = json!(namespace);
        watch.send(event);
    }
    assert!(fixture.notifies().await);
    assert_eq!(fixture.cached(), ["a=1", "b=1", "y/a=2"]);
}

#[tokio::test(start_paused = true)]
async fn cache_survives_an_expired_watch_until_a_list_completes() {
    let (mut fixture, watch) = Fixture::watching().await;
    let before = latest(&mut fixture.reflector);
    watch.send(json!({"type": "ERROR", "object": {"code": 410}}));
    let mut page = list(20, &[("brief", "1")]);
    page["metadata"]["continue"] = json!("next");
    fixture.api.next().await.reply(200, page);
    let second_page = fixture.api.next().await;
    assert!(second_page.has("continue=next"));
    second_page.fail(500);
    let retry = fixture.api.next().await;
    assert!(!fixture.notifies().await && fixture.resync.interrupted_at().is_some());

    // The version has gone back, as after a restore.
    retry.reply(200, list(5, &[("b", "1"), ("new", "1")]));
    fixture.watch_from(5).await;
    assert_eq!(fixture.cached(), ["b=1", "new=1"]);
    assert!(Arc::ptr_eq(&before.synced().unwrap()["b"], &fixture.reflector.borrow().synced().unwrap()["b"]));
}

#[tokio::test(start_paused = true)]
async fn changes_apply_during_a_relist_and_an_older_list_does_not_undo_them() {
    let (mut fixture, _old) = Fixture::watching().await;
    let (listing, watch) = fixture.relist().await;
    let watch = watch.open();
    watch.send(event("ADDED", 11, "c", Some("1")));
    watch.send(event("MODIFIED", 13, "a", Some("2")));
    watch.send(event("DELETED", 14, "b", Some("1")));
    sleep(SETTLED).await;
    assert_eq!(fixture.cached(), ["a=2", "c=1"]);
    assert!(!fixture.is_listed().await && fixture.resync.interrupted_at().is_none());

    listing.reply(200, list(12, &[("a", "1"), ("b", "1"), ("c", "2")]));
    fixture.watch_from(14).await;
    assert_eq!(fixture.cached(), ["a=2", "c=2"]);
    assert!(fixture.is_listed().await);
}

#[tokio::test(start_paused = true)]
async fn a_failing_watch_is_interrupted_from_its_first_failure_and_backs_off() {
    let (mut fixture, mut watch) = Fixture::watching().await;
    for code in [403, 429, 500] {
        drop(watch);
        let start = Instant::now();
        for _ in 0..12 {
            fixture.watch_from(10).await.fail(code);
            // Nor does a watch work that opens only to fail.
            fixture.watch_from(10).await.open().send(json!({"type": "ERROR", "object": {"code": 500}}));
        }
        assert!((19 * MAX_BACKOFF..50 * MAX_BACKOFF).contains(&start.elapsed()), "{:?}", start.elapsed());
        assert_eq!((fixture.resync.interrupted_at(), fixture.resync.failing()), (Some(start), 1));
        watch = fixture.watch_from(10).await.open();
        sleep(SETTLED).await;
        assert_eq!((fixture.resync.interrupted_at(), fixture.resync.failing()), (None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_connection_is_replaced_without_a_list() {
    let (mut fixture, _silent) = Fixture::watching().await;
    let unanswered = fixture.watch_from(10).await;
    let second = fixture.watch_from(10).await;
    assert_eq!([unanswered.connection, second.connection], [Some(Connection::Pooled), Some(Connection::New)]);
    let _open = second.open();
    sleep(SETTLED).await;
    let start = Instant::now();
    fixture.resync.reconnect();
    fixture.watch_from(10).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_refused_list_counts_as_complete_only_for_an_optional_reflector() {
    let failed = |code: u16| SyncState::Failed(format!("failed with {code}"));
    let required: fn(Spec) -> Spec = |spec| spec;
    for (configure, code, state, is_listed, failing) in [
        (required, 403, failed(403), false, 1),
        (required, 404, failed(404), false, 1),
        (Spec::optional, 403, failed(403), true, 1),
        (Spec::optional, 500, failed(500), false, 1),
        (Spec::allow_missing_crd, 403, failed(403), true, 1),
        (Spec::allow_missing_crd, 404, SyncState::Synced(ObjectMap::default()), true, 0),
    ] {
        let mut fixture = Fixture::new(configure);
        fixture.api.next().await.fail(code);
        let retry = fixture.api.next().await;
        assert_eq!(latest(&mut fixture.reflector), state);
        assert_eq!((fixture.is_listed().await, fixture.resync.failing()), (is_listed, failing), "{code}");
        assert_eq!(fixture.resync.interrupted_at().is_none(), is_listed);
        retry.reply(200, list(10, &[("a", "1")]));
        assert!(fixture.notifies().await && fixture.is_listed().await);
        assert_eq!(fixture.cached(), ["a=1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn watch_stops_when_the_last_receiver_is_dropped() {
    let (Fixture { api: _api, reflector, .. }, watch) = Fixture::watching().await;
    drop(reflector);
    sleep(TICK).await;
    assert!(watch.is_closed());
}

#[test]
fn watches_end_together_whenever_they_began() {
    let end = |start: u64| start + watch_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(start));
    assert_eq!([0, 1, 25, 26, 30].map(end), [30, 30, 30, 60, 60]);
}

#[tokio::test(start_paused = true)]
async fn any_change_ignores_closed_channels() {
    let (open, closed) = (watch::Sender::new(0), watch::channel(0).1);
    let mut receivers = [closed, open.subscribe()];
    tokio::select! {
        () = any_change(&mut receivers) => panic!("nothing has changed"),
        () = any_change::<u8>([]) => panic!("there is nothing to change"),
        () = sleep(TICK) => {}
    }
    assert!(!publish(&open, 0) && publish(&open, 1));
    timeout(TICK, any_change(&mut receivers)).await.unwrap();
}
