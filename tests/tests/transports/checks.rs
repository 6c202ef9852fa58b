//! What must work alike over every transport.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_tests::*;

const SERVICE: &str = "api/v1/namespaces/demo/services/http:echo:web/proxy-service";

/// A Service on cluster1's API server that every Spoke exposes.
pub async fn expose_echo(fleet: &Fleet) -> Result<Recorder> {
    let echo = Recorder::http()?;
    fleet.cluster("cluster1").api.external_service("demo", "echo", echo.port()).await?;
    fleet.expose("- {namespace: demo, service: echo, protocol: http, access: authenticated}").await?;
    Ok(echo)
}

/// A Secret in the hub namespace, as cert-manager writes it.
pub async fn tls_secret(fleet: &Fleet, name: &str, authority: &Authority, leaf: &Credential) -> Result<Value> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": fleet.hub.namespace},
        "type": "kubernetes.io/tls",
        "stringData": {"ca.crt": authority.pem, "tls.crt": leaf.chain_pem, "tls.key": leaf.key_pem},
    });
    fleet.hub_api.apply(secret).await
}

/// Connections that the hub has made over `transport`.
pub async fn dials(fleet: &Fleet, transport: &str) -> Result<u64> {
    let series = format!("spokegate_tunnel_dials_total{{transport=\"{transport}\",outcome=\"connected\"}} ");
    let metrics = fleet.hub.pod(0).metrics().await?;
    Ok(metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap_or("0").parse()?)
}

/// `cluster` is a Spoke whose agent runs on cluster1's API server. It is suspended on the way.
pub async fn kubectl_streams_and_suspension(fleet: &Fleet, cluster: &str) -> Result<()> {
    let alice = fleet.client().token(fleet.alice());
    let service = format!("/{cluster}/{SERVICE}");
    let served = || async { alice.get(format!("{service}/")).send().await?.ok() };
    eventually("the Service answers", served).await?;

    let kubectl = fleet.kubectl(cluster, fleet.alice()).args(["--namespace", "demo"]);
    let whoami = kubectl.run(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await?;
    assert_eq!(whoami, "alice");
    assert!(kubectl.fails(["get", "nodes"]).await?.contains("Forbidden"));

    let target = format!("/{cluster}/api/v1/namespaces/demo/configmaps?watch=1&fieldSelector=metadata.name={cluster}");
    let mut watch = alice.get(target).stream().await?;
    let text = "0123456789".repeat(90_000);
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": cluster}, "data": {"text": text}});
    kubectl.clone().stdin(map.to_string()).run(["apply", "--server-side", "-f", "-"]).await?;
    assert!(kubectl.run(["get", "configmap", cluster, "-o", "jsonpath={.data.text}"]).await? == text);
    kubectl.run(["delete", "configmap", cluster]).await?;
    for expected in ["ADDED", "DELETED"] {
        assert_eq!(watch.next_json().await?["type"], expected);
    }

    let upload = text.repeat(10);
    let digest = hex::encode(Sha256::digest(&upload));
    assert_eq!(alice.post(format!("{service}/")).body(upload).send().await?.ok()?["bodySha256"], digest);
    let mut upgraded = alice.post(format!("{service}/")).upgrade("SPDY/3.1").await?;
    echoes(&mut upgraded).await?;

    let spoke = format!("{SPOKES}/{cluster}");
    fleet.hub_api.patch(&spoke, json!({"spec": {"suspended": true}})).await?;
    let cut = with_timeout("the watch is cut", watch.next_chunk()).await?;
    assert!(!matches!(cut, Ok(Some(_))), "{cut:?}");
    assert!(echoes(&mut upgraded).await.is_err());
    eventually("the gateway says why", || async {
        let message = alice.get(format!("/{cluster}/version")).send().await?.status_message(503)?;
        ensure!(message.contains("suspended"), "{message}");
        Ok(())
    })
    .await?;
    fleet.hub_api.patch(&spoke, json!({"spec": {"suspended": false}})).await?;
    eventually("the Service answers again", served).await?;

    // Ready comes from the control channel, so this shows that it uses the transport too.
    eventually("the Spoke is ready", || async {
        let spoke = fleet.spoke(cluster).await?;
        let conditions = spoke["status"]["conditions"].as_array().context("no conditions")?;
        ensure!(conditions.iter().any(|each| each["type"] == "Ready" && each["status"] == "True"), "{conditions:?}");
        Ok(())
    })
    .await
}
