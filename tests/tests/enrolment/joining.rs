//! Joining and leaving the fleet, and the Spoke's status meanwhile.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::{io::AsyncReadExt, net::UnixStream};

use crate::{FLEET, agent_secret, by_key_values, call, enrolment, give_bundle, new_cluster, spoke, wait_until_gone};

/// The deadline for adding or deleting a Spoke to take effect.
const PROPAGATION_DEADLINE: Duration = Duration::from_secs(2);

/// Opens a watch, does `cut`, and expects the watch to end and new calls to get a 503 in time.
async fn assert_disconnects(fleet: &Fleet, name: &str, cut: impl Future<Output = Result<()>>) -> Result<()> {
    let path = format!("/{name}/api/v1/namespaces/demo/configmaps?watch=true");
    let mut watch = fleet.client().token(fleet.alice()).get(path).stream().await?;
    watch.next_json().await?;
    cut.await?;
    let ended =
        tokio::time::timeout(PROPAGATION_DEADLINE, async { while let Ok(Some(_)) = watch.next_chunk().await {} });
    let refused = eventually_within(PROPAGATION_DEADLINE, "calls are refused", || async {
        call(fleet, name).await?.status_message(503)
    });
    let (ended, refused) = tokio::join!(ended, refused);
    ended.context("the watch goes on").and(refused.map(drop))
}

#[tokio::test]
async fn a_joined_spoke_shows_its_state_and_its_bundle_is_gone() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (kind, reason) in
        [("Ready", "Ready"), ("Joined", "Enrolled"), ("Connected", "Online"), ("CACurrent", "Current")]
    {
        fleet.wait_for_reason("cluster1", kind, reason).await?;
    }
    wait_until_gone(fleet, "cluster1-join").await?;
    fleet.wait_for_event("cluster1", "Enrolled").await?;

    let expiry = fleet.spoke("cluster1").await?["status"]["certificateExpiry"].clone();
    let table = fleet.hub_api.kubectl().run(["get", "spokes", "cluster1", "--no-headers"]).await?;
    let row: Vec<_> = table.split_whitespace().take(6).collect();
    assert_eq!(json!(row), json!(["cluster1", "True", "Ready", "builtin", env!("CARGO_PKG_VERSION"), expiry]));
    assert!(fleet.spokegate().fails(["join", "cluster1"]).await?.contains("--again"));
    assert!(fleet.spokegate().fails(["join", "x", "-n", "default"]).await?.contains("no hub is installed"));
    Ok(())
}

#[tokio::test]
async fn rule_8_the_agents_private_key_never_leaves_its_cluster() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = fleet.cluster("cluster1");
    let secret = agent_secret(&cluster, "identity");
    let middle = |pem: String| pem.lines().nth(2).map(str::to_owned).context("a short PEM block");
    let private = middle(cluster.api.secret_text(&secret, "tls.key").await?)?;
    let public = middle(cluster.api.secret_text(&secret, "public.pem").await?)?;

    let mut on_the_hub = fleet.hub.pod(0).sidecar.log() + &cluster.agent.pod(0).sidecar.log();
    for secret in fleet.hub_api.get("/api/v1/secrets").await?["items"].as_array().context("no items")? {
        for value in secret["data"].as_object().into_iter().flat_map(|data| data.values()) {
            on_the_hub += &String::from_utf8_lossy(&BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?);
        }
    }
    assert!(on_the_hub.contains(&public) && !on_the_hub.contains(&private));
    Ok(())
}

#[tokio::test]
async fn a_new_spoke_is_registered_at_once_with_its_identifiers_and_a_bundle() -> Result<()> {
    let fleet = FLEET.get().await?;
    assert!(call(fleet, "loopback").await?.status_message(503)?.contains("is not registered"));
    fleet.hub_api.apply_yaml("apiVersion: spokegate.io/v1alpha1\nkind: Spoke\nmetadata: {name: loopback}").await?;
    eventually_within(PROPAGATION_DEADLINE, "it is known", || async {
        ensure!(call(fleet, "loopback").await?.status_message(503)?.contains("has not joined"));
        Ok(())
    })
    .await?;
    assert!(fleet.wait_for_reason("loopback", "Joined", "AwaitingAgent").await?.contains("loopback-join"));
    assert_eq!(
        fleet.spoke("loopback").await?["status"]["agentIdentifiers"],
        "host=cluster-64edaa3fb9310e98cdb183cddbf156d9964a05c017fa7f8e.open-cluster-management.proxy\
         &host=loopback&host=loopback.open-cluster-management-cluster-proxy"
    );
    let bundle = fleet.hub_api.secret_text(fleet.secret_path("loopback-join"), "bundle").await?;
    let values: Value = serde_saphyr::from_str(&fleet.spokegate().run(["join", "loopback"]).await?)?;
    assert_eq!(values, json!({"clusterName": "loopback", "joinBundle": bundle}));

    fleet.hub_api.delete(format!("{SPOKES}/loopback")).await?;
    wait_until_gone(fleet, "loopback-join").await
}

#[tokio::test]
async fn a_bad_spoke_is_refused_or_reported_and_harms_no_other() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (name, spec, cause) in [
        ("healthz", json!({}), "path of the Kubernetes API"),
        ("a.b", json!({}), "lower-case letters"),
        ("bad", json!({"transport": "direct"}), "needs spec.direct"),
        ("bad", json!({"agentPublicKey": "-----BEGIN EC PRIVATE KEY-----"}), "holds a private key"),
    ] {
        let why = format!("{:#}", fleet.hub_api.apply(spoke(name, spec)).await.unwrap_err());
        assert!(why.contains(cause), "{why}");
    }
    let proxy = json!({"address": "localhost:1", "secretName": "absent"});
    for (name, spec, cause) in [
        ("bad-key", json!({"agentPublicKey": "ssh-rsa AAAA"}), "spec.agentPublicKey"),
        ("bad-address", json!({"transport": "direct", "direct": {"address": "no port"}}), "spec.direct.address"),
        ("bad-secret", json!({"transport": "konnectivity", "konnectivity": proxy}), "no Secret absent"),
    ] {
        fleet.hub_api.apply(spoke(name, spec)).await?;
        assert!(fleet.wait_for_reason(name, "Ready", "Invalid").await?.contains(cause));
    }
    fleet.hub_api.apply(spoke("greedy", json!({"extraIdentifiers": "host=cluster1&host=db.example"}))).await?;
    assert!(fleet.wait_for_reason("greedy", "IdentifiersAccepted", "Conflict").await?.contains("cluster1"));
    let identifiers = fleet.spoke("greedy").await?["status"]["agentIdentifiers"].to_string();
    assert!(identifiers.contains("host=db.example") && !identifiers.contains("host=cluster1"), "{identifiers}");
    call(fleet, "cluster1").await?.ok().map(drop)
}

#[tokio::test]
async fn suspension_is_reversible_and_deletion_is_not() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cluster, path) = (new_cluster(fleet, "mortal").await?, format!("{SPOKES}/mortal"));
    fleet.join("mortal").await?;
    let (pod, suspend) =
        (cluster.agent.pod(0), |to: bool| fleet.hub_api.patch(&path, json!({"spec": {"suspended": to}})));

    assert_disconnects(fleet, "mortal", async { suspend(true).await.map(drop) }).await?;
    fleet.wait_for_reason("mortal", "Ready", "Suspended").await?;
    pod.wait_until_unready("suspended").await?;
    suspend(false).await?;
    fleet.wait_until_served("mortal").await?;

    assert_disconnects(fleet, "mortal", fleet.hub_api.delete(&path)).await?;
    wait_until_gone(fleet, "spokegate-enrolment.mortal").await?;
    let values = fleet.join_values("mortal").await?;
    pod.wait_until_unready("made anew").await?;
    call(fleet, "mortal").await?.status_message(503)?;

    give_bundle(&cluster, &values["joinBundle"]).await?;
    fleet.wait_until_served("mortal").await
}

#[tokio::test]
async fn a_bundle_joins_one_agent_once_and_a_wrong_one_says_why() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "careless").await?;
    let replaced = fleet.join_values("careless").await?;
    let again = fleet.spokegate().run(["join", "careless", "--again", "-o", "json"]).await?;
    let bundle = serde_json::from_str::<Value>(&again)?["joinBundle"].clone();
    cluster.agent.install(replaced).await?;
    let pod = cluster.agent.pod(0);
    pod.wait_until_unready("has been used or replaced").await?;
    give_bundle(&cluster, &fleet.join_values("neighbour").await?["joinBundle"]).await?;
    pod.wait_until_unready("it is for neighbour, not careless").await?;
    give_bundle(&cluster, &json!(bundle.as_str().context("no bundle")?[..200])).await?;
    pod.wait_until_unready("cut off or damaged").await?;

    // More connections than the agent's handshake limit, none of which starts a handshake.
    let socket = pod.state_dir.join("control.sock");
    let mut stalled = Vec::new();
    for _ in 0..300 {
        stalled.push(
            eventually("the socket's queue has room", || async { Ok(UnixStream::connect(&socket).await?) }).await?,
        );
    }
    let evicted = tokio::time::timeout(Duration::from_secs(5), stalled[0].read_to_end(&mut Vec::new())).await;
    assert_eq!(evicted.context("the oldest was not evicted")??, 0);
    // The sidecar joins alone, and the Spoke is ready only when a request would be served.
    pod.envoy.kill();
    give_bundle(&cluster, &bundle).await?;
    fleet.wait_for_reason("careless", "Ready", "AgentUnready").await?;
    pod.envoy.start()?;
    fleet.wait_for_reason("careless", "Ready", "Ready").await?;
    call(fleet, "careless").await?.ok()?;
    wait_until_gone(fleet, "careless-join").await?;
    // A new replica shares the identity, and ignores the used bundle.
    cluster.agent.add_pod().await?;
    cluster.agent.remove_pod(&pod).await?;
    fleet.wait_until_served("careless").await?;

    // Without its Secret it is another agent, with a copy of the bundle.
    cluster.api.delete(agent_secret(&cluster, "identity")).await?;
    cluster.agent.pod(0).wait_until_unready("the join bundle has been used;").await?;
    fleet.wait_for_reason("careless", "Connected", "Offline").await.map(drop)
}

#[tokio::test]
async fn an_agent_whose_envoy_dies_redials_and_is_reported_unready() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "frail").await?;
    fleet.join("frail").await?;
    fleet.wait_for_reason("frail", "Ready", "Ready").await?;
    let pod = cluster.agent.pod(0);
    let arrivals = || pod.metric(r#"spokegate_tunnel_handshakes_total{outcome="admitted"}"#);
    let before = arrivals().await?;

    pod.envoy.kill();
    // So soon after a join the hub would dial anyway, and the Spoke's status alone proves too little.
    eventually("it dials anew", || async {
        ensure!(arrivals().await? >= before + 2.0);
        Ok(())
    })
    .await?;
    assert!(fleet.wait_for_reason("frail", "Ready", "AgentUnready").await?.contains("Envoy"));
    assert!(fleet.wait_for_event("frail", "AgentUnready").await?.contains("Envoy"));
    pod.envoy.start()?;
    fleet.wait_for_reason("frail", "Ready", "Ready").await?;
    call(fleet, "frail").await?.ok().map(drop)
}

#[tokio::test]
async fn an_agent_can_join_repeatedly_by_the_key_in_its_spoke() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "gitops").await?;
    cluster.agent.install(by_key_values(fleet).await?).await?;
    cluster.agent.pod(0).wait_until_unready("names this agent's key").await?;

    let key = cluster.api.secret_text(agent_secret(&cluster, "identity"), "public.pem").await?;
    let mut enrolments = Vec::new();
    for _ in 0..2 {
        fleet.hub_api.delete(format!("{SPOKES}/gitops")).await?;
        fleet.hub_api.apply(spoke("gitops", json!({"agentPublicKey": key}))).await?;
        fleet.wait_for_reason("gitops", "Ready", "Ready").await?;
        fleet.wait_until_served("gitops").await?;
        enrolments.push(enrolment(fleet, "gitops").await?["id"].clone());
    }
    ensure!(enrolments[0] != enrolments[1], "a new Spoke revived the old certificate");
    wait_until_gone(fleet, "gitops-join").await
}

#[tokio::test]
async fn an_agent_that_joined_by_bundle_and_had_its_key_named_later_survives_a_prune() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cluster, path) = (new_cluster(fleet, "pruned").await?, format!("{SPOKES}/pruned"));
    fleet.join("pruned").await?;
    let identity = async |key| cluster.api.secret_text(agent_secret(&cluster, "identity"), key).await;
    let spec = json!({"agentPublicKey": identity("public.pem").await?});
    fleet.hub_api.patch(&path, json!({"spec": spec})).await?;
    eventually("the agent learns that its key is named", || async {
        ensure!(identity("identity.json").await?.contains("joinsByKey"));
        Ok(())
    })
    .await?;

    fleet.hub_api.delete(&path).await?;
    fleet.hub_api.apply(spoke("pruned", spec)).await?;
    fleet.wait_for_reason("pruned", "Ready", "Ready").await?;
    fleet.wait_until_served("pruned").await
}

#[tokio::test]
async fn an_expired_bundle_is_reported_and_a_spoke_recreated_unobserved_restores_no_access() -> Result<()> {
    let fleet =
        Fleet::builder().clusters(0).hub_values(json!({"certificates": {"joinLifetime": "1s"}})).start().await?;
    let cluster = fleet.add_cluster_on("late", &fleet.hub_api).await?;
    let values = fleet.join_values("late").await?;
    fleet.wait_for_reason("late", "Joined", "BundleExpired").await?;
    cluster.agent.install(values).await?;
    cluster.agent.pod(0).wait_until_unready("the join bundle expired at").await?;

    fleet.hub.upgrade(json!({"certificates": {"joinLifetime": "1h"}})).await?;
    give_bundle(&cluster, &fleet.join_values("late").await?["joinBundle"]).await?;
    fleet.wait_for_reason("late", "Ready", "Ready").await?;

    fleet.hub.pod(0).kill();
    fleet.delete_spoke("late").await?;
    fleet.hub_api.apply(spoke("late", json!({}))).await?;
    fleet.hub.pod(0).start().await?;
    cluster.agent.pod(0).wait_until_unready("made anew").await?;
    wait_until_gone(&fleet, "spokegate-enrolment.late").await
}
