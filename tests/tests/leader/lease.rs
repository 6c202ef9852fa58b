//! A Lease that is deleted, and a leader that is frozen.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{Fixture, IDENTITY, LEASE};

#[tokio::test]
async fn rule_12_a_deleted_lease_is_made_again_once_its_holder_must_have_stopped() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (old, new) = fixture.wait_for_leader().await?;
    // As after a restore of either side, the agent holds a version that no leader has sent.
    let mut identity = fixture.agent_identity().await?;
    identity["orders"]["configVersion"] = json!(1_000);
    let stored = json!({"stringData": {"identity.json": identity.to_string()}});
    fixture.cluster("cluster1").api.patch(IDENTITY, stored).await?;

    // The holder cannot learn of the deletion, and acts until its deadline.
    old.api.set(Link::BlackHole);
    fixture.hub_api.delete(LEASE).await?;
    fixture.expose_only("added").await?;
    eventually("the other replica leads", || async {
        ensure!(fixture.roles().await?.is_some_and(|(leader, _)| leader.pod.name == new.pod.name));
        Ok(())
    })
    .await?;
    assert_eq!(fixture.wait_until_agent_has("added").await?["configVersion"], 1_001);

    // A holder that does learn of it stops too.
    fixture.hub_api.delete(LEASE).await?;
    eventually("the Lease is made again, and nobody leads yet", || async {
        ensure!(fixture.hub_api.get(LEASE).await?["spec"]["holderIdentity"] == "(recreated)");
        ensure!(fixture.roles().await?.is_none());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn rule_12_a_frozen_leader_does_not_act_when_it_resumes() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.expose_only("removed").await?;
    fixture.wait_until_agent_has("removed").await?;
    let (old, new) = fixture.wait_for_leader().await?;

    old.pod.sidecar.signal(Signal::SIGSTOP)?;
    old.api.set(Link::BlackHole);
    fixture.expose_only("added").await?;
    let config = fixture.wait_until_agent_has("added").await?;
    // The old leader now reaches neither the API server nor its peer, and has overdue control sessions.
    new.pod.kill();
    old.pod.sidecar.signal(Signal::SIGCONT)?;
    old.wait_until_stopped().await?;
    eventually("it has noticed that it is alone", || async {
        ensure!(!old.leads().await? && old.pod.metric("spokegate_tunnel_peers").await? == 0.0);
        Ok(())
    })
    .await?;
    assert_eq!(fixture.agent_identity().await?["orders"], config);
    Ok(())
}
