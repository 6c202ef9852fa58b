//! The life of Argo CD's cluster Secrets.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, SPOKES, eventually};

use crate::fixture::*;

const CONDITION: &str = "ArgoCDSecretPublished";
const SECRETS: &str = "/api/v1/namespaces/argocd/secrets";
const EAST: &str = "/api/v1/namespaces/argocd/secrets/spokegate-east";

async fn wait_for_ca(fleet: &Fleet, pem: Option<&str>) -> Result<()> {
    eventually(&format!("the Secret has the CA {pem:?}"), || async {
        let config: Value = serde_json::from_str(&fleet.hub_api.secret_text(EAST, "config").await?)?;
        ensure!(config["tlsClientConfig"]["caData"] == json!(pem.map(|pem| BASE64_STANDARD.encode(pem))), "{config}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_secret_follows_its_spoke_and_outlasts_a_failing_watch() -> Result<()> {
    let fleet = api_server(&["argocd"]).await?;
    let (api, selector) = (&fleet.hub_api, json!({"matchLabels": {"env": "prod"}}));
    let argocd = json!({"enabled": true, "selector": selector, "reportedLabels": ["reported.spokegate.io/zone"]});
    fleet.hub.configure(json!({"argocd": argocd, "userServer": {"url": ""}})).await?;
    let labels = json!({
        "env": "prod", "tier": "edge", "app.kubernetes.io/instance": "fleet",
        "reported.spokegate.io/zone": "a", "reported.spokegate.io/pci": "true",
    });
    let spoke = apply_spoke(&fleet, "east", labels).await?;
    apply_spoke(&fleet, "west", json!({"env": "test"})).await?;
    let pod = fleet.start_integrations().await?;

    fleet.wait_for_reason("east", CONDITION, "Published").await?;
    let secret = api.get(EAST).await?;
    let mut labels = json!({
        "env": "prod", "tier": "edge", "reported.spokegate.io/zone": "a", "argocd.argoproj.io/secret-type": "cluster",
        "app.kubernetes.io/managed-by": "spokegate", "spokegate.io/published-for": "east",
    });
    assert_eq!(secret["metadata"]["labels"], labels);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], spoke["metadata"]["uid"]);
    assert_eq!(api.secret_text(EAST, "server").await?, "https://spokegate.spokegate.svc:9092/east");
    assert_eq!(api.get(SECRETS).await?["items"].as_array().map(Vec::len), Some(1));

    // What a user adds stays, and what is ours comes back.
    let edit = json!({"metadata": {"labels": {"own": "yes"}}, "stringData": {"shard": "2", "config": "{}"}});
    api.patch(EAST, edit).await?;
    wait_for_ca(&fleet, Some("first")).await?;
    apply_spoke(&fleet, "east", json!({"env": "prod", "reported.spokegate.io/zone": "b"})).await?;
    labels.as_object_mut().unwrap().remove("tier");
    (labels["own"], labels["reported.spokegate.io/zone"]) = (json!("yes"), json!("b"));
    wait_for(&fleet, EAST, "/metadata/labels", labels).await?;
    assert_eq!(api.secret_text(EAST, "shard").await?, "2");

    api.delete(CA).await?;
    fleet.wait_for_reason("east", CONDITION, "ServingCAMissing").await?;
    wait_for_ca(&fleet, Some("first")).await?;
    publish_ca(&fleet, None).await?;
    wait_for_ca(&fleet, None).await?;
    fleet.wait_for_reason("east", CONDITION, "Published").await?;
    let pod = writes_nothing_at_idle(&fleet, pod).await?;

    pod.process.terminate().await?;
    api.delete("/apis/rbac.authorization.k8s.io/v1/clusterroles/spokegate-integrations").await?;
    let pod = fleet.start_integrations().await?;
    eventually("it says that it cannot list Spokes", || async {
        ensure!(pod.readiness().await.is_err_and(|why| format!("{why:#}").contains("cannot list spokes")));
        Ok(())
    })
    .await?;
    fleet.hub.configure(json!({})).await?;
    apply_spoke(&fleet, "west", json!({"env": "prod"})).await?;
    fleet.wait_for_reason("west", CONDITION, "Published").await?;
    assert_eq!(api.get(EAST).await?["metadata"]["uid"], secret["metadata"]["uid"]);

    apply_spoke(&fleet, "west", json!({})).await?;
    wait_until_gone(&fleet, &format!("{SECRETS}/spokegate-west")).await?;
    wait_for(&fleet, &format!("{SPOKES}/west"), "/status/conditions/0", Value::Null).await?;
    delete_spoke(&fleet, "east").await?;
    wait_until_gone(&fleet, EAST).await
}

#[tokio::test]
async fn secrets_that_others_made_are_left_alone() -> Result<()> {
    let fleet = api_server(&["argocd"]).await?;
    let api = &fleet.hub_api;
    fleet.hub.configure(json!({"argocd": {"enabled": true}})).await?;
    let cluster = json!({"argocd.argoproj.io/secret-type": "cluster"});
    let mut others = Vec::new();
    for (spoke, name, labels, data) in [
        ("east", "spokegate-east", json!({}), json!({"password": "theirs"})),
        ("west", "same-name", cluster.clone(), json!({"name": "west", "server": "https://west.example"})),
        ("north", "same-url", cluster, json!({"name": "other", "server": format!("{}/north/", fleet.url())})),
        ("south", "copy", json!({"spokegate.io/published-for": "south"}), json!({})),
    ] {
        let secret = json!({"metadata": {"name": name, "labels": labels}, "stringData": data});
        others.push((name, api.create(SECRETS, secret).await?));
        apply_spoke(&fleet, spoke, json!({})).await?;
    }
    let _pod = fleet.start_integrations().await?;
    for (spoke, (name, _)) in ["east", "west", "north"].into_iter().zip(&others) {
        let message = fleet.wait_for_reason(spoke, CONDITION, "Conflict").await?;
        ensure!(message.contains(&format!("the Secret argocd/{name} ")), "{message}");
    }
    fleet.wait_for_reason("south", CONDITION, "Published").await?;

    for spoke in ["west", "north", "south"] {
        delete_spoke(&fleet, spoke).await?;
    }
    wait_until_gone(&fleet, &format!("{SECRETS}/spokegate-south")).await?;
    for (name, secret) in others {
        assert_eq!(api.get(format!("{SECRETS}/{name}")).await?, secret);
    }
    let handed_over = api.patch(EAST, json!({"metadata": {"labels": {"spokegate.io/published-for": "east"}}})).await?;
    fleet.wait_for_reason("east", CONDITION, "Published").await?;
    wait_for_ca(&fleet, Some("first")).await?;
    assert_eq!(api.get(EAST).await?["metadata"]["uid"], handed_over["metadata"]["uid"]);
    api.delete(EAST).await?;
    wait_for_ca(&fleet, Some("first")).await
}
