//! With several replicas, a graceful shutdown fails no request, and a kill fails few.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{Fixture, replicated, service, single},
    load::{Load, assert_none, outage},
    mode::{check_limit, random, sized},
};

/// As a Deployment does: a new pod is ready before an old one is stopped.
async fn roll(fixture: &Fixture, release: &Release) -> Result<()> {
    let mut random = random();
    let load = Load::start(&fixture.alice()).await?;
    for _ in 0..sized(1, 4) {
        let mut old = release.pods();
        old.shuffle(&mut random);
        for pod in old {
            release.add_pod().await?;
            load.steady().await?;
            release.remove_pod(&pod).await?;
        }
    }
    assert_none(&load.finish(fixture).await?);
    Ok(())
}

#[tokio::test]
async fn a_rolling_restart_of_three_hub_replicas_fails_no_request() -> Result<()> {
    let (fixture, _serial) = replicated().await?;
    roll(fixture, &fixture.fleet.hub).await
}

#[tokio::test]
async fn a_rolling_restart_of_two_agents_fails_no_request() -> Result<()> {
    let (fixture, _serial) = replicated().await?;
    roll(fixture, &fixture.agents()).await
}

#[tokio::test]
async fn requests_go_on_after_a_hub_replica_or_an_agent_is_killed() -> Result<()> {
    let (fixture, _serial) = replicated().await?;
    let mut random = random();
    for _ in 0..sized(1, 5) {
        for release in [&fixture.fleet.hub, &fixture.agents()] {
            let load = Load::start(&fixture.alice()).await?;
            // Killing one that carries no traffic would prove nothing.
            let mut busy = Vec::new();
            for pod in release.pods() {
                if pod.metric("spokegate_tunnels").await? > 0.0 && pod.metric("spokegate_tunnel_streams").await? > 0.0 {
                    busy.push(pod);
                }
            }
            let victim = busy.choose(&mut random).context("no pod carries a stream")?;
            let killed = Instant::now();
            victim.kill();
            let outage = outage(&load.finish(fixture).await?, killed);
            check_limit(&format!("outage after kill -9 of {}", victim.name), outage, Duration::from_secs(1));
            victim.restart().await?;
            fixture.wait_until_served("cluster1").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_frozen_hub_replica_is_dropped_by_its_peers_and_agents() -> Result<()> {
    let (fixture, _serial) = replicated().await?;
    let mut pods = Vec::new();
    for pod in fixture.fleet.hub.pods() {
        pods.push((pod.metric("spokegate_tunnels").await? as u64, pod));
    }
    pods.sort_by_key(|(tunnels, _)| *tunnels);
    let (witness, frozen) = (&pods[0].1, &pods[2].1);
    let load = Load::start(&fixture.alice().at(witness.addresses.users)).await?;
    let start = Instant::now();
    frozen.sidecar.signal(Signal::SIGSTOP)?;
    let noticed = eventually("its peer gives it up", || async {
        ensure!(witness.metric("spokegate_tunnel_peers").await? == 1.0);
        Ok(start.elapsed())
    });
    let (noticed, failures) = (noticed.await, load.finish(fixture).await);
    frozen.sidecar.signal(Signal::SIGCONT)?;
    check_limit("time to notice a frozen replica", noticed?, Duration::from_secs(15));
    check_limit("outage at another replica", outage(&failures?, start), Duration::from_secs(15));
    fixture.wait_until_served("cluster1").await
}

#[tokio::test]
async fn a_new_agent_that_cannot_serve_gets_no_traffic() -> Result<()> {
    let (fixture, _serial) = single().await?;
    let agent = fixture.add_spoke("split", json!({})).await?;
    let (good, bad) = (agent.pod(0), agent.add_pod().await?);
    // The old pod has its token already.
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/spokegate-agent", agent.namespace);
    let api = &fixture.fleet.cluster("split").api;
    let mut rules = api.get(&role).await?["rules"].take();
    rules.as_array_mut().context("no rules")?.retain(|rule| !rule.to_string().contains("serviceaccounts/token"));
    api.patch(&role, json!({"rules": rules})).await?;
    eventually("the new pod is connected, and has no token", || async {
        if bad.readiness().await.is_ok() {
            bad.kill();
            bad.start().await?;
        }
        let why = format!("{:?}", bad.readiness().await);
        ensure!(
            why.contains("cannot get a token") && !why.contains("Envoy does not") && !why.contains("not serving"),
            "{why}"
        );
        ensure!(bad.metric("spokegate_tunnels").await? == 2.0);
        Ok(())
    })
    .await?;

    // Each upgrade is a new connection, for which the hub picks a tunnel.
    let alice = fixture.alice();
    let open = try_join_all((0..20).map(|_| alice.get(service("split", "/")).upgrade("SPDY/3.1"))).await?;
    assert_eq!(good.metric("spokegate_open_requests").await?, 20.0);
    drop(open);
    agent.remove_pod(&bad).await?;
    fixture.remove_spoke("split").await
}
