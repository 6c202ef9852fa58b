//! How the agent resolves a Service, verifies it, and reports failures.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Recorder, eventually};

use crate::{FIXTURE, Fixture, url};

async fn apply_service(fixture: &Fixture, name: &str, spec: Value) -> Result<Value> {
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "demo"}, "spec": spec});
    fixture.cluster("cluster1").api.apply(service).await
}

#[tokio::test]
async fn a_port_is_found_by_name_or_number_and_followed_when_it_changes() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (web, admin, moved) = (Recorder::http()?, Recorder::http()?, Recorder::http()?);
    let spec = |web: &Recorder| {
        let ports = json!([{"name": "web", "port": web.port()}, {"name": "admin", "port": admin.port()}]);
        json!({"type": "ExternalName", "externalName": "localhost", "ports": ports})
    };
    let at = |port: &str| url("cluster1", &format!("http:ports:{port}"));
    apply_service(fixture, "ports", spec(&web)).await?;
    fixture.list_service("ports", json!({"port": "web"})).await?;

    fixture.until_served(&at("web")).await?;
    fixture.until_served(&at(&web.port().to_string())).await?;
    fixture.until_refused(&at("admin"), 403, "not exposed").await?;
    fixture.until_refused(&at(&admin.port().to_string()), 403, "not exposed").await?;
    fixture.until_refused(&url("cluster1", "http:ports"), 400, "exactly one port").await?;

    apply_service(fixture, "ports", spec(&moved)).await?;
    eventually("the name leads to the new port", || async {
        fixture.until_served(&at("web")).await?;
        moved.last("/").context("not yet")
    })
    .await?;
    assert!(admin.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_agent_reads_only_namespaces_with_an_entry_and_no_endpoints_of_one_that_it_refuses() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (_recorder, _) = fixture.recorder("watched", json!({})).await?;
    fixture.until_served(&url("strict", "http:watched")).await?;
    let mut reads = fixture.cluster("cluster1").api.audit_events();
    reads.retain(|event| {
        event["user"]["username"] == "system:serviceaccount:spokegate-strict:spokegate-agent"
            && matches!(event["objectRef"]["resource"].as_str(), Some("services" | "endpointslices"))
    });
    let targets: Vec<_> = reads.iter().flat_map(|event| event["requestURI"].as_str()).collect();
    assert!(
        targets.iter().any(|target| target.contains("endpointslices") && target.contains("watched")),
        "{targets:?}"
    );
    let is_needed = |target: &str| target.contains("/namespaces/demo/") || target.contains("name%3Dkubernetes");
    assert!(targets.iter().all(|target| is_needed(target) && !target.contains("denied")), "{targets:?}");
    Ok(())
}

#[tokio::test]
async fn a_headless_service_resolves_to_its_ready_endpoints() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (pod, url) = (Recorder::http()?, url("cluster1", "http:headless:80"));
    let set_ready = async |ready: bool| {
        // The API server accepts a loopback address only as a name.
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "headless-1", "namespace": "demo", "labels": {"kubernetes.io/service-name": "headless"}},
            "addressType": "FQDN",
            "ports": [{"name": "web", "port": pod.port()}],
            "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": ready}}],
        });
        fixture.cluster("cluster1").api.apply(slice).await
    };
    apply_service(fixture, "headless", json!({"clusterIP": "None", "ports": [{"name": "web", "port": 80}]})).await?;
    fixture.list_service("headless", json!({})).await?;
    set_ready(true).await?;
    fixture.until_served(&url).await?;
    set_ready(false).await?;
    fixture.until_refused(&url, 503, "no ready endpoint").await
}

#[tokio::test]
async fn a_missing_service_and_a_dead_backend_each_get_a_status() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let url = url("cluster1", "http:dead");
    fixture.list_service("dead", json!({})).await?;
    fixture.until_refused(&url, 503, "does not exist").await?;
    // Only authorized callers learn that.
    fixture.as_user("bob").get(&url).send().await?.status_message(403)?;

    fixture.create_service("dead", fixture.free_address()?.port()).await?;
    eventually("the refused connection is the cause", || async {
        let message = fixture.as_user("alice").get(&url).send().await?.status_message(503)?;
        (message.contains("Service") && !message.contains("does not exist")).then_some(()).context(message)
    })
    .await
}

#[tokio::test]
async fn no_service_resolves_to_the_api_server_or_to_the_agent() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let cluster = fixture.cluster("cluster1");
    let agent = cluster.agent.pod(0).addresses;
    for (name, port, cause) in [
        ("to-api", cluster.api.address.port(), "API server"),
        ("to-envoy", agent.envoy.port(), "agent itself"),
        ("to-health", agent.health.port(), "agent itself"),
    ] {
        fixture.create_service(name, port).await?;
        fixture.list_service(name, json!({"access": "open"})).await?;
        fixture.until_refused(&url("cluster1", name), 403, cause).await?;
    }
    let api = "/cluster1/api/v1/namespaces/default/services/https:kubernetes:443/proxy-service/api";
    fixture.until_refused(api, 403, "not exposed").await
}

#[tokio::test]
async fn tls_is_verified_against_the_services_name_and_the_service_roots() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let api = &fixture.cluster("cluster1").api;
    let (openshift, extra, own) =
        (Authority::new("service CA")?, Authority::new("extra CA")?, Authority::new("own CA")?);
    for (name, key, ca) in [("openshift-service-ca.crt", "service-ca.crt", &openshift), ("extra-ca", "ca.crt", &extra)]
    {
        let config_map = json!({"metadata": {"name": name}, "data": {key: ca.pem}});
        api.create("/api/v1/namespaces/spokegate-agent/configmaps", config_map).await?;
    }
    let cases = [
        ("by-cluster", &api.authority, "by-cluster.demo.svc", json!({}), true),
        ("by-openshift", &openshift, "by-openshift.demo.svc", json!({}), true),
        ("by-extra", &extra, "by-extra.demo.svc", json!({}), true),
        (
            "by-entry",
            &own,
            "web.example",
            json!({"ca": own.pem.replace('\n', "\r\n"), "serverName": "web.example"}),
            true,
        ),
        ("by-stranger", &own, "by-stranger.demo.svc", json!({}), false),
        ("by-other-name", &api.authority, "by-cluster.demo.svc", json!({}), false),
        ("not-by-entry", &api.authority, "not-by-entry.demo.svc", json!({"ca": own.pem}), false),
    ];
    let check = async |(name, ca, san, fields, trusted): (&str, &Authority, &str, Value, bool)| {
        let recorder = Recorder::https(&ca.server(&[san])?)?;
        fixture.create_service(name, recorder.port()).await?;
        fixture.list_service(name, fields).await?;
        match trusted {
            true => drop(fixture.until_served(&url("cluster1", name)).await?),
            false => fixture.until_refused(&url("cluster1", name), 503, "TLS").await?,
        }
        assert_eq!(recorder.requests().is_empty(), !trusted, "{name}");
        anyhow::Ok(())
    };
    futures::future::try_join_all(cases.map(check)).await.map(drop)
}
