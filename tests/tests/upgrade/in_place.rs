//! The hub and then one agent are upgraded under load, by the steps of the changelog.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{
    breaks::{self, Breaks, Stage},
    load::Load,
    released_fleet::{ABSENT, CLUSTERS, CONFIG_MAPS, ReleasedFleet, service},
    steps::Steps,
    watcher::Watcher,
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_last_release_is_upgraded_in_place_under_load() -> Result<()> {
    let released = ReleasedFleet::start(breaks::customize).await?;
    let (fleet, current, [upgraded, left_behind]) = (&released.fleet, Version::current()?, CLUSTERS);
    let steps = Steps::read(fleet)?;
    let breaks = Breaks::prepare(&released, &steps.breaks).await?;
    let rotation = released.rotate_half_way().await?;
    breaks::misconfigure_a_transport(&released).await?;
    let kubeconfig = fleet.file("released.kubeconfig", fleet.spokegate().run(["kubeconfig"]).await?)?;
    let unused_bundle = fleet.join_values("newcomer").await?;
    let joined = joins(fleet).await?;

    let probes = [released.probes(), breaks.probes()].concat();
    for cluster in CLUSTERS {
        fleet.wait_until_served(cluster).await?;
        for (probe, expect) in &probes {
            probe.wait_for(cluster, *expect).await?;
        }
        breaks.check(cluster, Stage::Released).await?;
    }
    let alice = fleet.client().token(fleet.alice());
    let mut watchers = Vec::new();
    for cluster in CLUSTERS {
        watchers.push(Watcher::start(alice.clone(), format!("/{cluster}{CONFIG_MAPS}")).await?);
    }
    let mut load = Load::default();
    for cluster in CLUSTERS {
        probes.iter().for_each(|(probe, expect)| load.add_requests(cluster, probe, *expect));
        load.add_upgraded_streams(&alice, format!("/{cluster}{}", service("http:web", "/app")));
    }
    load.check("the last release serves").await?;

    steps.run_before_the_upgrade().await?;
    steps.helm_upgrade(&fleet.hub, Chart::Hub).await?;
    for old in fleet.hub.pods() {
        let new = fleet.hub.add_pod().await?;
        // The load balancer needs a moment to follow.
        let is_busy = || async {
            ensure!(new.envoy.stdout().lines().count() >= 200, "its audit log is short");
            Ok(())
        };
        eventually("the new replica takes its share", is_busy).await?;
        remove_under_load(&fleet.hub, &old, &load).await?;
    }
    steps.run_after_the_upgrade().await?;
    let resumed = released.wait_for_rotation(&current, "signing", &[ABSENT]).await?;
    assert_eq!((&resumed["signer"], &resumed["deadline"]), (&rotation["signer"], &rotation["deadline"]));
    for cluster in CLUSTERS {
        breaks.check(cluster, Stage::HubUpgraded).await?;
    }

    let agent = &fleet.cluster(upgraded).agent;
    steps.helm_upgrade(agent, Chart::Agent).await?;
    agent.add_pod().await?;
    remove_under_load(agent, &agent.pod(0), &load).await?;
    breaks.check(upgraded, Stage::AgentUpgraded).await?;
    breaks.check(left_behind, Stage::HubUpgraded).await?;
    check_reports(fleet, upgraded, left_behind).await?;
    breaks::check_others(&released, &steps).await?;

    // A released agent with a leaf of the old CA returns, and the new hub finishes the rotation.
    fleet.cluster(ABSENT).agent.pod(0).restart().await?;
    assert_eq!(released.wait_for_rotation(&current, "stable", &[]).await?["signer"], rotation["signer"]);
    for cluster in [upgraded, left_behind, ABSENT] {
        fleet.wait_for_reason(cluster, "CACurrent", "Current").await?;
        fleet.wait_for_reason(cluster, "Ready", "Ready").await?;
    }
    load.check("the rotation has ended").await?;
    drop(load);

    assert_eq!(joins(fleet).await?, joined);
    check_each_post_arrived_once(&released.web)?;
    for (cluster, watcher) in CLUSTERS.into_iter().zip(&watchers) {
        check_saw_every_write(&fleet.cluster(cluster).api, watcher).await?;
        // What users keep from the last release: its kubeconfig, and its CLI.
        let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &kubeconfig);
        assert!(kubectl.run(["--context", cluster, "auth", "whoami"]).await?.contains("admin"));
        for cli in [&released.version, &current] {
            fleet.spokegate_of(cli).run(["doctor", cluster]).await?;
        }
    }
    assert!(fleet.spokegate_of(&released.version).run(["status"]).await?.contains("newcomer: no agent has used"));

    let newcomer = fleet.add_cluster_on("newcomer", &fleet.hub_api).await?;
    newcomer.agent.install(unused_bundle).await?;
    fleet.wait_for_reason("newcomer", "Ready", "Ready").await?;
    fleet.wait_until_served("newcomer").await
}

/// As a Deployment does once the new pod is ready, with a round of requests before and after.
async fn remove_under_load(release: &Release, old: &Pod, load: &Load) -> Result<()> {
    load.check(&format!("a new pod serves beside {}", old.name)).await?;
    release.remove_pod(old).await?;
    load.check(&format!("{} is gone", old.name)).await
}

/// Only the upgraded agent has reported what it enforces, and which cluster it runs in.
async fn check_reports(fleet: &Fleet, upgraded: &str, left_behind: &str) -> Result<()> {
    for (name, has_reported) in [(upgraded, true), (left_behind, false)] {
        let uid = fleet.cluster(name).api.get("/api/v1/namespaces/kube-system").await?["metadata"]["uid"].to_string();
        eventually(&format!("the hub has stored what {name} reports"), || async {
            let capabilities = fleet.spoke(name).await?["status"]["agentCapabilities"].to_string();
            ensure!(capabilities.contains("builtInNames") == has_reported, "{capabilities}");
            let secret = fleet.secret_path(&format!("spokegate-enrolment.{name}"));
            let enrolment = fleet.hub_api.secret_text(secret, "enrolment.json").await?;
            ensure!(enrolment.contains(&uid) == has_reported, "{enrolment}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// What a second join would change: each agent's key, its Spoke's UID, and since when that is `Joined`.
async fn joins(fleet: &Fleet) -> Result<Vec<Value>> {
    let mut joins = Vec::new();
    for name in CLUSTERS.into_iter().chain([ABSENT]) {
        let (cluster, spoke) = (fleet.cluster(name), fleet.spoke(name).await?);
        let identity = format!("/api/v1/namespaces/{}/secrets/spokegate-agent-identity", cluster.agent.namespace);
        let conditions = spoke["status"]["conditions"].as_array().context("no conditions")?;
        let joined = conditions.iter().find(|each| each["type"] == "Joined" && each["status"] == "True");
        joins.push(json!({
            "key": cluster.api.secret_text(identity, "public.pem").await?,
            "uid": spoke["metadata"]["uid"],
            "since": joined.with_context(|| format!("{name} is not joined: {spoke}"))?["lastTransitionTime"],
        }));
    }
    Ok(joins)
}

fn check_each_post_arrived_once(service: &Recorder) -> Result<()> {
    let mut seen = BTreeSet::new();
    for post in service.requests().into_iter().filter(|request| request.method == "POST") {
        ensure!(seen.insert(post.target.clone()), "{} arrived twice", post.target);
    }
    Ok(())
}

async fn check_saw_every_write(api: &ApiServer, watcher: &Watcher) -> Result<()> {
    let stored = api.get(CONFIG_MAPS).await?["items"].take();
    let stored = stored.as_array().context("no items")?;
    eventually(&format!("the watch on {} has seen every write", api.name), || async {
        let seen = watcher.objects()?;
        let seen: BTreeSet<_> = seen.iter().map(|object| object["metadata"]["name"].as_str()).collect();
        let missed = stored.iter().filter(|object| !seen.contains(&object["metadata"]["name"].as_str())).count();
        ensure!(missed == 0, "it lacks {missed} of {}", stored.len());
        Ok(())
    })
    .await
}
