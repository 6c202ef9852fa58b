//! A cluster that freezes, restarts or goes away during a query. It has a fleet of its own.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, SPOKES, Signal};

use crate::{config_map, names};

#[tokio::test]
async fn a_frozen_cluster_is_named_and_a_watch_resumes_a_lost_one_or_ends_with_a_410() -> Result<()> {
    let fleet = Fleet::builder().start().await?;
    let twin = fleet.add_cluster_on("twin", &fleet.cluster("cluster1").api).await?;
    fleet.join("twin").await?;
    let (alice, url) = (fleet.client().token(fleet.alice()), "/api/v1/namespaces/demo/configmaps");
    config_map(&fleet, "cluster1", "demo", "a", "x").await?;
    let mut watch = alice.get(format!("/_fleet/all{url}?labelSelector=word&watch=1")).stream().await?;
    let mut assert_both_add = async |name: &str| {
        let mut events =
            [watch.next_json().await?, watch.next_json().await?].map(|mut it| it["object"]["metadata"]["name"].take());
        events.sort_by_key(ToString::to_string);
        assert_eq!(events, [format!("{name}@cluster1"), format!("{name}@twin")]);
        anyhow::Ok(())
    };
    assert_both_add("a").await?;

    let envoy = &twin.agent.pod(0).envoy;
    envoy.signal(Signal::SIGSTOP)?;
    let get = |prefix| alice.get(format!("/_fleet/{prefix}{url}?labelSelector=word&timeout=5s")).send();
    let (whole, partial) = tokio::try_join!(get("all"), get("partial/all"))?;
    ensure!(whole.status_message(503)?.contains("without twin (timed out)"), "{whole:?}");
    assert_eq!(partial.header("warning"), Some("299 - \"left out: twin (timed out)\""));
    assert_eq!(names(&partial.ok()?), ["a@cluster1"]);
    envoy.signal(Signal::SIGCONT)?;

    // A second pod first, so that the time that one takes to start does not matter.
    let old = twin.agent.pod(0);
    twin.agent.add_pod().await?.wait_until_ready().await?;
    old.kill();
    config_map(&fleet, "cluster1", "demo", "b", "x").await?;
    assert_both_add("b").await?;

    fleet.hub_api.patch(format!("{SPOKES}/twin"), json!({"spec": {"suspended": true}})).await?;
    let end = watch.next_json().await?;
    ensure!(end["object"]["code"] == 410 && end.to_string().contains("lost twin"), "{end}");
    Ok(())
}
