//! The fleet API's process crashes, drains with its pod, and is turned off.

use super::*;

#[tokio::test]
async fn it_drains_with_its_pod_and_ordinary_requests_do_not_depend_on_it() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    fleet.add_cluster_on("loopback", &fleet.hub_api).await?;
    fleet.join("loopback").await?;
    let (pod, alice) = (fleet.hub.pod(0), fleet.client().token(fleet.alice()));
    let list = || alice.get("/_fleet/clusters").send();
    assert_eq!(names(&list().await?.ok()?), ["loopback"]);
    assert!(pod.fleet_metrics().await?.contains("spokegate_fleet_api_requests_total{code_class=\"2\"} 1\n"));

    pod.fleet_api.kill();
    assert!(list().await?.status_message(503)?.contains("container fleet-api"));
    alice.get("/loopback/version").send().await?.ok()?;
    assert_eq!(fleet.client().get("/_fleet/login").send().await?.ok()?["issuers"], json!([]));
    pod.start_fleet_api().await?;
    list().await?.ok()?;

    // A draining Envoy follows each response with a GOAWAY, on the inner listener too.
    fleet.hub_api.bind(None, "view", "User", "alice").await?;
    let namespaces = "/_fleet/all/api/v1/namespaces";
    eventually("the binding counts", || async { alice.get(namespaces).send().await?.ok() }).await?;
    let mut watch = alice.get(format!("{namespaces}?watch=1")).stream().await?;
    let during_drain = async {
        eventually("the pod drains", || async { pod.readiness().await.err().context("it is ready") }).await?;
        alice.get(namespaces).send().await?.ok()?;
        fleet.hub_api.create_namespace("late").await?;
        while watch.next_json().await?["object"]["metadata"]["name"] != "late@loopback" {}
        drop(watch);
        anyhow::Ok(())
    };
    tokio::try_join!(pod.drain(), during_drain)?;

    fleet.hub.upgrade(json!({"fleet": {"enabled": false}})).await?;
    fleet.wait_until_served("loopback").await?;
    assert!(!pod.fleet_api.is_running());
    assert!(!pod.envoy_admin("/listeners").await?.contains("inner"));
    for target in ["/_fleet/clusters", "/_fleet/login"] {
        assert!(alice.get(target).send().await?.status_message(403)?.contains("fleet.enabled"));
    }
    Ok(())
}
