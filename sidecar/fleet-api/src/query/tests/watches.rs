//! Merged watches.

use std::{collections::BTreeMap, time::Duration};

use http_body_util::BodyExt;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    fake::{reply, status},
    harness::{Fleet, PODS, TABLE, paused, seeded},
};
use crate::clusters::Body;

struct Watch(Body);

impl Watch {
    async fn open(fleet: &Fleet, query: &str) -> Self {
        let response = fleet.open(&format!("{PODS}?watch=true&{query}")).await;
        assert_eq!(response.status(), 200);
        Self(response.into_body())
    }

    /// `Null` if nothing comes for two minutes, or if the watch has ended.
    async fn next(&mut self) -> Value {
        let frame = timeout(Duration::from_secs(120), self.0.frame()).await.ok().flatten();
        frame.map_or(Value::Null, |frame| serde_json::from_slice(frame.unwrap().data_ref().unwrap()).unwrap())
    }

    async fn change(&mut self) -> String {
        let event = self.next().await;
        let text = |value: &Value| value.as_str().unwrap_or_else(|| panic!("{event}")).to_owned();
        format!("{} {}", text(&event["type"]), text(&event["object"]["metadata"]["name"]))
    }

    async fn assert_expires(&mut self, part: &str) {
        let event = self.next().await;
        assert!(event["type"] == "ERROR" && event["object"]["code"] == 410, "{event}");
        assert!(event["object"]["message"].as_str().unwrap().contains(part), "{event}");
        assert!(self.0.frame().await.is_none());
    }
}

fn version(event: &Value) -> String {
    event["object"]["metadata"]["resourceVersion"].as_str().unwrap_or_else(|| panic!("{event}")).into()
}

async fn list_and_watch(fleet: &Fleet) -> Watch {
    Watch::open(fleet, &format!("resourceVersion={}", fleet.get(PODS).await.version())).await
}

proptest! {
    #![proptest_config(seeded(100))]

    /// Also from the middle of the initial events, and while the clusters end their own watches.
    #[test]
    fn a_watch_that_is_resumed_from_any_event_gives_each_change_once(
        sizes in prop::collection::vec(0..5usize, 3),
        steps in prop::collection::vec((0..3usize, 0..6usize, 0..4usize, any::<bool>()), 0..15),
    ) {
        let names = ["a", "b", "c"];
        let fleet = Fleet::of(&names.into_iter().zip(sizes).collect::<Vec<_>>());
        let mut held = BTreeMap::new();
        paused(async {
            let (mut watch, mut last) = (Watch::open(&fleet, "").await, None);
            let mut apply = |event: &Value| {
                let name = event["object"]["metadata"]["name"].as_str().unwrap_or_else(|| panic!("{event}")).to_owned();
                let at = event["object"]["spec"]["at"].as_u64().unwrap() as usize;
                let before = if event["type"] == "DELETED" { held.remove(&name) } else { held.insert(name, at) };
                assert_eq!(before.is_none(), event["type"] == "ADDED", "{event}");
                assert!(before < Some(at));
            };
            for (cluster, pod, reads, ends_watches) in steps {
                fleet.edit(names[cluster], |cluster| {
                    let name = format!("p{pod:03}");
                    let exists = cluster.pods_at(cluster.version()).contains_key(&name);
                    cluster.change(if !exists { "ADDED" } else if reads % 2 == 0 { "DELETED" } else { "MODIFIED" }, &name);
                    ends_watches.then(|| cluster.end_watches());
                });
                for _ in 0..reads {
                    let event = watch.next().await;
                    if !event.is_null() {
                        apply(&event);
                        last = Some(version(&event));
                    }
                }
                if let Some(last) = last.as_ref().filter(|_| !ends_watches) {
                    watch = Watch::open(&fleet, &format!("resourceVersion={last}")).await;
                }
            }
            while let event @ Value::Object(_) = watch.next().await {
                apply(&event);
            }
        });
        let pods = |name: &'static str| fleet.edit(name, |it| it.pods_at(it.version())).into_iter().map(move |(pod, at)| (format!("{pod}@{name}"), at));
        prop_assert_eq!(held, names.into_iter().flat_map(pods).collect::<BTreeMap<_, _>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_goes_on_from_the_first_page_of_a_list_of_five_hundred_clusters() {
    let fleet = Fleet::distant(500, 1);
    let page = fleet.get("/api/v1/pods?limit=1").await;
    assert!(page.version().len() < 1000);
    fleet.edit("c0499", |cluster| cluster.change("DELETED", "p000"));
    let mut watch = Watch::open(&fleet, &format!("resourceVersion={}", page.version())).await;
    assert_eq!(watch.change().await, "DELETED p000@c0499");
    fleet.add("more", 0);
    watch.assert_expires("no room").await;
    fleet.get("/api/v1/pods?watch=1").await.assert_error(400, "at most 500 clusters");
}

#[tokio::test(start_paused = true)]
async fn send_initial_events_gets_one_closing_bookmark() {
    let fleet = Fleet::of(&[("a", 2), ("b", 1), ("c", 0)]);
    let query = "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    let events = fleet.get(&format!("{PODS}?watch=1&timeoutSeconds=60&{query}")).await.text;
    let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["type"])), ["ADDED", "ADDED", "ADDED", "BOOKMARK"]);
    assert_eq!(events[3]["object"]["kind"], "Pod");
    assert_eq!(events[3]["object"]["metadata"]["annotations"], json!({"k8s.io/initial-events-end": "true"}));
    assert_eq!(version(&events[3]), fleet.get(PODS).await.version());
    assert!(Watch::open(&fleet, "sendInitialEvents=false").await.next().await.is_null());
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_name_takes_the_objects_own_version_and_bookmarks_are_merged() {
    let fleet = Fleet::of(&[("a", 1), ("b", 1)]);
    let listed = fleet.get(PODS).await.version().to_owned();
    fleet.edit("b", |cluster| ["p000", "other", "other"].map(|name| cluster.change("MODIFIED", name)));
    for start in ["101", &listed] {
        let query = format!("fieldSelector=metadata.name=p000@b&allowWatchBookmarks=true&resourceVersion={start}");
        let mut watch = Watch::open(&fleet, &query).await;
        assert_eq!(watch.change().await, "MODIFIED p000@b");
        assert_eq!(watch.next().await["type"], "BOOKMARK");
        assert!(watch.next().await.is_null());
    }
    Watch::open(&fleet, "resourceVersion=101").await.assert_expires("not from a list or a watch").await;
}

#[tokio::test(start_paused = true)]
async fn the_first_event_of_a_table_has_the_columns() {
    let fleet = Fleet::of(&[("a", 0), ("b", 0)]).accepting(TABLE);
    let mut watch = list_and_watch(&fleet).await;
    for (cluster, has_columns) in [("b", true), ("a", false)] {
        fleet.edit(cluster, |cluster| cluster.change("ADDED", "x"));
        let event = watch.next().await;
        assert_eq!(event["object"]["rows"][0]["cells"], json!([cluster, "x", "Running"]));
        assert_eq!(event["object"]["columnDefinitions"][0]["name"] == "Cluster", has_columns);
        assert_eq!(event["object"]["rows"][0]["object"]["metadata"]["resourceVersion"], version(&event));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_cluster_is_resumed_if_it_returns_soon() {
    let fleet = Fleet::of(&[("a", 1), ("b", 1)]);
    let mut watch = list_and_watch(&fleet).await;
    fleet.always("b", || status(503));
    fleet.edit("b", |cluster| (cluster.end_watches(), cluster.change("ADDED", "meanwhile")));
    sleep(Duration::from_secs(8)).await;
    fleet.edit("b", |cluster| cluster.script = None);
    assert_eq!(watch.change().await, "ADDED meanwhile@b");
}

#[tokio::test(start_paused = true)]
async fn otherwise_the_watch_ends_with_a_410_that_names_the_cluster() {
    type Fault = fn(&Fleet);
    let cases: [(Fault, &str); 7] = [
        (|fleet| fleet.always("b", || status(503)), "b (unavailable"),
        (|fleet| fleet.always("b", || status(403)), "b (expired"),
        (|fleet| fleet.always("b", || status(404)), "b (expired"),
        (|fleet| fleet.always("b", || reply(200, "")), "b (connection lost"),
        (|fleet| fleet.always("b", || reply(200, "{}")), "b (malformed"),
        (|fleet| fleet.edit("b", |cluster| cluster.oldest = 200), "b (expired"),
        (|fleet| fleet.remove("b"), "b ("),
    ];
    for (lose, part) in cases {
        let fleet = Fleet::of(&[("a", 1), ("b", 1)]).partial();
        let mut watch = list_and_watch(&fleet).await;
        fleet.edit("b", |cluster| cluster.end_watches());
        lose(&fleet);
        watch.assert_expires(part).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_joins_or_begins_to_answer_is_added_with_its_objects() {
    let fleet = Fleet::of(&[("b", 1), ("c", 1)]);
    fleet.always("c", || status(404));
    let before = fleet.get(PODS).await.version().to_owned();
    let mut watch = list_and_watch(&fleet).await;
    fleet.edit("c", |cluster| cluster.script = None);
    assert_eq!(watch.change().await, "ADDED p000@c");
    fleet.add("a", 1);
    let joined = watch.next().await;
    assert_eq!(joined["object"]["metadata"]["name"], "p000@a");
    assert_eq!(version(&joined), fleet.get(PODS).await.version());
    Watch::open(&fleet, &format!("resourceVersion={before}")).await.assert_expires("selected now").await;
    fleet.remove("c");
    watch.assert_expires("c (").await;
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_allows_the_list_but_not_the_watch_is_left_out_of_it() {
    let fleet = Fleet::of(&[("a", 1), ("b", 1)]);
    fleet.script("b", |request| request.uri().query().unwrap().contains("watch").then(|| status(403)));
    let url = format!("{PODS}?watch=1&timeoutSeconds=600&resourceVersion={}", fleet.get(PODS).await.version());
    let watch = fleet.get(&url).await;
    assert_eq!((watch.warning(), watch.text.as_str(), watch.is_aborted), ("left out: b (forbidden)", "", false));
}
