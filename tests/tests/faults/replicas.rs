//! With several replicas, one that goes costs nothing if it is told to, and little if it is killed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    form::{at_most, random, sized},
    load::{Load, assert_none, outage},
    rig::{Rig, replicated, service, single},
};

/// As a Deployment does: a new pod is ready before an old one is stopped.
async fn roll(rig: &Rig, release: &Release) -> Result<()> {
    let mut random = random();
    let load = Load::start(&rig.alice()).await?;
    for _ in 0..sized(1, 4) {
        let mut old = release.pods();
        old.shuffle(&mut random);
        for pod in old {
            release.add_pod().await?;
            load.steady().await?;
            release.remove_pod(&pod).await?;
        }
    }
    assert_none(&load.finish(rig).await?);
    Ok(())
}

#[tokio::test]
async fn a_rolling_restart_of_three_hub_replicas_fails_no_request() -> Result<()> {
    let (rig, _turn) = replicated().await?;
    roll(rig, &rig.fleet.hub).await
}

#[tokio::test]
async fn a_rolling_restart_of_two_agents_fails_no_request() -> Result<()> {
    let (rig, _turn) = replicated().await?;
    roll(rig, &rig.agents()).await
}

#[tokio::test]
async fn requests_go_on_after_a_hub_replica_or_an_agent_is_killed() -> Result<()> {
    let (rig, _turn) = replicated().await?;
    let mut random = random();
    for _ in 0..sized(1, 5) {
        for release in [&rig.fleet.hub, &rig.agents()] {
            let load = Load::start(&rig.alice()).await?;
            // One that carries no traffic would not be missed.
            let mut busy = Vec::new();
            for pod in release.pods() {
                if pod.metric("spokegate_tunnels").await? > 0.0 && pod.metric("spokegate_tunnel_streams").await? > 0.0 {
                    busy.push(pod);
                }
            }
            let victim = busy.choose(&mut random).context("no pod carries a stream")?;
            let killed = Instant::now();
            victim.kill();
            let outage = outage(&load.finish(rig).await?, killed);
            at_most(&format!("outage after kill -9 of {}", victim.name), outage, Duration::from_secs(1));
            victim.restart().await?;
            rig.wait_until_served("cluster1").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_frozen_hub_replica_is_given_up_by_its_peers_and_agents() -> Result<()> {
    let (rig, _turn) = replicated().await?;
    let mut pods = Vec::new();
    for pod in rig.fleet.hub.pods() {
        pods.push((pod.metric("spokegate_tunnels").await? as u64, pod));
    }
    pods.sort_by_key(|(tunnels, _)| *tunnels);
    let (witness, frozen) = (&pods[0].1, &pods[2].1);
    let load = Load::start(&rig.alice().at(witness.addresses.users)).await?;
    let start = Instant::now();
    frozen.sidecar.signal(Signal::SIGSTOP)?;
    let noticed = eventually("its peer gives it up", || async {
        ensure!(witness.metric("spokegate_tunnel_peers").await? == 1.0);
        Ok(start.elapsed())
    });
    let (noticed, failures) = (noticed.await, load.finish(rig).await);
    frozen.sidecar.signal(Signal::SIGCONT)?;
    at_most("time to notice a frozen replica", noticed?, Duration::from_secs(15));
    at_most("outage at another replica", outage(&failures?, start), Duration::from_secs(15));
    rig.wait_until_served("cluster1").await
}

#[tokio::test]
async fn a_new_agent_that_cannot_serve_gets_no_traffic() -> Result<()> {
    let (rig, _turn) = single().await?;
    let agent = rig.add_spoke("split", json!({})).await?;
    let (good, bad) = (agent.pod(0), agent.add_pod().await?);
    // The old pod has its token already.
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/spokegate-agent", agent.namespace);
    let api = &rig.fleet.cluster("split").api;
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
    let alice = rig.alice();
    let open = try_join_all((0..20).map(|_| alice.get(service("split", "/")).upgrade("SPDY/3.1"))).await?;
    assert_eq!(good.metric("spokegate_open_requests").await?, 20.0);
    drop(open);
    agent.remove_pod(&bad).await?;
    rig.remove_spoke("split").await
}
