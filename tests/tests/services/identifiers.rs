//! Resolvers and agent identifiers: in the status, and in where a konnectivity dial goes.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_tests::{ByteStream, Recorder, SPOKES, eventually};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{FIXTURE, Fixture, url};

const RESOLVERS: &str = "/apis/proxy.open-cluster-management.io/v1alpha1/managedproxyserviceresolvers";
const AVAILABLE: &str = "ServiceResolverAvaliable";

/// An HTTP CONNECT to the hub's konnectivity port. The error holds the whole refusal.
async fn dial(fixture: &Fixture, target: &str) -> Result<BufReader<Box<dyn ByteStream>>> {
    let client = fixture.client().at(fixture.konnectivity_address).certificate(&fixture.konnectivity_client);
    let mut stream = BufReader::new(client.dial().await?);
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    if !head.starts_with("HTTP/1.1 200") {
        let length =
            head.to_lowercase().split("content-length: ").nth(1).and_then(|rest| rest.lines().next()?.parse().ok());
        stream.take(length.unwrap_or(0)).read_to_string(&mut head).await?;
        anyhow::bail!("{head}");
    }
    Ok(stream)
}

/// The response of the server behind `target` to a plain GET.
async fn get_raw(fixture: &Fixture, target: &str) -> Result<String> {
    let (mut stream, mut answer) = (dial(fixture, target).await?, String::new());
    stream.write_all(b"GET /raw HTTP/1.1\r\nHost: raw\r\n\r\n").await?;
    stream.read_line(&mut answer).await?;
    Ok(answer)
}

async fn until_dial_refused(fixture: &Fixture, target: &str, cause: &str) -> Result<()> {
    eventually(&format!("a dial to {target} is refused with {cause:?}"), || async {
        let refusal = dial(fixture, target).await.err().context("it is let through")?.to_string();
        refusal.contains(cause).then_some(()).context(refusal)
    })
    .await
}

async fn until_identifier(fixture: &Fixture, cluster: &str, identifier: &str, held: bool) -> Result<()> {
    eventually(&format!("{cluster} holds {identifier}: {held}"), || async {
        let identifiers = fixture.spoke(cluster).await?["status"]["agentIdentifiers"].take();
        ensure!(
            identifiers.as_str().unwrap_or_default().split('&').any(|each| each == identifier) == held,
            "{identifiers}"
        );
        Ok(())
    })
    .await
}

fn resolver(name: &str, set: &str, service: Value) -> Value {
    let clusters = json!({"type": "ManagedClusterSet", "managedClusterSet": {"name": set}});
    json!({
        "apiVersion": "proxy.open-cluster-management.io/v1alpha1",
        "kind": "ManagedProxyServiceResolver",
        "metadata": {"name": name},
        "spec": {"managedClusterSelector": clusters, "serviceSelector": {"serviceRef": service}},
    })
}

#[tokio::test]
async fn a_label_moves_a_spoke_in_and_out_of_a_resolvers_set() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (recorder, path) = (Recorder::http()?, format!("{RESOLVERS}/prod"));
    let label = async |set: Value| {
        let labels = json!({"cluster.open-cluster-management.io/clusterset": set});
        fixture.hub_api.patch(format!("{SPOKES}/cluster1"), json!({"metadata": {"labels": labels}})).await
    };
    let host = format!("cluster-proxy-{:.49}", hex::encode(Sha256::digest("cluster1 demo resolved")));
    let (identifier, target) = (format!("host={host}"), format!("{host}:{}", recorder.port()));
    fixture.create_service("resolved", recorder.port()).await?;
    fixture.hub_api.apply(resolver("prod", "prod", json!({"namespace": "demo", "name": "resolved"}))).await?;
    fixture.until_condition(&path, AVAILABLE, "ManagedClusterSetNotExisted").await?;

    label(json!("prod")).await?;
    fixture.until_condition(&path, AVAILABLE, "ManagedProxyServiceResolverAvaliable").await?;
    until_identifier(fixture, "cluster1", &identifier, true).await?;
    fixture.until_served(&url("cluster1", "http:resolved")).await?;
    fixture.as_user("bob").get(url("cluster1", "http:resolved")).send().await?.status_message(403)?;
    fixture.until_refused(&url("strict", "http:resolved"), 403, "not exposed").await?;
    assert!(eventually("a raw dial", || get_raw(fixture, &target)).await?.contains("200") && recorder.saw("/raw"));
    until_dial_refused(fixture, &format!("{host}:{}", fixture.free_address()?.port()), "no open TCP port").await?;

    label(Value::Null).await?;
    fixture.until_condition(&path, AVAILABLE, "ManagedClusterSetNotExisted").await?;
    until_identifier(fixture, "cluster1", &identifier, false).await?;
    fixture.until_refused(&url("cluster1", "http:resolved"), 403, "not exposed").await?;
    until_dial_refused(fixture, &target, "HTTP/1.1 500").await
}

#[tokio::test]
async fn a_global_resolver_serves_every_spoke_beside_an_invalid_one() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    fixture.hub_api.create(RESOLVERS, resolver("illegal", "global", Value::Null)).await?;
    fixture.until_condition(&format!("{RESOLVERS}/illegal"), AVAILABLE, "ManagedProxyServiceResolverNotLegal").await?;
    let recorder = Recorder::http()?;
    fixture.create_service("everywhere", recorder.port()).await?;
    fixture.hub_api.apply(resolver("all", "global", json!({"namespace": "demo", "name": "everywhere"}))).await?;
    for cluster in ["cluster1", "strict"] {
        fixture.until_served(&url(cluster, "http:everywhere")).await?;
    }
    fixture.hub_api.delete(format!("{RESOLVERS}/all")).await?;
    fixture.until_refused(&url("strict", "http:everywhere"), 403, "not exposed").await
}

#[tokio::test]
async fn a_clusters_name_routes_to_its_api_server_if_its_agent_allows_it() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    for target in ["cluster1:443", "cluster1.open-cluster-management-cluster-proxy:443"] {
        // Only a TLS server answers a plain GET so.
        assert!(eventually("a raw dial", || get_raw(fixture, target)).await?.starts_with("HTTP/1.0 400"));
    }
    until_dial_refused(fixture, "strict:443", "enableKubeApiProxy").await
}

#[tokio::test]
async fn a_duplicate_identifier_sets_a_condition_and_changes_no_route() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let recorder = Recorder::http()?;
    let target = format!("localhost:{}", recorder.port());
    let claim = async |cluster: &str, identifiers: Value| {
        fixture.hub_api.patch(format!("{SPOKES}/{cluster}"), json!({"spec": {"extraIdentifiers": identifiers}})).await
    };
    claim("cluster1", json!("host=localhost")).await?;
    until_identifier(fixture, "cluster1", "host=localhost", true).await?;
    eventually("a raw dial", || get_raw(fixture, &target)).await?;
    let health = fixture.cluster("cluster1").agent.pod(0).addresses.health;
    until_dial_refused(fixture, &format!("localhost:{}", health.port()), "agent itself").await?;

    claim("stock", json!("host=localhost")).await?;
    let message = fixture.until_condition(&format!("{SPOKES}/stock"), "IdentifiersAccepted", "Conflict").await?;
    assert!(message.contains("Spoke cluster1 holds host=localhost"), "{message}");
    assert!(get_raw(fixture, &target).await?.contains("200"));

    // The identifier passes to `stock`, whose own values allow no such dial.
    claim("cluster1", Value::Null).await?;
    until_identifier(fixture, "stock", "host=localhost", true).await?;
    until_dial_refused(fixture, &target, "allowedRawDestinations").await
}
