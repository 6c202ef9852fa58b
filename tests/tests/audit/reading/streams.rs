//! `spokegate streams`, on two replicas with no store.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::person::Person;

async fn watch(person: &Person, resource: &str) -> Result<Streaming> {
    eventually("a watch opens", || async {
        let watch = person.client.get(format!("/cluster1/api/v1/namespaces/demo/{resource}?watch=1")).stream().await?;
        ensure!(watch.status == 200, "{}", watch.status);
        Ok(watch)
    })
    .await
}

/// Until the list is complete, and has streams of just these resources.
async fn wait_for(person: &Person, resources: &[&str]) -> Result<Vec<serde_json::Value>> {
    eventually(&format!("{} sees the streams of {resources:?}", person.name), || async {
        let mut streams = person.json(&["streams"]).await?[0]["streams"].as_array().cloned().unwrap_or_default();
        streams.sort_by_key(|stream| stream["resource"].to_string());
        ensure!(streams.iter().map(|stream| &stream["resource"]).eq(resources.iter()), "{streams:?}");
        Ok(streams)
    })
    .await
}

#[tokio::test]
async fn streams_are_listed_across_replicas_to_those_who_may_see_them_until_they_end_or_their_replica_dies()
-> Result<()> {
    let fleet = Fleet::builder().hub_replicas(2).workers(2).start().await?;
    fleet.cluster("cluster1").api.bind(Some("demo"), "view", "Group", "system:authenticated").await?;
    let (here, there) = (fleet.hub.pod(0), fleet.hub.pod(1));
    let person = |account| Person::at(&fleet, account, here.addresses.users);
    let (ann, bob) = (person("ann").await?, Person::at(&fleet, "bob", there.addresses.users).await?);
    let (auditor, owner, other_owner) =
        (person("auditor").await?, person("owner").await?, person("other-owner").await?);
    auditor.bind(&fleet, "spokegate-audit-reader", ["list", "streams", ""]).await?;
    owner.grant(&fleet, ["list", "streams", "cluster1"]).await?;
    other_owner.grant(&fleet, ["list", "streams", "elsewhere"]).await?;

    let (of_ann, _of_bob) = (watch(&ann, "configmaps").await?, watch(&bob, "pods").await?);
    let on_the_fleet = ann.client.get("/_fleet/all/api/v1/namespaces/demo/services?watch=1").stream().await?;
    let streams = wait_for(&auditor, &["configmaps", "pods", "services"]).await?;
    let described = ["user", "cluster", "verb", "namespace", "replica"].map(|key| streams[1][key].clone());
    assert_eq!(json!(described), json!([bob.name, "cluster1", "watch", "demo", there.name]));
    assert_eq!(streams[0]["replica"], here.name);
    // A fleet query has no cluster, and so needs the right on all.
    wait_for(&owner, &["configmaps", "pods"]).await?;
    wait_for(&ann, &["configmaps", "services"]).await?;
    wait_for(&bob, &["pods"]).await?;
    wait_for(&other_owner, &[]).await?;
    let refusal = ann.cli.fails(["streams", "--user", &bob.name]).await?;
    ensure!(refusal.contains("403") && refusal.contains("\"list\" on streams.spokegate.io"), "{refusal}");
    eventually("the table has bob's watch alone", || async {
        let table = owner.cli.run(["streams", "--user", &bob.name, "--cluster", "cluster1"]).await?;
        ensure!(table.lines().count() == 2 && table.contains(&format!("{}   cluster1   watch", bob.name)), "{table}");
        Ok(())
    })
    .await?;
    let refusal = auditor.cli.fails(["audit"]).await?;
    ensure!(refusal.contains("no audit store"), "{refusal}");

    drop((of_ann, on_the_fleet));
    wait_for(&auditor, &["pods"]).await?;
    // No end is ever reported for this one.
    there.envoy.kill();
    wait_for(&auditor, &[]).await?;

    there.sidecar.signal(Signal::SIGSTOP)?;
    let failure = auditor.cli.fails(["streams"]).await?;
    let named = format!("incomplete: the replica at {} could not be asked", there.addresses.peers);
    ensure!(failure.contains(&named), "{failure}");
    there.kill();
    wait_for(&auditor, &[]).await.map(drop)
}
