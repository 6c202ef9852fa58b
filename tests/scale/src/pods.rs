//! The pods of a simulated cluster. A request's label selector says how many there are, and how far away they are.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Response, Uri, header::CONTENT_TYPE};
use serde_json::json;
use spokegate_tests::{Body, streamed};

pub const PATH: &str = "/api/v1/pods";
/// Each pod has this byte once, and nothing else has it. So a client counts them without parsing.
pub const MARK: u8 = b'~';
const PODS_PER_CHUNK: usize = 32;

pub fn query(pods: usize, round_trip: Duration) -> String {
    format!("labelSelector=pods-{pods},delay-{}", round_trip.as_millis())
}

/// A list, which follows `limit` and `continue`, or a watch on which nothing happens.
pub async fn respond(uri: &Uri) -> Response<Body> {
    let query = uri.query().unwrap_or_default();
    let number = |after: &str| {
        let digits = query.split_once(after)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?;
        digits.parse::<usize>().ok()
    };
    tokio::time::sleep(Duration::from_millis(number("delay-").unwrap_or_default() as u64)).await;
    let (total, start) = (number("pods-").unwrap_or_default(), number("continue=").unwrap_or_default());
    let end = number("limit=").filter(|limit| *limit > 0).map_or(total, |limit| total.min(start + limit));
    let body = if query.contains("watch=") { streamed(stream::pending::<String>()) } else { page(start, end, total) };
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, "application/json".parse().expect("it is ASCII"));
    response
}

fn page(start: usize, end: usize, total: usize) -> Body {
    let metadata =
        json!({"resourceVersion": "1000", "continue": if end < total { end.to_string() } else { "".into() }});
    let head = format!(r#"{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":["#);
    let template = template();
    let pod = move |index: usize| {
        let comma = if index == start { "" } else { "," };
        format!("{comma}{}", template.replacen("NUMBER", &format!("{index:08}"), 1))
    };
    let chunks = (start..end).step_by(PODS_PER_CHUNK);
    let chunks = chunks.map(move |first| (first..end.min(first + PODS_PER_CHUNK)).map(&pod).collect::<String>());
    streamed(stream::iter([head]).chain(stream::iter(chunks)).chain(stream::iter(["]}".to_owned()])))
}

/// About 1.5 KB.
fn template() -> String {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let variable = |number| json!({"name": format!("SETTING_{number}"), "value": "https://backend.shop.svc:8443"});
    let container = json!({
        "name": "web",
        "image": "registry.example.com/shop/web:1.42.0",
        "env": Vec::from_iter((0..6).map(variable)),
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
    });
    let pod = json!({
        "metadata": {
            "name": "web-NUMBER",
            "namespace": "shop",
            "uid": "0b6f3c1e-58d2-4f0a-9c57-2d1f7a9e4b10",
            "resourceVersion": "999",
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {"app": "web", "pod-template-hash": "7d9f8c6b5"},
            "annotations": {"example.com/mark": char::from(MARK)},
        },
        "spec": {"containers": [container], "nodeName": "node-1", "serviceAccountName": "web"},
        "status": {
            "phase": "Running",
            "podIP": "10.0.0.1",
            "conditions": Vec::from_iter(["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition)),
        },
    });
    pod.to_string()
}
