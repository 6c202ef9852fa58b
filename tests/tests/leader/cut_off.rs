//! Replicas that lose the API server, alone or together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{Fixture, LEASE, PAST_THE_LIMIT, throughout};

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

    other.api.set(Link::Slow(Duration::from_secs(3)));
    throughout(PAST_THE_LIMIT, both_serve).await?;
    other.api.set(Link::Up);
    let renewal = async || anyhow::Ok(fixture.hub_api.get(LEASE).await?["spec"].take());
    // Two renewals later, its delayed probe has been answered.
    for _ in 0..2 {
        let before = renewal().await?;
        eventually("a renewal", || async { (renewal().await? != before).then_some(()).context("none yet") }).await?;
    }

    leader.api.set(Link::BlackHole);
    other.api.set(Link::Closed);
    throughout(PAST_THE_LIMIT, both_serve).await?;
    assert!(fixture.roles().await?.is_none());

    leader.pod.kill();
    eventually("the agent's tunnels have moved", || other.serves("cluster1")).await?;
    throughout(PAST_THE_LIMIT, async || other.serves("cluster1").await).await
}
