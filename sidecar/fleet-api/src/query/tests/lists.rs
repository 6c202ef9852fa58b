//! Gets, lists and Tables, and what becomes of clusters that do not answer.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    fake::{reply, status},
    harness::{FOR_EVER, Fleet, PODS, TABLE},
};
use crate::query::DEADLINE;

const BOTH_LISTS: [&str; 2] = [PODS, "/api/v1/pods?limit=500"];

#[tokio::test(start_paused = true)]
async fn objects_of_one_name_get_their_clusters_names_and_the_other_fields_stay() {
    let fleet = Fleet::of(&[("a", 1), ("b", 2), ("c", 0)]);
    for url in BOTH_LISTS {
        let list = fleet.get(url).await;
        assert_eq!(list.names(), ["p000@a", "p000@b", "p001@b"]);
        assert_eq!(
            (&list.json["kind"], &list.json["apiVersion"], list.warning()),
            (&json!("PodList"), &json!("v1"), "")
        );
        let metadata = json!({
            "name": "p001@b", "namespace": "shop", "resourceVersion": "102", "annotations": {"spokegate.io/cluster": "b"},
        });
        let pod = json!({"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": {"at": 102, "padding": ""}});
        assert_eq!(list.json["items"][2], pod);
    }
}

#[tokio::test(start_paused = true)]
async fn cells_are_matched_by_column_name_and_a_plain_list_becomes_rows() {
    let fleet = Fleet::of(&[("a", 1), ("b", 0), ("c", 0)]);
    let columns = json!([{"name": "CLUSTER"}, {"name": "Status"}, {"name": "Name"}]);
    let rows = json!([{"cells": ["a", "Pending", "x"], "object": {"metadata": {"name": "x"}}}]);
    let table = json!({"kind": "Table", "columnDefinitions": columns, "rows": rows});
    fleet.always("b", move || reply(200, &table));
    let list = json!({"kind": "PodList", "items": [{"metadata": {"name": "y", "creationTimestamp": "then"}}]});
    fleet.always("c", move || reply(200, &list));
    for url in BOTH_LISTS {
        let table = fleet.accepting(TABLE).get(url).await;
        let field = |list: &str, key: &str| {
            json!(Vec::from_iter(table.json[list].as_array().unwrap().iter().map(|it| &it[key])))
        };
        assert_eq!(
            field("columnDefinitions", "name"),
            json!(["Cluster", "Name", "Status", "Object Cluster", "Created At"])
        );
        let cells = json!([
            ["a", "p000", "Running", null, null],
            ["b", "x", "Pending", "a", null],
            ["c", "y", null, null, "then"]
        ]);
        assert_eq!(field("rows", "cells"), cells);
        assert_eq!(table.names(), ["p000@a", "x@b", "y@c"]);
    }
    for (option, object) in
        [("None", json!(null)), ("Metadata", json!("PartialObjectMetadata")), ("Object", json!("Pod"))]
    {
        let table = fleet.accepting(TABLE).get(&format!("{PODS}?includeObject={option}")).await;
        assert_eq!(table.json["rows"][0]["object"]["kind"], object);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_prefers_protobuf_or_cbor_gets_json_in_the_shape_that_it_asked_for() {
    let fleet = Fleet::of(&[("a", 1)]);
    let metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
        application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
    for (accept, kind, api_version) in [
        ("application/vnd.kubernetes.protobuf,application/json", "PodList", "v1"),
        ("application/cbor", "PodList", "v1"),
        ("application/json;q=0.5,application/json;as=Table;g=meta.k8s.io;v=v1beta1", "Table", "meta.k8s.io/v1beta1"),
        (metadata, "PartialObjectMetadataList", "meta.k8s.io/v1"),
    ] {
        let list = fleet.accepting(accept).get(PODS).await;
        assert_eq!(list.headers["content-type"], "application/json");
        assert_eq!((&list.json["kind"], &list.json["apiVersion"]), (&json!(kind), &json!(api_version)));
        assert_eq!(list.names(), ["p000@a"]);
        assert_eq!(list.text.contains("\"spec\""), kind == "PodList");
    }
    fleet.accepting("application/yaml").get(PODS).await.assert_error(406, "application/json");
}

#[tokio::test(start_paused = true)]
async fn a_failing_cluster_is_a_warning_in_a_table_or_under_partial_and_otherwise_an_error() {
    let fleet = Fleet::of(&[("a", 1), ("edge-9", 1), ("lacks-it", 1), ("pci-1", 1)]);
    fleet.always("pci-1", || status(403));
    fleet.always("lacks-it", || status(404));
    for url in BOTH_LISTS {
        let list = fleet.get(url).await;
        assert_eq!((list.names().len(), list.warning()), (2, "left out: pci-1 (forbidden)"));
    }
    for cause in ["HTTP 500", "timed out", "offline"] {
        match cause {
            "HTTP 500" => fleet.always("edge-9", || status(500)),
            "timed out" => fleet.edit("edge-9", |cluster| cluster.delay = FOR_EVER),
            _ => fleet.edit("edge-9", |cluster| cluster.unavailable = Some("offline".into())),
        }
        for url in BOTH_LISTS.into_iter().chain(["/api/v1/pods?watch=1&timeoutSeconds=60"]) {
            let error = fleet.get(url).await;
            error.assert_error(503, &format!("without edge-9 ({cause}"));
            error.assert_error(503, "/_fleet/partial/");
            for lenient in [fleet.partial(), fleet.accepting(TABLE)] {
                let list = lenient.get(url).await;
                assert!(list.code == 200 && list.text.contains("p000@a"), "{list:?}");
                assert_eq!(list.warning(), format!("left out: edge-9 ({cause}), pci-1 (forbidden)"));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn if_no_cluster_answers_it_is_an_error_and_never_an_empty_list() {
    for (codes, expected) in
        [([403, 403], 403), ([404, 403], 403), ([404, 404], 404), ([404, 500], 503), ([400, 400], 400)]
    {
        let fleet = Fleet::of(&[("a", 1), ("b", 1)]).partial();
        fleet.always("a", move || status(codes[0]));
        fleet.always("b", move || status(codes[1]));
        for url in BOTH_LISTS.into_iter().chain(["/api/v1/pods?watch=1"]) {
            fleet.accepting(TABLE).get(url).await.assert_error(expected, "no cluster");
        }
    }
    Fleet::of(&[]).partial().get(PODS).await.assert_error(503, "selects no cluster");
}

#[tokio::test(start_paused = true)]
async fn warnings_are_capped_with_a_count_and_failures_come_first() {
    let fleet = Fleet::distant(100, 1).partial();
    (1..99).for_each(|number| fleet.always(&format!("c{number:04}"), || status(403)));
    fleet.always("c0099", || status(500));
    let list = fleet.get(PODS).await;
    assert!(list.warning().starts_with("left out: c0099 (HTTP 500), c0001 (forbidden), "), "{list:?}");
    assert!(list.warning().ends_with("c0019 (forbidden), and 79 more (0 failed, 79 forbidden)"), "{list:?}");
}

#[tokio::test(start_paused = true)]
async fn a_frozen_cluster_costs_the_deadline_once_and_a_clients_timeout_shortens_it() {
    let fleet = Fleet::distant(20, 60).accepting(TABLE);
    fleet.edit("c0011", |cluster| cluster.delay = FOR_EVER);
    let start = Instant::now();
    assert_eq!(fleet.pages(500).await.iter().map(|page| page.names().len()).sum::<usize>(), 19 * 60);
    assert!((DEADLINE..DEADLINE + Duration::from_millis(500)).contains(&start.elapsed()), "{:?}", start.elapsed());
    let start = Instant::now();
    assert_eq!(fleet.get("/api/v1/pods?timeout=5s").await.warning(), "left out: c0011 (timed out)");
    assert_eq!(start.elapsed(), Duration::from_secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_small_list_of_a_thousand_clusters_takes_few_round_trips() {
    let fleet = Fleet::distant(1000, 3).accepting(TABLE);
    let start = Instant::now();
    assert_eq!(fleet.get(PODS).await.names().len(), 3000);
    assert_eq!((start.elapsed(), fleet.take_urls().len()), (Duration::from_millis(200), 1000));
    let pages = fleet.pages(500).await;
    assert_eq!(pages.iter().map(|page| page.names().len()).sum::<usize>(), 3000);
    assert!(start.elapsed() <= Duration::from_secs(1) && fleet.take_urls().len() < 2000, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_unpaged_list_is_whole_whatever_memory_it_has_and_aborts_if_a_cluster_fails_after_the_headers() {
    for prefetch_bytes in [0, 400_000, 1 << 30] {
        let fleet =
            Fleet::of(&[("a", 999), ("b", 999), ("c", 600)]).limited(|it| it.caller.prefetch_bytes = prefetch_bytes);
        fleet.edit("c", |cluster| cluster.ignores_limit = true);
        let mut names = fleet.get(PODS).await.names();
        names.sort();
        names.dedup();
        assert_eq!(names.len(), 2598);
        let response = fleet.partial().open(PODS).await;
        fleet.always("b", || status(500));
        let aborted = super::harness::Answer::read(response).await;
        assert!(aborted.code == 200 && aborted.is_aborted && aborted.json.is_null());
        assert!(aborted.text.ends_with("the list is incomplete: b (HTTP 500)\n"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_whose_token_expires_before_its_turn_starts_over() {
    let fleet = Fleet::of(&[("a", 1), ("b", 600)]);
    fleet.script("b", |request| request.uri().query().unwrap().contains("continue").then(|| status(410)));
    assert_eq!(fleet.get(PODS).await.names().len(), 601);
}

#[tokio::test(start_paused = true)]
async fn a_get_goes_to_the_named_cluster_and_a_plain_name_must_be_in_only_one() {
    let fleet = Fleet::of(&[("a", 1), ("b", 2)]);
    let get = async |fleet: &Fleet, name| fleet.get(&format!("/api/v1/namespaces/shop/pods/{name}")).await;
    for name in ["p000@b", "p000%40b"] {
        assert_eq!(get(&fleet, name).await.json["metadata"]["name"], "p000@b");
        assert_eq!(fleet.take_urls(), ["b /api/v1/namespaces/shop/pods/p000"]);
    }
    assert_eq!(get(&fleet, "p001").await.json["metadata"]["name"], "p001@b");
    assert_eq!(get(&fleet.accepting(TABLE), "p001").await.json["rows"][0]["cells"], json!(["b", "p001", "Running"]));
    get(&fleet, "p000").await.assert_error(409, "Name one: p000@a, p000@b");
    get(&fleet, "p001@a").await.assert_error(404, "pods \"p001\" not found in a");
    get(&fleet, "p000@z").await.assert_error(404, "\"z\" is not among the clusters");
    // The cluster that fails might have another object of that name, or the only one.
    fleet.always("a", || status(500));
    get(&fleet, "p001").await.assert_error(503, "without a (HTTP 500");
    get(&fleet, "none").await.assert_error(503, "without a (HTTP 500");
    get(&fleet.partial(), "p000@a").await.assert_error(503, "no cluster answered");
    assert_eq!(get(&fleet.partial(), "p001").await.warning(), "left out: a (HTTP 500)");
}
