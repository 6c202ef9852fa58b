//! The fleet API's process crashes, or is turned off, and ordinary requests do not notice.

use super::*;

#[tokio::test]
async fn ordinary_requests_do_not_depend_on_the_fleet_api() -> Result<()> {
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

    fleet.hub.upgrade(json!({"fleet": {"enabled": false}})).await?;
    fleet.wait_until_served("loopback").await?;
    assert!(!pod.fleet_api.is_running());
    assert!(!pod.envoy_admin("/listeners").await?.contains("inner"));
    for target in ["/_fleet/clusters", "/_fleet/login"] {
        assert!(alice.get(target).send().await?.status_message(403)?.contains("fleet.enabled"));
    }
    Ok(())
}
