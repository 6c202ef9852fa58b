//! Losing the fleet CA, and moving the fleet to a new hub.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET_CA, join_all, rotate_ca, status};

/// Creates the object as a restore does: with a new UID and no status.
async fn restore(onto: &Fleet, backup: &[Value], name: &str) -> Result<()> {
    let mut object = backup.iter().find(|it| it["metadata"]["name"] == name).context("not in the backup")?.clone();
    let old = &object["metadata"];
    object["metadata"] = json!({"name": name, "labels": old["labels"], "annotations": old["annotations"]});
    object["status"].take();
    let path = if object["kind"] == "Spoke" { SPOKES.to_owned() } else { onto.secret_path("") };
    onto.hub_api.create(path.trim_end_matches('/'), object).await.map(drop)
}

/// What the certificates page says to save.
async fn back_up(fleet: &Fleet) -> Result<Vec<Value>> {
    let mut backup = Vec::new();
    for what in [&["secrets", "-n", "spokegate", "-l", "spokegate.io/backup"][..], &["spokes"]] {
        let list: Value = serde_json::from_str(&fleet.hub_api.kubectl().args(["get", "-o", "json"]).run(what).await?)?;
        backup.extend(list["items"].as_array().context("no items")?.clone());
    }
    Ok(backup)
}

#[tokio::test]
async fn agents_follow_an_old_backup_to_a_new_hub_at_a_new_address() -> Result<()> {
    let old = Fleet::builder().clusters(0).hub_values(json!({"certificates": {"agentLifetime": "45s"}}));
    let (old, new) = tokio::try_join!(old.start(), Fleet::builder().clusters(0).start_api_servers())?;
    join_all(&old, &["one", "two"]).await?;
    let backup = back_up(&old).await?;

    let addresses = json!({"addresses": [new.tunnels_address]});
    let expiries = [status(&old, "one", "certificateExpiry").await?, status(&old, "two", "certificateExpiry").await?];
    old.hub.upgrade(json!({"certificates": {"agentLifetime": "1h"}, "proxyServer": addresses})).await?;
    for (name, expiry) in ["one", "two"].into_iter().zip(expiries) {
        eventually("the leaf is renewed after the backup", || async {
            let renewed = status(&old, name, "certificateExpiry").await?;
            ensure!(
                humantime::parse_rfc3339(&renewed)?.duration_since(humantime::parse_rfc3339(&expiry)?)?.as_secs() > 600
            );
            Ok(())
        })
        .await?;
    }
    old.hub.pod(0).kill();

    // One Spoke comes before its enrolment, one after, and the CA after the hub has started.
    new.hub.configure(json!({})).await?;
    restore(&new, &backup, "one").await?;
    new.hub.install(json!({})).await?;
    new.hub.pod(0).wait_until_unready("restore it from a backup").await?;
    for name in ["spokegate-enrolment.two", FLEET_CA] {
        restore(&new, &backup, name).await?;
    }
    new.wait_for_reason("one", "Joined", "AwaitingAgent").await?;
    for name in ["spokegate-enrolment.one", "two"] {
        restore(&new, &backup, name).await?;
    }
    eventually("the new hub publishes its CA", || new.refresh_ca()).await?;
    for name in ["one", "two"] {
        new.wait_for_reason(name, "Ready", "Ready").await?;
        new.wait_until_served(name).await?;
    }
    let secrets = new.hub_api.get(new.secret_path("").trim_end_matches('/')).await?.to_string();
    assert!(!secrets.contains("\"one-join\""), "a bundle is left for a cluster that has joined");
    Ok(())
}

#[tokio::test]
async fn a_missing_or_damaged_ca_is_replaced_only_when_someone_says_so() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    join_all(&fleet, &["edge"]).await?;
    let (backup, hub, path) = (back_up(&fleet).await?, fleet.hub.pod(0), fleet.secret_path(FLEET_CA));

    fleet.hub_api.delete(&path).await?;
    assert!(fleet.wait_for_event(FLEET_CA, "FleetCAUnusable").await?.contains("is missing, and is not replaced"));
    assert_eq!(hub.metric("spokegate_fleet_ca_unusable").await?, 1.0);
    hub.readiness().await?;
    fleet.wait_until_served("edge").await?;
    restore(&fleet, &backup, FLEET_CA).await?;

    fleet.hub_api.patch(&path, json!({"stringData": {"state.json": "{\"version\":1,\"sig"}})).await?;
    hub.kill();
    hub.start().await?;
    hub.wait_until_unready("has a bad state.json").await?;
    assert!(fleet.spokegate().fails(["rotate-ca"]).await?.contains("--force"));
    assert_eq!(fleet.hub_api.secret_text(&path, "state.json").await?, "{\"version\":1,\"sig");

    assert_eq!(rotate_ca(&fleet, &["--force"]).await?["mustJoinAgain"], json!(["edge"]));
    fleet.wait_for_reason("edge", "Joined", "MustJoinAgain").await?;
    fleet.join("edge").await
}

#[tokio::test]
async fn a_restore_onto_a_hub_that_has_made_its_own_ca_says_what_is_missing() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    join_all(&fleet, &["edge"]).await?;
    let (backup, hub, kubectl) = (back_up(&fleet).await?, fleet.hub.pod(0), fleet.hub_api.kubectl());
    let file = |kind: &str| {
        let items: Vec<_> = backup.iter().filter(|it| it["kind"] == kind).collect();
        kubectl.clone().stdin(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
    };
    hub.kill();
    kubectl.run(["delete", "spokes", "--all"]).await?;
    kubectl.run(["delete", "secrets", "-n", "spokegate", "-l", "spokegate.io/backup"]).await?;
    hub.restart().await?;

    file("Spoke").run(["create", "-f", "-"]).await?;
    assert!(file("Secret").fails(["create", "-f", "-"]).await?.contains("already exists"));
    assert!(fleet.wait_for_reason("edge", "Joined", "MustJoinAgain").await?.contains("restore the Secret"));
    file("Secret").run(["replace", "--force", "-f", "-"]).await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    fleet.wait_until_served("edge").await
}
