//! With single replicas, a crashed component recovers by itself, and what does not depend on it stays up.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{CONFIG_MAPS, next_value, service, single, touch, watch},
    load::{Load, assert_none},
    mode::{check_limit, sized},
};

#[tokio::test]
async fn each_container_can_be_killed_and_recovers_independently() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let (hub, agent, alice) = (fixture.fleet.hub.pod(0), fixture.agents().pod(0), fixture.alice());
    for process in [&hub.sidecar, &agent.sidecar, &hub.envoy, &agent.envoy] {
        let load = Load::start(&alice).await?;
        process.kill();
        eventually("requests fail", || async {
            anyhow::ensure!(!alice.get("/cluster1/version").send().await.is_ok_and(|answer| answer.status == 200));
            Ok(())
        })
        .await?;
        // Long enough for the agent's backoff to reach its cap.
        tokio::time::sleep(sized(Duration::ZERO, Duration::from_secs(15))).await;
        let restarted = Instant::now();
        process.start()?;
        eventually("requests succeed", || async { alice.get("/cluster1/version").send().await?.ok() }).await?;
        check_limit(&format!("return of {}", process.name()), restarted.elapsed(), Duration::from_secs(5));
        load.finish(fixture).await?;
        fixture.wait_until_served("cluster1").await?;
    }
    Ok(())
}

#[tokio::test]
async fn without_the_hubs_api_server_streams_stay_and_certificate_and_oidc_callers_work_on() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let certified = |user| anyhow::Ok(fixture.fleet.client().certificate(&fixture.callers.client(user, &[])?));
    let mut events = watch(&fixture.alice(), "outage").stream().await?;
    let mut upgraded = fixture.alice().get(service("cluster1", "/")).upgrade("websocket").await?;
    let known = certified("alice")?;
    eventually("the CA is in force", || async { known.get("/cluster1/version").send().await?.ok() }).await?;
    let load = Load::start(&known).await?;

    fixture.fleet.hub_api.process.kill();
    let meanwhile = async {
        let (start, mut round) = (Instant::now(), 0);
        while round == 0 || start.elapsed() < sized(Duration::from_secs(3), Duration::from_secs(120)) {
            round += 1;
            touch(fixture, "outage", &round.to_string()).await?;
            anyhow::ensure!(next_value(&mut events).await? == round.to_string());
            echoes(&mut upgraded).await?;
            certified("newcomer")?.get("/cluster1/version").send().await?.ok()?;
            fixture.fleet.client().token(&fixture.issuer.token).get("/cluster1/version").send().await?.ok()?;
            fixture
                .fleet
                .client()
                .token(format!("unseen-{round}"))
                .get("/cluster1/version")
                .send()
                .await?
                .status_message(503)?;
            fixture.fleet.hub.pod(0).readiness().await?;
            load.steady().await?;
        }
        anyhow::Ok(())
    };
    let outcome = meanwhile.await;
    fixture.fleet.hub_api.start().await?;
    outcome?;
    assert_none(&load.finish(fixture).await?);
    fixture.wait_until_served("cluster1").await
}

#[tokio::test]
async fn the_agents_api_server_can_restart() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let (api, alice) = (&fixture.fleet.cluster("cluster1").api, fixture.alice());
    let mut upgraded = alice.get(service("cluster1", "/")).upgrade("websocket").await?;
    api.process.kill();
    let refused = alice.get("/cluster1/version").send().await;
    api.start().await?;
    refused?.status_message(503)?;
    eventually("requests succeed", || async { alice.get("/cluster1/version").send().await?.ok() }).await?;
    echoes(&mut upgraded).await
}

#[tokio::test]
async fn goaway_from_the_agents_api_server_fails_no_write_and_ends_no_watch() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let alice = fixture.alice().http2();
    let mut events = watch(&alice, "goaway").stream().await?;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tried"}});
    let writer = async |_| {
        let mut connection = alice.connect().await?;
        for _ in 0..sized(60, 500) {
            alice.post(format!("/cluster1{CONFIG_MAPS}?dryRun=All")).json(&map).send_on(&mut connection).await?.ok()?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..8).map(writer)).await?;
    touch(fixture, "goaway", "still open").await?;
    assert_eq!(next_value(&mut events).await?, "still open");
    Ok(())
}
