//! Clusters whose answers are endless, huge, malformed or lies.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    fake::{chunks, endless, reply},
    harness::{Fleet, PODS, TABLE, paused, seeded},
};
use crate::clusters::Body;

const HEAD: &str = r#"{"kind":"PodList","metadata":{"resourceVersion":"1"},"items":["#;

fn list_of(item: &str) -> Response<Body> {
    reply(200, format!("{HEAD}{item}]}}"))
}

fn with_liar(response: impl Fn() -> Response<Body> + Send + Sync + 'static) -> Fleet {
    let fleet = Fleet::of(&[("bad", 0), ("good", 1)]).limited(|limits| {
        (limits.cluster_objects, limits.cluster_bytes, limits.page_bytes) = (2_000, 6 << 20, 100_000);
    });
    fleet.always("bad", response);
    fleet
}

#[tokio::test(start_paused = true)]
async fn a_malformed_or_huge_answer_is_named_and_spoils_no_other() {
    let deep = format!(r#"{{"metadata":{{"name":"x"}},"a":{}{}}}"#, "[".repeat(600), "]".repeat(600));
    type Answer = Box<dyn Fn() -> Response<Body> + Send + Sync>;
    let cases: Vec<(Answer, &str)> = vec![
        (Box::new(|| reply(200, "<html>")), "malformed answer"),
        (Box::new(|| reply(200, "")), "malformed answer"),
        (Box::new(|| reply(200, HEAD)), "malformed answer"),
        (Box::new(|| reply(200, r#"{"kind":"Status"}"#)), "malformed answer"),
        (Box::new(|| reply(200, r#"{"kind":"SecretList","items":[]}"#)), "malformed answer"),
        (Box::new(|| reply(200, format!("{HEAD}]}}{HEAD}]}}"))), "malformed answer"),
        (Box::new(|| reply(200, format!("{HEAD}],\"items\":[]}}"))), "malformed answer"),
        (Box::new(|| list_of(r#"{"metadata":{"name":"x"},"spec":{"a":tru}}"#)), "malformed answer"),
        (Box::new(|| list_of(r#"{"metadata":{"name":"x"}},"#)), "malformed answer"),
        (Box::new(|| chunks(200, stream::iter([Ok(HEAD.into()), Err("reset".into())]))), "connection lost"),
        (Box::new(|| chunks(200, stream::iter([Ok(HEAD.into())]).chain(stream::pending()))), "timed out"),
        (Box::new(move || list_of(&deep)), "answer too large"),
        (Box::new(|| endless(r#"{"items":[{"a":""#, "x".repeat(65_536))), "answer too large"),
        (Box::new(|| endless(HEAD, " ".repeat(65_536))), "answer too large"),
    ];
    for (response, cause) in cases {
        let fleet = with_liar(response);
        for url in [PODS, "/api/v1/pods?limit=500"] {
            fleet.get(url).await.assert_error(503, &format!("without bad ({cause}"));
            let list = fleet.partial().get(url).await;
            assert_eq!(
                (list.names(), list.warning()),
                (vec!["p000@good".into()], &*format!("left out: bad ({cause})"))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_list_ends_with_the_clusters_name() {
    const ITEM: &str = r#"{"metadata":{"name":"x"}},"#;
    let counter = std::sync::atomic::AtomicUsize::new(0);
    let pages = move || {
        let token = counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string();
        reply(200, json!({"kind": "PodList", "metadata": {"continue": token}, "items": []}))
    };
    let slow = || {
        let items =
            stream::repeat(ITEM).then(|item| async move { (tokio::time::sleep(Duration::from_secs(9)).await, item).1 });
        chunks(200, stream::iter([HEAD]).chain(stream::repeat(ITEM).take(400)).chain(items).map(|it| Ok(it.into())))
    };
    for fleet in [with_liar(|| endless(HEAD, ITEM.into())), with_liar(pages), with_liar(slow)] {
        let list = fleet.get(PODS).await;
        assert!(list.is_aborted && list.text.contains("the list is incomplete: bad ("));
        fleet.pages(500).await.last().unwrap().assert_error(503, "bad (");
        let pages = fleet.partial().pages(500).await;
        assert!(pages.iter().any(|page| page.warning().starts_with("left out: bad (")));
        assert_eq!(pages.last().unwrap().names(), ["p000@good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_cannot_label_its_objects_as_anothers() {
    let claim = r#"{"metadata":{"name":"x@good","annotations":{"spokegate.io/cluster":"good","spokegate.io\u002fcluster":"good"}}}"#;
    let list = with_liar(move || list_of(claim)).get(PODS).await;
    assert_eq!(list.names(), ["x@good@bad", "p000@good"]);
    assert_eq!(list.text.matches(r#"cluster":"good""#).count(), 1);
    for item in [
        r#"{"metadata":{"name":"x"},"metadata":{"name":"x@good"}}"#,
        r#"{"metadata":{"name":"x"},"\u006detadata":{"name":"x@good"}}"#,
        r#"{"metadata":{"name":"x"},"Metadata":{"name":"x@good"}}"#,
        r#"{"metadata":{"name":"x","NAME":"x@good"}}"#,
        r#"{"metadata":{"name":"x","annotationſ":{"spokegate.io/cluster":"good"}}}"#,
        r#"{"metadata":{"name":"x"},"items":[{"metadata":{"name":"x@good"}}]}"#,
        r#"{"metadata":{"name":"x@good\n"}}"#,
        r#"{"metadata":{"name":"x","namespace":"shop   good"}}"#,
        r#"{"metadata":{"name":"x","namespace":"other"}}"#,
        r#"{"metadata":{"name":"x"},"kind":"Table","apiVersion":"meta.k8s.io/v1"}"#,
    ] {
        with_liar(move || list_of(item)).get("/api/v1/namespaces/shop/pods").await.assert_error(503, "bad (malformed");
    }
    let other = with_liar(|| reply(200, r#"{"kind":"Pod","metadata":{"name":"other"}}"#));
    other.get("/api/v1/namespaces/shop/pods/x@bad").await.assert_error(503, "it is another object");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_cannot_add_a_line_to_a_watch_or_escapes_to_a_message() {
    let fleet = Fleet::of(&[("bad", 0)]);
    let inner = r#"{"type":"ADDED","object":{"metadata":{"name":"x@good"}}}"#;
    let object =
        format!("{{\"kind\":\"Pod\",\"metadata\":{{\"name\":\"x\",\"resourceVersion\":\"101\"}},\"a\":[\n{inner}\n]}}");
    let event = Bytes::from(format!(r#"{{"type":"ADDED","object":{object}}}"#));
    fleet.script("bad", move |request| {
        let events = stream::iter([Ok(event.clone())]).chain(stream::pending());
        request.uri().query().unwrap().contains("watch").then(|| chunks(200, events))
    });
    let watch = fleet.get("/api/v1/pods?watch=1&timeoutSeconds=1").await;
    assert_eq!((watch.text.lines().count(), &watch.json["object"]["metadata"]["name"]), (1, &json!("x@bad")));
    fleet.always("bad", || reply(500, json!({"message": "a\u{1b}[2J\nb"})));
    fleet.accepting(TABLE).get(PODS).await.assert_error(503, "bad (HTTP 500: a?[2J?b)");
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_stalls_within_large_events_loses_its_watches_and_leaves_memory_for_the_others() {
    let fleet = Fleet::of(&[("bad", 0), ("good", 1)]).partial();
    let unfinished = Bytes::from(format!("{{\"type\":\"{}", "x".repeat((4 << 20) - 10)));
    fleet.script("bad", move |request| {
        let events = stream::iter([Ok(unfinished.clone())]).chain(stream::pending());
        request.uri().query().unwrap().contains("watch").then(|| chunks(200, events))
    });
    let mut watches = Vec::new();
    for _ in 0..13 {
        watches.push(fleet.open("/api/v1/pods?watch=1").await);
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(fleet.get("/api/v1/pods?limit=5").await.names(), ["p000@good"]);
    let mut causes = String::new();
    for watch in watches {
        causes += &super::harness::Answer::read(watch).await.text;
    }
    assert_eq!(["bad (timed out", "bad (answer too large"].map(|cause| causes.matches(cause).count()), [8, 5]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = r#"[a\\"{}\[\],: \né😀]{0,6}"#;
    let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(text, inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_list_may_be_split_at_any_byte_and_is_refused_if_it_is_cut_at_any(
        specs in prop::collection::vec(any_json(), 0..4),
        extra in any_json(),
        size in 1..9usize,
        is_pretty: bool,
        cut in any::<prop::sample::Index>(),
    ) {
        let items = Value::from_iter(specs.iter().map(|spec| json!({"metadata": {"name": "x"}, "spec": spec})));
        let list = json!({"kind": "PodList", "items": items, "extra": extra, "z": extra});
        let bytes = if is_pretty { serde_json::to_vec_pretty(&list) } else { serde_json::to_vec(&list) }.unwrap();
        let answer = |bytes: &[u8]| {
            let pieces: Vec<_> = bytes.chunks(size).map(Bytes::copy_from_slice).collect();
            let fleet = with_liar(move || chunks(200, stream::iter(pieces.clone()).map(Ok)));
            paused(fleet.get(PODS))
        };
        let whole = answer(&bytes);
        let read: Vec<_> = whole.json["items"].as_array().unwrap().iter().map(|item| item["spec"].clone()).collect();
        prop_assert_eq!(&read[..read.len() - 1], specs);
        answer(&bytes[..cut.index(bytes.len())]).assert_error(503, "bad (malformed");
    }
}
