//! Tokens and versions on another replica, and the path that each request to a cluster takes.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::eventually;

use crate::{FLEET, ONLINE, config_map, names, twins};

#[tokio::test]
async fn a_continue_token_and_a_version_are_good_on_another_replica_but_the_token_for_no_other_caller() -> Result<()> {
    let fleet = FLEET.get().await?;
    twins(fleet, "paged", &["a", "b"]).await?;
    let url = format!("/_fleet/{ONLINE}/api/v1/namespaces/paged/configmaps");
    let alice = |replica: usize| fleet.client().at(fleet.hub.pod(replica % 2).addresses.users).token(fleet.alice());
    let first = alice(0).get(format!("{url}?limit=1")).send().await?.ok()?;
    config_map(fleet, "cluster2", "paged", "later", "x").await?;

    let (mut listed, mut page) = (names(&first).join(" "), first.clone());
    for replica in 1.. {
        let Some(token) = page["metadata"]["continue"].as_str() else { break };
        let next = format!("{url}?limit=1&continue={token}");
        let admin = fleet.client().token(fleet.hub_api.token("admin"));
        for call in [admin.get(&next), alice(0).get(next.replace(",pci-1", ""))] {
            ensure!(call.send().await?.status_message(400)?.contains("not made for this query and this caller"));
        }
        page = alice(replica).get(next).send().await?.ok()?;
        listed.extend(names(&page).iter().map(|name| format!(" {name}")));
    }
    assert_eq!(listed, "a@cluster1 b@cluster1 a@cluster2 b@cluster2");

    let mut version = first["metadata"]["resourceVersion"].clone();
    for (replica, expected) in ["later@cluster2", "last@cluster1"].into_iter().enumerate() {
        let watch = format!("{url}?watch=1&resourceVersion={}", version.as_str().context("no version")?);
        let mut event = alice(replica).get(watch).stream().await?.next_json().await?;
        assert_eq!(event["object"]["metadata"]["name"], expected);
        version = event["object"]["metadata"]["resourceVersion"].take();
        config_map(fleet, "cluster1", "paged", "last", "x").await?;
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_each_cluster_is_asked_as_the_caller_each_time_and_both_audit_logs_say_so() -> Result<()> {
    let fleet = FLEET.get().await?;
    let replica = fleet.hub.pod(0);
    let alice = fleet.client().at(replica.addresses.users).token(fleet.alice());
    for id in ["first-query", "second-query"] {
        let call = alice.get(format!("/_fleet/{ONLINE}/api/v1/namespaces/demo/secrets")).header("audit-id", id);
        assert_eq!(call.send().await?.success()?.header("warning"), Some("299 - \"left out: pci-1 (forbidden)\""));
        let logged = || async {
            let log = replica.envoy.stdout();
            let records: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
            for cluster in ["cluster1", "cluster2", "pci-1"] {
                let record = records.iter().find(|it| it["auditID"] == id && it["cluster"] == cluster);
                let record = record.with_context(|| format!("the hub has no record for {cluster}"))?;
                ensure!(
                    [&record["user"], &record["verb"], &record["resource"]] == ["alice", "list", "secrets"],
                    "{record}"
                );
                let user = if cluster == "pci-1" { "hub:alice" } else { "alice" };
                let events = fleet.cluster(cluster).api.audit_events();
                let is_hers = |it: &Value| it["auditID"] == id && it["impersonatedUser"]["username"] == user;
                ensure!(events.iter().any(is_hers), "{cluster} has no event");
            }
            Ok(())
        };
        eventually("both audit logs have the query", logged).await?;
    }
    Ok(())
}
