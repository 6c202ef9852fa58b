//! What a large allowlist costs an agent and its API server. Each test has a fleet of its own.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Call, Fleet, Recorder, eventually};

use crate::ALLOWLIST;

/// A namespace and a Service.
type Name = (String, String);

struct Fixture {
    fleet: Fleet,
    _backend: Recorder,
    watches_without_agent: usize,
}

impl Fixture {
    async fn start(services: &[Name]) -> Result<Self> {
        let (fleet, backend) = (Fleet::builder().start_api_servers().await?, Recorder::http()?);
        let api = &fleet.cluster("cluster1").api;
        api.external_services(services, backend.port()).await?;
        let watches_without_agent = api.open_watches().await?;
        fleet.install_hub().await?;
        fleet.join("cluster1").await?;
        Ok(Self { fleet, _backend: backend, watches_without_agent })
    }

    fn call(&self, (namespace, name): &Name) -> Call {
        self.fleet.client().get(format!("/cluster1/api/v1/namespaces/{namespace}/services/http:{name}/proxy-service/"))
    }

    async fn until_served(&self, names: impl IntoIterator<Item = &Name>) -> Result<()> {
        for name in names {
            eventually("it is served", || async { self.call(name).send().await?.success().map(drop) }).await?;
        }
        Ok(())
    }

    async fn until_watches_are_at_most(&self, limit: usize) -> Result<()> {
        eventually("the agent has few watches", || async {
            let watches = self.fleet.cluster("cluster1").api.open_watches().await? - self.watches_without_agent;
            ensure!(watches <= limit, "it has {watches}");
            Ok(())
        })
        .await
    }
}

fn names(namespaces: usize, each: usize) -> Vec<Name> {
    (0..namespaces * each).map(|n| (format!("team-{}", n / each), format!("web-{}", n % each))).collect()
}

fn entries<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let entry = |(namespace, name): &Name| {
        format!("- {{namespace: {namespace}, service: {name}, protocol: http, access: open}}\n")
    };
    names.into_iter().map(entry).collect()
}

#[tokio::test]
async fn a_full_allowlist_takes_50_watches_stalls_no_call_and_is_not_evicted_by_a_larger_key() -> Result<()> {
    let listed = names(10, 100);
    let fixture = Fixture::start(&listed).await?;
    let (fleet, last_of_each) = (&fixture.fleet, || listed.iter().skip(99).step_by(100));
    fleet.expose(entries(&listed[..10])).await?;
    fixture.until_served(&listed[..1]).await?;

    let is_done = Cell::new(false);
    let calls = async {
        while !is_done.get() {
            let start = Instant::now();
            fixture.call(&listed[0]).send().await?.success()?;
            ensure!(start.elapsed() < Duration::from_secs(3), "a call took {:?}", start.elapsed());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    let changes = async {
        fleet.expose(entries(&listed)).await?;
        fixture.until_served(last_of_each()).await?;
        fixture.until_watches_are_at_most(50).await?;
        // Its name sorts before the key that works.
        let large: String = (0..10_000).map(|n| format!("- {{namespace: other, service: s{n}}}\n")).collect();
        fleet.hub_api.patch(ALLOWLIST, json!({"data": {"a-large": large}})).await?;
        fleet.hub_api.event_about("spokegate", "BadEntry", "key \"a-large\", entry 1 ").await?;
        is_done.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(calls, changes)?;

    fleet.hub.pod(0).restart().await?;
    fixture.until_served(last_of_each()).await?;
    let refused =
        fleet.client().token(fleet.alice()).get("/cluster1/api/v1/namespaces/other/services/s0/proxy-service");
    let refused = refused.send().await?.status_message(403)?;
    assert!(refused.contains("not exposed"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn many_namespaces_share_two_watches_unless_rbac_allows_only_narrower_ones() -> Result<()> {
    let listed = names(21, 2);
    let fixture = Fixture::start(&listed).await?;
    let (fleet, cluster) = (&fixture.fleet, fixture.fleet.cluster("cluster1"));
    fleet.expose(entries(&listed)).await?;
    fixture.until_served(&listed).await?;
    fixture.until_watches_are_at_most(12).await?;
    // Every namespace has a Service of this name.
    cluster.api.delete("/api/v1/namespaces/team-20/services/web-0").await?;
    eventually("it is gone", || async { fixture.call(&listed[40]).send().await?.status_message(503) }).await?;
    fixture.until_served(&listed[..40]).await?;

    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/spokegate-agent:spokegate-agent";
    let mut rules = cluster.api.get(role).await?["rules"].as_array().cloned().unwrap_or_default();
    rules.retain(|rule| !matches!(rule["resources"][0].as_str(), Some("services" | "endpointslices")));
    cluster.api.patch(role, json!({ "rules": rules })).await?;
    for (namespace, services) in [("default", &["kubernetes"][..]), ("team-0", &[]), ("team-1", &["web-0"])] {
        let (name, verbs) = (format!("read-{namespace}"), ["list", "watch"]);
        let rules = json!([
            {"apiGroups": [""], "resources": ["services"], "resourceNames": services, "verbs": verbs},
            {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": verbs},
        ]);
        let role = json!({"metadata": {"name": name}, "rules": rules});
        cluster.api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await?;
        cluster.api.bind(Some(namespace), &name, "Group", "system:serviceaccounts:spokegate-agent").await?;
    }
    cluster.agent.pod(0).restart().await?;
    fixture.until_served(&listed[..3]).await?;
    for unreadable in &listed[3..5] {
        let message = fixture.call(unreadable).send().await?.status_message(503)?;
        assert!(message.contains("check the agent's RBAC"), "{message}");
    }
    Ok(())
}
