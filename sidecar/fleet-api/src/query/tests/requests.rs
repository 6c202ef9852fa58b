//! What a caller may send, and what of it reaches a cluster.

use bytes::Bytes;
use http::Request;
use proptest::prelude::*;

use super::{
    fake::reply,
    harness::{Fleet, PODS, paused, seeded},
};

#[tokio::test(start_paused = true)]
async fn anything_but_a_read_is_a_405_that_names_the_clusters_own_url() {
    let fleet = Fleet::of(&[("a", 1)]);
    let pod = "/api/v1/namespaces/shop/pods/p000@a";
    for (request, url) in [
        (Request::delete(pod), "/a/api/v1/namespaces/shop/pods/p000"),
        (Request::post(PODS), "/<cluster>/api/v1/pods"),
        (Request::post("/apis/authorization.k8s.io/v1/subjectaccessreviews"), "/<cluster>/apis/"),
        (Request::get(PODS).header("upgrade", "websocket"), "/<cluster>/api/v1/pods"),
        (Request::get(format!("{pod}/log")), "/a/api/v1/namespaces/shop/pods/p000/log"),
        (Request::get(format!("{pod}%2Fexec")), "/a/api/v1/namespaces/shop/pods/p000/exec"),
        (Request::get("/api/v1/namespaces/shop/status"), "/<cluster>/api/v1/namespaces/shop/status"),
        (Request::get("/api/v1/namespaces/shop/services/web/proxy/"), "/<cluster>/api/v1/namespaces/shop/services"),
        (Request::get("/logs/"), "/<cluster>/logs/"),
    ] {
        fleet.call(request.body(Bytes::new()).unwrap()).await.assert_error(405, &format!("own URL: {url}"));
    }
    assert_eq!(fleet.take_urls(), [""; 0]);
}

#[test]
fn however_a_path_is_encoded_a_cluster_is_asked_only_for_a_collection_or_one_object() {
    let segment = prop::sample::select(vec![
        "pods",
        "namespaces",
        "shop",
        "shop@a",
        "p@a",
        "..",
        "..@a",
        "%2e%2e",
        "%252e",
        "x%2Fy",
        "x%3Fwatch=1",
        "",
        "watch",
        "proxy",
        "status",
    ]);
    let accepted = std::cell::Cell::new(0);
    proptest!(seeded(1000), |(segments in prop::collection::vec(segment, 1..6))| {
        let fleet = Fleet::of(&[("a", 0)]);
        drop(paused(fleet.open(&format!("/api/v1/{}", segments.join("/")))));
        for (_, request) in fleet.take_requests() {
            accepted.set(accepted.get() + 1);
            let path = percent_encoding::percent_decode_str(request.uri().path()).decode_utf8().unwrap();
            let rest: Vec<&str> = path.split('/').skip(3).collect();
            let is_namespaced = rest.len() > 2 && rest[0] == "namespaces" && rest[2] != "status";
            prop_assert!(rest.len() <= if is_namespaced { 4 } else { 2 }, "{path}");
            prop_assert!(rest.iter().all(|it| !matches!(*it, "" | "..") && !it.contains(['%', '@'])), "{path}");
        }
    });
    assert!(accepted.get() > 100);
}

#[tokio::test(start_paused = true)]
async fn a_field_selector_may_name_an_object_with_its_cluster() {
    let fleet = Fleet::of(&[("a", 2), ("b", 2)]);
    for (selector, sent) in [
        ("metadata.name%3Dp001%40b", vec!["b metadata.name=p001"]),
        ("x=y@a,involvedObject.name==n@b", vec!["b x=y@a,involvedObject.name==n"]),
        ("metadata.name!=p@a,x=y", vec!["a metadata.name!=p,x=y", "b x=y"]),
        ("metadata.name=al@example.com", vec!["a metadata.name=al@example.com", "b metadata.name=al@example.com"]),
        ("x=%5C,metadata.name=p@a", vec!["a x=\\,metadata.name=p@a", "b x=\\,metadata.name=p@a"]),
    ] {
        assert_eq!(fleet.get(&format!("{PODS}?fieldSelector={selector}")).await.code, 200);
        let decoded = fleet.take_requests().into_iter().map(|(cluster, request)| {
            let (_, selector) = form_urlencoded::parse(request.uri().query().unwrap().as_bytes()).next().unwrap();
            format!("{cluster} {selector}")
        });
        assert_eq!(decoded.collect::<Vec<_>>(), sent);
    }
    fleet
        .get("/api/v1/namespaces/shop@a/pods?fieldSelector=metadata.name=p@b")
        .await
        .assert_error(400, "both @a and @b");
}

#[tokio::test(start_paused = true)]
async fn a_namespace_may_be_named_with_its_cluster() {
    let list = Fleet::of(&[("a", 1), ("b", 1)]).get("/api/v1/namespaces/shop@b/pods").await;
    assert_eq!(list.names(), ["p000@b"]);
    assert_eq!(list.json["items"][0]["metadata"]["namespace"], "shop@b");
}

#[tokio::test(start_paused = true)]
async fn bad_options_are_refused_by_name() {
    let fleet = Fleet::of(&[("a", 1)]);
    let long = format!("labelSelector={}", "x".repeat(20_000));
    for (query, part) in [
        ("limit=many", "limit"),
        ("includeObject=All", "includeObject"),
        ("resourceVersion=5&resourceVersionMatch=Exact", "resourceVersionMatch"),
        (&long, "16 KiB"),
    ] {
        fleet.get(&format!("{PODS}?{query}")).await.assert_error(400, part);
    }
}

#[tokio::test(start_paused = true)]
async fn rule_13_no_header_is_copied_no_redirect_is_followed_and_no_answer_is_kept() {
    let fleet = Fleet::of(&[("a", 0), ("b", 0)]).partial();
    for (cluster, code) in [("a", 200), ("b", 302)] {
        fleet.always(cluster, move || {
            let mut response = reply(code, r#"{"kind": "PodList", "items": [], "message": "planted"}"#);
            for name in ["location", "warning", "set-cookie", "content-type", "etag"] {
                response.headers_mut().insert(name, "/planted".parse().unwrap());
            }
            response
        });
    }
    for _ in 0..2 {
        let request = Request::get("/api/v1/pods?pretty=1&labelSelector=a%3Db").header("cookie", "own");
        let answer = fleet.call(request.body(Bytes::new()).unwrap()).await;
        assert_eq!((answer.code, answer.warning()), (200, "left out: b (HTTP 302)"));
        assert!(!format!("{answer:?}").contains("planted"), "{answer:?}");
        let sent = fleet.take_requests();
        assert_eq!(sent.len(), 2);
        for (_, request) in sent {
            assert_eq!(request.uri(), "/api/v1/pods?labelSelector=a%3Db&limit=500");
            assert_eq!(request.headers().keys().collect::<Vec<_>>(), ["accept"]);
        }
    }
}
