//! Replicas that lose the API server, alone or together.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{Fixture, PAST_THE_LIMIT, throughout};

#[tokio::test]
async fn rule_12_a_leader_that_is_cut_off_neither_configures_agents_nor_serves_a_suspended_cluster() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.add_cluster_on("suspended", &fixture.cluster("cluster1").api).await?;
    fixture.join("suspended").await?;
    fixture.expose_only("removed").await?;
    fixture.wait_until_agent_has("removed").await?;
    let (old, new) = fixture.wait_for_leader().await?;
    old.serves("suspended").await?;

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
    // The black-holed one takes longer to notice that the API server is back.
    fixture.replicas.iter().for_each(|replica| replica.api.set(Link::Up));
    eventually("both have caught up", || async {
        both_serve().await.expect("a replica stopped as the outage ended");
        ensure!(fixture.replicas.iter().all(|replica| replica.pod.sidecar.log().contains("caches are current")));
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
