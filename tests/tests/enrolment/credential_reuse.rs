//! Reuse of an agent's key and certificate: after invalidation, from a backup, or in a cloned cluster.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{
    FLEET, agent_secret, by_key_values, call, enrolment, enrolment_path, new_cluster, spoke, wait_until_gone,
    wait_until_refused,
};

/// As a backup tool creates it: with a new UID and no status.
fn restored(object: &Value) -> Value {
    let (mut copy, old) = (object.clone(), &object["metadata"]);
    copy["metadata"] = json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
    copy["status"].take();
    copy
}

/// Runs the `kubectl annotate` command that `message` names.
async fn run_named_command(fleet: &Fleet, message: &str) -> Result<()> {
    let command = message.split_once("kubectl annotate").context("it names no command")?.1;
    let words = command.split('`').next().unwrap_or_default().split_whitespace();
    fleet.hub_api.kubectl().args(["annotate"]).run(words).await.map(drop)
}

/// Restores the agent's namespace into another cluster, simulated by the hub's API server.
async fn clone_agent(fleet: &Fleet, original: &Cluster, mut values: Value) -> Result<Arc<Cluster>> {
    let clone = fleet.add_cluster_on(&format!("{}-clone", original.name), &fleet.hub_api).await?;
    let identity = original.api.get(agent_secret(original, "identity")).await?;
    fleet.hub_api.create(format!("/api/v1/namespaces/{}/secrets", clone.agent.namespace), restored(&identity)).await?;
    values["clusterName"] = json!(original.name);
    clone.agent.install(values).await?;
    Ok(clone)
}

/// The UID of `kube-system` in the cluster that answers.
async fn answering_cluster(fleet: &Fleet, name: &str) -> Result<Value> {
    let get = fleet.client().token(fleet.alice()).get(format!("/{name}/api/v1/namespaces/kube-system"));
    Ok(get.send().await?.ok()?["metadata"]["uid"].clone())
}

async fn wait_until_answered_by(fleet: &Fleet, name: &str, api: &ApiServer) -> Result<()> {
    api.bind(None, "view", "User", "alice").await?;
    let uid = api.get("/api/v1/namespaces/kube-system").await?["metadata"]["uid"].clone();
    let check = || async {
        ensure!(answering_cluster(fleet, name).await? == uid, "another cluster answers");
        Ok(())
    };
    eventually(&format!("{} answers as {name}", api.name), check).await
}

#[tokio::test]
async fn an_invalidated_certificate_stays_invalid_and_the_key_holder_enrols_again() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cluster, path) = (new_cluster(fleet, "rekeyed").await?, format!("{SPOKES}/rekeyed"));
    fleet.join("rekeyed").await?;
    let key = cluster.api.secret_text(agent_secret(&cluster, "identity"), "public.pem").await?;
    let first = fleet.cluster("cluster1");
    let other = first.api.secret_text(agent_secret(&first, "identity"), "public.pem").await?;
    let before = enrolment(fleet, "rekeyed").await?["id"].clone();

    fleet.hub_api.patch(&path, json!({"spec": {"agentPublicKey": other}})).await?;
    wait_until_refused(fleet, "rekeyed", "has not joined").await?;
    fleet.hub_api.patch(&path, json!({"spec": {"agentPublicKey": key}})).await?;
    eventually("the hub has acted on the change back", || async {
        let spoke = fleet.spoke("rekeyed").await?;
        ensure!(spoke["status"]["conditions"][0]["observedGeneration"] == spoke["metadata"]["generation"]);
        ensure!(enrolment(fleet, "rekeyed").await?["voidedAt"].is_string());
        Ok(())
    })
    .await?;
    // This agent has no hub.ca, so its certificate is its only credential.
    cluster.agent.pod(0).wait_until_unready("the certificate is void").await?;
    call(fleet, "rekeyed").await?.status_message(503)?;

    cluster.agent.install(by_key_values(fleet).await?).await?;
    fleet.wait_until_served("rekeyed").await?;
    assert_ne!(enrolment(fleet, "rekeyed").await?["id"], before);
    Ok(())
}

#[tokio::test]
async fn a_restored_enrolment_binds_to_its_restored_spoke_and_to_a_new_one_only_on_request() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "saved").await?;
    fleet.join("saved").await?;
    let (saved_spoke, saved_secret) = eventually("the hub has tied the two together", || async {
        let spoke = fleet.spoke("saved").await?;
        ensure!(spoke["metadata"]["annotations"]["spokegate.io/enrolment"].is_string());
        Ok((restored(&spoke), restored(&fleet.hub_api.get(enrolment_path(fleet, "saved")).await?)))
    })
    .await?;
    let restore_with = async |spoke: &Value| {
        fleet.hub_api.delete(format!("{SPOKES}/saved")).await?;
        wait_until_gone(fleet, "spokegate-enrolment.saved").await?;
        wait_until_refused(fleet, "saved", "is not registered").await?;
        fleet.hub_api.create(fleet.secret_path("").trim_end_matches('/'), saved_secret.clone()).await?;
        fleet.hub_api.create(SPOKES, spoke.clone()).await
    };

    let mut of_the_first_release = saved_spoke.clone();
    of_the_first_release["metadata"]["annotations"] = json!({"spokegate.io/joined": "true"});
    for spoke in [&saved_spoke, &of_the_first_release] {
        restore_with(spoke).await?;
        fleet.wait_for_reason("saved", "Ready", "Ready").await?;
        fleet.wait_until_served("saved").await?;
    }

    restore_with(&spoke("saved", json!({}))).await?;
    let message = fleet.wait_for_reason("saved", "Joined", "EnrolmentNotAdopted").await?;
    fleet.wait_for_event("saved", "EnrolmentNotAdopted").await?;
    cluster.agent.pod(0).wait_until_unready("made anew").await?;
    call(fleet, "saved").await?.status_message(503)?;
    run_named_command(fleet, &message).await?;
    fleet.wait_until_served("saved").await
}

#[tokio::test]
async fn a_clone_of_a_cluster_is_refused_with_the_command_that_accepts_it() -> Result<()> {
    let fleet = FLEET.get().await?;
    let original = new_cluster(fleet, "twin").await?;
    original.agent.install(by_key_values(fleet).await?).await?;
    let key =
        eventually("it has a key", || original.api.secret_text(agent_secret(&original, "identity"), "public.pem"));
    fleet.hub_api.apply(spoke("twin", json!({"agentPublicKey": key.await?}))).await?;
    wait_until_answered_by(fleet, "twin", &original.api).await?;

    let clone = clone_agent(fleet, &original, by_key_values(fleet).await?).await?;
    clone.agent.pod(0).wait_until_unready("refused this agent: the agent runs in another cluster").await?;
    assert!(fleet.wait_for_event("twin", "WrongCluster").await?.contains("kubectl annotate"));
    assert_eq!(answering_cluster(fleet, "twin").await?, enrolment(fleet, "twin").await?["clusterUid"]);

    // The clone has the key that the Spoke names, and still cannot join in the original's place.
    original.agent.pod(0).kill();
    let message = fleet.wait_for_reason("twin", "Ready", "WrongCluster").await?;
    call(fleet, "twin").await?.status_message(503)?;
    run_named_command(fleet, &message).await?;
    wait_until_answered_by(fleet, "twin", &clone.api).await?;
    fleet.wait_for_event("twin", "ClusterAccepted").await?;
    assert!(fleet.spoke("twin").await?["metadata"]["annotations"]["spokegate.io/accept-cluster-uid"].is_null());

    original.agent.pod(0).start().await?;
    original.agent.pod(0).wait_until_unready("refused this agent: the agent runs in another cluster").await
}

#[tokio::test]
async fn a_clone_does_not_answer_over_the_direct_transport_either() -> Result<()> {
    let fleet = FLEET.get().await?;
    let original = new_cluster(fleet, "near").await?;
    let direct = |to: &Cluster| json!({"transport": "direct", "direct": {"address": to.agent.first_addresses.envoy}});
    fleet.hub_api.apply(spoke("near", direct(&original))).await?;
    fleet.join("near").await?;
    let clone = clone_agent(fleet, &original, json!({})).await?;
    clone.agent.pod(0).wait_until_unready("kubectl annotate").await?;

    original.agent.pod(0).kill();
    fleet.hub_api.apply(spoke("near", direct(&clone))).await?;
    let message = eventually("the hub finds the clone", || async {
        assert_eq!(call(fleet, "near").await?.status, 503);
        let conditions = fleet.spoke("near").await?["status"]["conditions"].clone();
        let found = conditions.as_array().into_iter().flatten().find(|it| it["reason"] == "WrongCluster");
        Ok(found.and_then(|it| it["message"].as_str()).context("not yet")?.to_owned())
    })
    .await?;
    wait_until_refused(fleet, "near", "another cluster answers").await?;
    run_named_command(fleet, &message).await?;
    wait_until_answered_by(fleet, "near", &clone.api).await
}
