//! One replica whose spool reaches its bound, whose Envoy is killed, and whose store gets a retention.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, eventually};

const USED: &str = "spokegate_audit_spool_used_ratio";
/// Each has a record of over 1 KiB, and the bound is 410 KiB.
const BURST: usize = 50;

/// Sends requests with no credential, until one is refused for another reason. Returns how many got a 401.
async fn burst(fleet: &Fleet, id: &str) -> Result<usize> {
    let (client, path) = (fleet.client(), format!("/cluster1/{}", "x".repeat(1000)));
    let mut connection = client.connect().await?;
    for sent in 0..BURST {
        if client.get(&path).header("audit-id", id).send_on(&mut connection).await?.status != 401 {
            return Ok(sent);
        }
    }
    Ok(BURST)
}

/// Until it is served.
async fn ping(fleet: &Fleet) -> Result<()> {
    let login = || async { fleet.client().get("/_fleet/clusters").send().await?.status_message(401).map(drop) };
    eventually("the hub serves", login).await
}

fn count(fleet: &Fleet, id: &str) -> Result<usize> {
    Ok(fleet.stored_records()?.iter().filter(|record| record["auditID"] == id).count())
}

async fn kill_envoy_within_a_line(fleet: &Fleet) -> Result<()> {
    const TORN: &str = r#"{"time":"2027-01-05T09:30:12.104Z","stage":"e"#;
    let pod = fleet.hub.pod(0);
    pod.envoy.kill();
    File::options().append(true).create(true).open(pod.state_dir.join("audit.jsonl"))?.write_all(TORN.as_bytes())?;
    pod.envoy.start()?;
    ping(fleet).await?;
    assert_eq!(burst(fleet, "after-a-crash").await?, BURST);
    eventually("the torn line spoils no other", || async {
        let is_kept = fleet.stored_records()?.iter().any(|it| it["stage"] == "damaged" && it["fragment"] == TORN);
        ensure!(is_kept && count(fleet, "after-a-crash")? == BURST);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_full_spool_refuses_requests_unless_a_value_makes_it_drop_and_count() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).audit_store().hub_values(json!({"audit": {"spool": {"size": "1Mi"}}}));
    let fleet = fleet.start().await?;
    let pod = fleet.hub.pod(0);
    let old = fleet.store_dir().join("records/v1/date=2020-01-01/hour=00/old");
    fs::create_dir_all(old.with_file_name(""))?;
    File::create(&old)?.set_modified(SystemTime::now() - Duration::from_hours(48))?;
    ping(&fleet).await?;

    // The bound must hold without the fleet API.
    pod.fleet_api.kill();
    let mut served = 0;
    loop {
        let sent = burst(&fleet, "until-full").await?;
        served += sent;
        ensure!(served < 100_000, "no request is refused");
        if sent < BURST && pod.metric(USED).await? >= 1.0 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    eventually("the refusal gives the cause", || async {
        let message = fleet.client().token(fleet.alice()).get("/cluster1/version").send().await?.status_message(503)?;
        ensure!(message.contains("its audit spool is full"), "{message}");
        Ok(())
    })
    .await?;
    assert_eq!(burst(&fleet, "while-full").await?, 0);
    pod.readiness().await?;

    pod.start_fleet_api().await?;
    ping(&fleet).await?;
    assert_eq!(burst(&fleet, "afterwards").await?, BURST);
    eventually("all that was served is stored", || async {
        ensure!(count(&fleet, "afterwards")? == BURST && pod.metric(USED).await? < 0.25);
        Ok(())
    })
    .await?;
    let is_served = |record: &&serde_json::Value| record["auditID"] == "until-full" && record["status"] == 401;
    assert_eq!((fleet.stored_records()?.iter().filter(is_served).count(), count(&fleet, "while-full")?), (served, 0));
    ensure!(pod.envoy.stdout().contains("while-full") && old.exists());

    kill_envoy_within_a_line(&fleet).await?;
    fleet.hub.upgrade(json!({"audit": {"retention": "1d", "spool": {"whenFull": "drop"}}})).await?;
    ping(&fleet).await?;
    eventually("the old object is deleted", || async { (!old.exists()).then_some(()).context("it exists") }).await?;
    assert_eq!(count(&fleet, "afterwards")?, BURST);

    // A file in place of its folder makes the store fail.
    let records = fleet.store_dir().join("records");
    pod.fleet_api.terminate().await?;
    fs::remove_dir_all(&records)?;
    File::create(&records)?;
    pod.start_fleet_api().await?;
    let mut served = 0;
    while pod.fleet_metrics().await?.contains("audit_records_dropped_total 0\n") {
        served += burst(&fleet, "dropping").await?;
        ensure!(served % BURST == 0 && served < 100_000, "{served} were served");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    fs::remove_file(&records)?;
    eventually("each record is stored or counted", || async {
        let dropped = fleet.stored_records()?.iter().filter_map(|it| it["details"]["records"].as_u64()).sum::<u64>();
        let stored = count(&fleet, "dropping")?;
        ensure!(stored + dropped as usize == served, "{stored} stored and {dropped} dropped of {served}");
        ensure!(pod.fleet_metrics().await?.contains(&format!("audit_records_dropped_total {dropped}\n")));
        Ok(())
    })
    .await
}
