//! Replicas that lose the API server, alone or together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{Fixture, PAST_THE_LIMIT, Replica, throughout};

const HUB_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/spokegate-hub";

#[tokio::test]
async fn rule_12_a_leader_that_is_cut_off_neither_configures_agents_nor_serves_a_suspended_cluster() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.add_cluster_on("suspended", &fixture.cluster("cluster1").api).await?;
    fixture.join("suspended").await?;
    fixture.expose_only("removed").await?;
    fixture.wait_until_agent_has("removed").await?;
    let (old, new) = fixture.wait_for_leader().await?;
    old.serves("suspended").await?;
    let mut watch = old.client.get("/cluster1/api/v1/namespaces/demo/configmaps?watch=1").stream().await?;
    assert_eq!(watch.status, 200);

    old.api.set(Link::BlackHole);
    let cut = Instant::now();
    fixture.expose_only("added").await?;
    fixture.hub_api.patch(format!("{SPOKES}/suspended"), json!({"spec": {"suspended": true}})).await?;
    let stopped = async { old.wait_until_stopped().await.map(|()| cut.elapsed()) };
    let replaced = eventually("the other replica leads", || async {
        ensure!(fixture.roles().await?.is_some_and(|(leader, _)| leader.pod.name == new.pod.name));
        Ok(())
    });
    let (stopped, ()) = tokio::try_join!(stopped, replaced)?;
    // The guarantee is 20 s.
    assert!(stopped < Duration::from_secs(30), "{stopped:?}");
    let ended = async { while watch.next_json().await.is_ok() {} };
    tokio::time::timeout(Duration::from_secs(10), ended).await.context("its stream stays open")?;
    let config = fixture.wait_until_agent_has("added").await?;
    new.serves("cluster1").await?;

    // A restarted agent makes a leader open a control session at once.
    fixture.cluster("cluster1").agent.pod(0).restart().await?;
    // Its old watches stay dead, and it must not serve before it has replaced them.
    old.api.set(Link::Up);
    eventually("the old leader serves again", || async {
        assert_ne!(old.get("suspended").await?.status, 200);
        old.serves("cluster1").await
    })
    .await?;
    assert_ne!(old.get("suspended").await?.status, 200);
    assert!(!old.leads().await?);
    assert_eq!(fixture.agent_identity().await?["orders"], config);
    Ok(())
}

#[tokio::test]
async fn rule_12_replicas_serve_on_while_the_api_server_is_slow_or_lost_to_all() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (leader, other) = fixture.wait_for_leader().await?;
    let both_serve = async || leader.serves("cluster1").await.and(other.serves("cluster1").await);

    leader.api.set(Link::BlackHole);
    other.api.set(Link::Closed);
    throughout(PAST_THE_LIMIT, both_serve).await?;
    assert!(fixture.roles().await?.is_none());

    // The API server is back, but forbids the Spokes.
    let rules = fixture.hub_api.get(HUB_ROLE).await?["rules"].take();
    let mut reduced = rules.as_array().context("no rules")?.clone();
    reduced.retain(|rule| rule["resources"] != json!(["spokes"]));
    fixture.hub_api.patch(HUB_ROLE, json!({"rules": reduced})).await?;
    let as_hub = fixture.hub_api.client().token(std::fs::read_to_string(&fixture.hub.token_file)?);
    eventually("the Spokes are forbidden", || async { as_hub.get(SPOKES).send().await?.status_message(403) }).await?;
    fixture.replicas.iter().for_each(|replica| replica.api.set(Link::Up));
    let has_caught_up = |replica: &Replica| replica.pod.sidecar.log().contains("caches are current");
    for replica in &fixture.replicas {
        eventually("only the watch of Spokes fails", || async {
            ensure!(replica.pod.metric("spokegate_watches_failing").await? == 1.0);
            Ok(())
        })
        .await?;
    }
    throughout(Duration::from_secs(3), both_serve).await?;
    assert!(fixture.roles().await?.is_none() && !fixture.replicas.iter().any(has_caught_up));

    fixture.hub_api.patch(HUB_ROLE, json!({"rules": rules})).await?;
    eventually("both have caught up", || async {
        both_serve().await.expect("a replica stopped as the outage ended");
        ensure!(fixture.replicas.iter().all(has_caught_up));
        Ok(())
    })
    .await?;

    other.api.set(Link::Slow(Duration::from_secs(3)));
    throughout(PAST_THE_LIMIT, both_serve).await
}

#[tokio::test]
async fn rule_12_a_replica_serves_on_if_its_peer_crashes_in_an_outage() -> Result<()> {
    let fixture = Fixture::start().await?;
    let [survivor, crashed] = &fixture.replicas;
    fixture.hub_api.process.kill();
    // Time for the replicas to ask each other.
    throughout(Duration::from_secs(12), async || survivor.serves("cluster1").await).await?;
    crashed.pod.kill();
    eventually("the agent's tunnels have moved", || survivor.serves("cluster1")).await?;
    throughout(PAST_THE_LIMIT, async || survivor.serves("cluster1").await).await
}
