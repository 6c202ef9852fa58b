//! The hub's audit log, the metrics of both pods, and traces.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use spokegate_tests::*;

struct Fixture {
    fleet: Fleet,
    /// Everything that the collector received.
    spans: Arc<Mutex<Vec<u8>>>,
    _collector: Recorder,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let (collector, spans) = (Recorder::http()?, Arc::<Mutex<Vec<u8>>>::default());
        let kept = spans.clone();
        collector.respond("/opentelemetry.proto.collector.trace.v1.TraceService/Export", move |request| {
            let kept = kept.clone();
            async move {
                let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                kept.lock().unwrap().extend(body);
                http::Response::builder().header("grpc-status", "0").body(full("")).unwrap()
            }
        });
        let values = json!({"tracing": {"otlpEndpoint": collector.address.to_string(), "samplePercent": 100}, "audit": {"commands": true}});
        Ok(Fixture { fleet: Fleet::builder().hub_values(values).start().await?, spans, _collector: collector })
    })
});

/// Waits for a line that has all of `wanted`. Every line of the log must be a JSON object.
async fn line_with(fleet: &Fleet, wanted: Value) -> Result<Value> {
    eventually(&format!("the audit log has {wanted}"), || async {
        let lines =
            fleet.hub.pod(0).envoy.stdout().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let fits = |line: &Value| wanted.as_object().into_iter().flatten().all(|(key, value)| line[key] == *value);
        lines.into_iter().find(fits).context("no such line")
    })
    .await
}

#[tokio::test]
async fn each_request_has_an_audit_record_with_user_and_action() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let answer =
        fleet.client().token(fleet.alice()).get("/cluster1/api/v1/namespaces/demo/configmaps?hidden=1").send().await?;
    let line = line_with(fleet, json!({"auditID": answer.header("audit-id").context("no Audit-ID")?})).await?;
    let expected = json!({
        "stage": "end", "source": "127.0.0.1", "user": "alice", "signIn": "token", "cluster": "cluster1", "verb": "list",
        "namespace": "demo", "resource": "configmaps", "status": 200, "bytesOut": answer.body.len(),
    });
    expected
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| assert_eq!(line[key], *value, "{key} in {line}"));
    assert!(
        line["time"].is_string() && line["milliseconds"].is_u64() && !line.to_string().contains("hidden"),
        "{line}"
    );
    Ok(())
}

#[tokio::test]
async fn refusals_have_an_audit_record_too_and_no_caller_input_forges_one() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let (alice, sly) = (fleet.client().token(fleet.alice()), r#"x","user":"root"}\n{"#);
    alice.get("/cluster1/api").header("impersonate-user", sly).send().await?.status_message(403)?;
    line_with(fleet, json!({"user": "alice", "as": sly, "status": 403})).await?;
    alice.get("/cluster1/api/v1/namespaces/ns/services/web:80/proxy-service").send().await?.status_message(403)?;
    line_with(fleet, json!({"user": "alice", "namespace": "ns", "service": "web:80", "status": 403})).await?;
    fleet.client().token("not-a-secret-any-more").get("/cluster1/version").send().await?.status_message(401)?;
    let line = line_with(fleet, json!({"path": "/cluster1/version", "signIn": "none", "status": 401})).await?;
    assert!(line["refusal"].is_string() && !line.to_string().contains("not-a-secret"), "{line}");
    fleet.client().raw("GET / HTTP/1.1\r\nno colon\r\n\r\n").await?.status_message(400)?;
    line_with(fleet, json!({"path": null, "status": 400})).await.map(drop)
}

#[tokio::test]
async fn a_record_names_what_the_managed_cluster_s_own_audit_log_names() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let (alice, api) = (fleet.client().token(fleet.alice()), &fleet.cluster("cluster1").api);
    let selected = json!({"name": "a", "labelSelector": "app in (b)", "fieldSelector": "metadata.name=a"});
    let exec = json!({"container": "app", "command": ["sh", "-c", "echo hi"], "dryRun": null});
    for (method, rest, mut expected) in [
        ("GET", "/configmaps?fieldSelector=metadata.name%3Da&labelSelector=app+in+(b)", selected),
        ("GET", "/configmaps?fieldSelector=metadata.name!%3Da", json!({})),
        ("GET", "/configmaps?fieldSelector=metadata.name%3Db,metadata.name%3D%3Da", json!({})),
        ("GET", "/configmaps?fieldSelector=metadata.name%3Da;", json!({"fieldSelector": null})),
        ("GET", "/configmaps?watch=1&timeoutSeconds=1&fieldSelector=metadata.name%3Da%5C,b", json!({})),
        ("DELETE", "/configmaps?fieldSelector=metadata.name%3Dnone", json!({"fieldSelector": "metadata.name=none"})),
        ("GET", "", json!({})),
        ("GET", "/pods/p/log?container=app", json!({"container": "app"})),
        ("POST", "/pods/p/exec?container=app&command=sh&command=-c&command=echo+hi&dryRun=All", exec),
    ] {
        let answer = alice.request(method, format!("/cluster1/api/v1/namespaces/demo{rest}")).send().await?;
        let id = answer.header("audit-id").context("no Audit-ID")?;
        let find = || async { api.audit_events().into_iter().find(|event| event["auditID"] == id).context("not yet") };
        let event = eventually("the API server logs it", find).await?;
        let object = &event["objectRef"];
        let resource: Vec<_> =
            [&object["resource"], &object["subresource"]].into_iter().flat_map(Value::as_str).collect();
        (expected["verb"], expected["resource"]) = (event["verb"].clone(), resource.join("/").into());
        (expected["namespace"], expected["name"]) = (object["namespace"].clone(), object["name"].clone());
        let line = line_with(fleet, json!({"auditID": id, "stage": "end"})).await?;
        for (key, value) in expected.as_object().into_iter().flatten() {
            assert_eq!(line[key], *value, "{key} of {rest} in {line}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_delete_is_recorded_as_a_dry_run_exactly_if_its_object_stays() -> Result<()> {
    const JSON: &str = "application/json";
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
    const MAPS: &str = "/api/v1/namespaces/demo/configmaps";
    let fleet = &FIXTURE.get().await?.fleet;
    let (alice, api) = (fleet.client().token(fleet.alice()).http2(), &fleet.cluster("cluster1").api);
    let check = async |name: &str, stays: bool| {
        assert_eq!(api.get(format!("{MAPS}/{name}")).await.is_ok(), stays, "{name}");
        let line = line_with(fleet, json!({"verb": "delete", "name": name, "status": 200})).await?;
        assert_eq!(line["dryRun"], json!(stays.then_some(true)), "{line}");
        anyhow::Ok(())
    };
    for (name, query, media_type, body, stays) in [
        ("query", "?dryRun=All", JSON, "", true),
        ("overridden", "?dryRun=All", JSON, "{}", false),
        ("semicolon", "?dryRun=All;", JSON, "", false),
        ("repeated", "", JSON, r#"{"dryRun":["All"],"dryRun":null}"#, false),
        ("capital", "", JSON, r#"{"DryRun":["All"]}"#, false),
        ("protobuf", "", PROTOBUF, "k8s\0\n\x13\n\x02v1\x12\rDeleteOptions\x12\x05*\x03All", true),
        ("real", "?dryRun=All", PROTOBUF, "k8s\0\n\x13\n\x02v1\x12\rDeleteOptions\x12\x02\x08\0", false),
    ] {
        api.create(MAPS, json!({"metadata": {"name": name}})).await?;
        let call = alice.request("DELETE", format!("/cluster1{MAPS}/{name}{query}"));
        call.header("content-type", media_type).body(body).send().await?.success().context(name)?;
        check(name, stays).await?;
    }
    api.create(MAPS, json!({"metadata": {"name": "kubectl"}})).await?;
    let kubectl = fleet.kubectl("cluster1", fleet.alice());
    kubectl.run(["-n", "demo", "delete", "configmap", "kubectl", "--dry-run=server"]).await?;
    check("kubectl", true).await
}

#[tokio::test]
async fn a_long_stream_is_logged_when_it_starts_and_when_it_ends() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let call = fleet.client().token(fleet.alice()).get("/cluster1/api/v1/namespaces/demo/configmaps?watch=true");
    let watch = call.header("audit-id", "long-one").stream().await?;
    let stage =
        |stage| json!({"auditID": "long-one", "stage": stage, "user": "alice", "verb": "watch", "source": "127.0.0.1"});
    line_with(fleet, stage("start")).await?;
    drop(watch);
    line_with(fleet, stage("end")).await.map(drop)
}

#[tokio::test]
async fn one_port_of_each_pod_counts_requests_latency_and_the_cache() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let (hub, agent) = (fleet.hub.pod(0), fleet.cluster("cluster1").agent.pod(0));
    eventually("every series has counted", || async {
        fleet.client().token(fleet.alice()).get("/cluster1/api").send().await?.ok()?;
        for (pod, series) in [
            (&hub, "spokegate_requests_total{code_class=\"2\"}"),
            (&hub, "spokegate_request_duration_milliseconds_count"),
            (&hub, "spokegate_authentications_total{method=\"token\",cache=\"hit\"}"),
            (&hub, "spokegate_authentications_total{method=\"token\",cache=\"miss\"}"),
            (&hub, "spokegate_reviews_total"),
            (&hub, "spokegate_ready"),
            (&agent, "spokegate_requests_total{code_class=\"2\"}"),
            (&agent, "spokegate_envoy_heap_bytes"),
        ] {
            ensure!(pod.metric(series).await? > 0.0, "{series} is 0");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_trace_reaches_the_collector_without_the_query() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let call = fixture.fleet.client().token(fixture.fleet.alice()).get("/cluster1/api?hidden=1");
    call.header("audit-id", "traced-one").send().await?.ok()?;
    let sent = || String::from_utf8_lossy(&fixture.spans.lock().unwrap()).into_owned();
    eventually("the span arrives", || async { sent().contains("traced-one").then_some(()).context("not yet") }).await?;
    let tag = sent().split_once("spokegate.cluster").map(|(_, rest)| rest.chars().take(16).collect::<String>());
    assert!(tag.is_some_and(|value| value.contains("cluster1")), "{}", sent());
    assert!(!sent().contains("hidden") && !sent().contains(fixture.fleet.alice()), "{}", sent());
    Ok(())
}
