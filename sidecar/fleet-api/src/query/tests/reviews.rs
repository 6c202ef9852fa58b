//! The SelfSubject reviews.

use http::Request;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    fake::{reply, status},
    harness::{Answer, Fleet, paused, seeded},
};

const ACCESS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

async fn post(fleet: &Fleet, path: &str, spec: Value) -> Answer {
    fleet.call(Request::post(path).body(json!({"spec": spec}).to_string().into()).unwrap()).await
}

fn answering(statuses: &[Value]) -> Fleet {
    let fleet = Fleet::of(&[]);
    for (name, status) in ["a", "b", "c"].into_iter().zip(statuses.to_vec()) {
        fleet.add(name, 0);
        fleet.always(name, move || reply(201, json!({"status": status})));
    }
    fleet
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_read_is_allowed_if_some_cluster_allows_it_and_a_write_never(
        allowed in prop::collection::vec(any::<bool>(), 3),
        verb in "get|list|watch|create|update|patch|delete|impersonate|\\*",
        subresource in "(log)?",
        name in "(x|x@b)?",
    ) {
        let fleet = answering(&Vec::from_iter(allowed.iter().map(|allowed| json!({"allowed": allowed}))));
        let asked = json!({"verb": verb, "resource": "pods", "subresource": subresource, "name": name});
        let answer = paused(post(&fleet, ACCESS, json!({"resourceAttributes": asked})));
        let is_read = matches!(&*verb, "get" | "list" | "watch") && subresource.is_empty();
        let by_clusters = if name == "x@b" { allowed[1] } else { allowed.contains(&true) };
        prop_assert_eq!((answer.code, &answer.json["status"]["allowed"]), (201, &json!(is_read && by_clusters)));
        let sent = fleet.take_requests();
        prop_assert_eq!(sent.is_empty(), !is_read);
        prop_assert!(sent.iter().all(|(_, request)| !request.body().contains(&b'@')));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_cluster_matters_only_if_no_other_allows_it() {
    let spec = json!({"resourceAttributes": {"verb": "list", "resource": "pods"}});
    for allowed in [true, false] {
        let fleet = answering(&[json!({}), json!({"allowed": allowed})]);
        fleet.always("a", || status(500));
        let (whole, partial) =
            (post(&fleet, ACCESS, spec.clone()).await, post(&fleet.partial(), ACCESS, spec.clone()).await);
        assert_eq!(
            (whole.code, &partial.json["status"]["allowed"]),
            (if allowed { 201 } else { 503 }, &json!(allowed))
        );
        assert_eq!(partial.warning(), if allowed { "" } else { "left out: a (HTTP 500)" });
    }
}

#[tokio::test(start_paused = true)]
async fn a_review_may_be_protobuf() {
    let fleet = answering(&[json!({"allowed": true})]);
    let body = b"k8s\0\x0a\x00\x12\x12\x0a\x00\x12\x0e\x0a\x0c\x12\x04list\x2a\x04pods";
    let answer = fleet.call(Request::post(ACCESS).body(body[..].into()).unwrap()).await;
    assert_eq!(
        (&answer.json["status"]["allowed"], &answer.json["spec"]["resourceAttributes"]["resource"]),
        (&json!(true), &json!("pods"))
    );
    fleet.call(Request::post(ACCESS).body(body[..20].into()).unwrap()).await.assert_error(400, "not a review");
}

#[tokio::test(start_paused = true)]
async fn the_rules_are_the_reads_of_all_clusters() {
    let rule = |verbs: &[&str], resources: &[&str]| json!({"verbs": verbs, "apiGroups": [""], "resources": resources});
    let urls = json!([{"verbs": ["*"], "nonResourceURLs": ["/healthz", "/version"]}]);
    let fleet = answering(&[
        json!({"resourceRules": [rule(&["*"], &["pods", "pods/exec"]), rule(&["delete"], &["nodes"])], "nonResourceRules": urls}),
        json!({"resourceRules": [rule(&["watch", "list", "get"], &["pods"]), rule(&["get", "patch"], &["secrets"])]}),
    ]);
    let answer =
        post(&fleet, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", json!({"namespace": "shop"})).await;
    let expected = json!({
        "resourceRules": [rule(&["get", "list", "watch"], &["pods"]), rule(&["get"], &["secrets"])],
        "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/version"]}],
        "incomplete": false,
    });
    assert_eq!(answer.json["status"], expected);
}
