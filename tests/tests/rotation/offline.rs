//! CA rotations during which an agent, or the leader, goes offline.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::{FLEET_CA, join_all, rotate_ca, status};

#[tokio::test]
async fn an_offline_agent_reconnects_after_a_staged_rotation_and_not_after_a_forced_one() -> Result<()> {
    let values = json!({"certificates": {"stageDeadline": "4s"}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start().await?;
    join_all(&fleet, &["awake", "asleep"]).await?;
    let (hub, asleep) = (fleet.hub.pod(0), fleet.cluster("asleep").agent.pod(0));

    asleep.kill();
    let first = status(&fleet, "asleep", "certificateIssuer").await?;
    assert_eq!(rotate_ca(&fleet, &["--no-wait"]).await?["stage"], "trusting");
    fleet.wait_for_reason("asleep", "CACurrent", "AwaitingTrust").await?;
    assert!(fleet.wait_for_event(FLEET_CA, "RotationStragglers").await?.contains("asleep"));
    hub.kill();
    hub.start().await?;
    let finished = eventually("the rotation resumes and ends", || async {
        let progress = rotate_ca(&fleet, &["--status"]).await?;
        ensure!(progress["stage"] == "stable" && progress["behind"] == json!(["asleep"]), "{progress}");
        Ok(progress)
    });
    let signer = finished.await?["signer"].clone();
    assert_ne!(signer, first);

    asleep.start().await?;
    fleet.wait_until_served("asleep").await?;
    fleet.wait_for_reason("asleep", "CACurrent", "Current").await?;
    assert_eq!(signer, status(&fleet, "asleep", "certificateIssuer").await?);

    asleep.kill();
    fleet.hub_api.bind(None, "view", "User", "alice").await?;
    let alice = fleet.client().token(fleet.alice());
    let watch = eventually("a watch is open", || async {
        let mut watch = alice.get("/awake/api/v1/namespaces?watch=true").stream().await?;
        ensure!(watch.next_json().await?["type"] == "ADDED");
        Ok(watch)
    })
    .await?;
    assert_eq!(rotate_ca(&fleet, &["--force"]).await?["mustJoinAgain"], json!(["asleep"]));
    drop(
        tokio::time::timeout(std::time::Duration::from_secs(20), watch.collect()).await.expect("the watch stays open"),
    );
    fleet.wait_until_served("awake").await?;
    fleet.wait_for_reason("asleep", "Joined", "MustJoinAgain").await?;
    asleep.start().await?;
    asleep.wait_until_unready("replaced by force").await?;
    fleet.join("asleep").await
}

#[tokio::test]
async fn a_users_own_ca_signs_is_rotated_to_and_an_expired_agent_needs_one_command() -> Result<()> {
    let values = json!({"certificates": {"existingCASecret": "own", "agentLifetime": "20s"}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let bring = async |ca: &Authority| {
        let data = json!({"tls.crt": ca.pem, "tls.key": ca.issuer.key().serialize_pem()});
        let metadata = json!({"name": "own", "namespace": fleet.hub.namespace});
        fleet
            .hub_api
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await
    };
    let is_trusted_alone = async |ca: &Authority| {
        let path = format!("/api/v1/namespaces/{}/configmaps/{FLEET_CA}", fleet.hub.namespace);
        eventually("the user's CA is the only one", || async {
            ensure!(fleet.hub_api.get(&path).await?["data"]["ca.crt"] == ca.pem);
            Ok(())
        })
        .await
    };
    let (first, second) = (Authority::new("first")?, Authority::new("second")?);
    bring(&first).await?;
    fleet.install_hub().await?;
    is_trusted_alone(&first).await?;
    assert!(fleet.spokegate().fails(["rotate-ca"]).await?.contains("existingCASecret"));

    join_all(&fleet, &["edge"]).await?;
    let agent = fleet.cluster("edge").agent.pod(0);
    agent.kill();
    fleet.hub.upgrade(json!({"certificates": {"agentLifetime": "1h"}})).await?;
    assert!(fleet.wait_for_reason("edge", "Joined", "CertificateExpired").await?.contains("spokegate join edge"));
    agent.start().await?;
    agent.wait_until_unready("the agent's certificate expired at").await?;
    fleet.join("edge").await?;

    bring(&second).await?;
    is_trusted_alone(&second).await?;
    fleet.wait_for_reason("edge", "CACurrent", "Current").await?;
    fleet.wait_until_served("edge").await
}
