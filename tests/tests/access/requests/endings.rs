//! How a request ends, and when it is deleted.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_api::timestamp::rfc3339;
use spokegate_tests::*;

use super::people::{OBJECTS, POLICIES, Team};

#[tokio::test]
async fn rule_15_a_change_of_the_role_or_the_uid_ends_a_request_for_good() -> Result<()> {
    let team = Team::new("changed", 1).await?;
    let (approved, pending) = (team.request().await?, team.request().await?);
    team.lead.act(&approved, "approve").await?.ok()?;
    for max in ["5h", "6h", "7h"] {
        team.change_policy(json!({"request": {"maxDuration": max}})).await?;
    }
    eventually("the leader has followed the policy", || async {
        let status = team.stored(&approved).await?["status"].take();
        ensure!(status["policyGeneration"] == 4 && status["state"] == "Approved", "{status}");
        Ok(())
    })
    .await?;
    team.wait_for_code("cluster1", 200).await?;

    team.change_policy(json!({"role": {"clusterRole": "admin"}})).await?;
    team.change_policy(json!({"role": {"clusterRole": "view"}})).await?;
    assert!(team.lead.act(&pending, "approve").await?.status_message(409)?.contains("role"));
    assert!(team.wait_for_state(&approved, "Revoked").await?["message"].as_str().unwrap().contains("role"));
    team.wait_for_code("cluster1", 403).await?;

    let later = team.request().await?;
    team.fleet.hub_api.delete(format!("{POLICIES}/changed")).await?;
    team.create_policy(1).await?;
    team.lead.act(&later, "approve").await?.status_message(403)?;
    assert_eq!(team.wait_for_state(&later, "Revoked").await?["message"], "its policy was deleted");
    Ok(())
}

#[tokio::test]
async fn requests_expire_and_old_ones_are_pruned() -> Result<()> {
    let team = Team::new("expiry", 1).await?;
    let (brief, pending, old) =
        (team.request_with(json!({"duration": "1s"})).await?, team.request().await?, team.request().await?);
    assert_eq!(team.lead.act(&brief, "approve").await?.ok()?["approvedBy"], json!([team.lead.name]));
    let status = team.wait_for_state(&brief, "Expired").await?;
    let time = |value: &serde_json::Value| humantime::parse_rfc3339(value.as_str().unwrap()).unwrap();
    assert_eq!(time(&status["until"]), time(&status["approvals"][0]["time"]) + Duration::from_secs(1));
    team.events(&brief, &["Requested", "Approved", "Expired"]).await?;

    let backdate = |request: &str, days: u64| {
        let until = rfc3339(SystemTime::now() - Duration::from_secs(days * 86_400));
        team.fleet.hub_api.patch(format!("{OBJECTS}/{request}/status"), json!({"status": {"until": until}}))
    };
    backdate(&pending, 6).await?;
    assert!(team.lead.act(&pending, "approve").await?.status_message(409)?.contains("not approved in time"));
    team.wait_for_state(&pending, "Expired").await?;
    backdate(&old, 8).await?;
    eventually("it is pruned", || async { team.requester.get(&old).await?.status_message(404) }).await?;
    assert_eq!(team.requester.get(&pending).await?.ok()?["state"], "Expired");
    Ok(())
}

#[tokio::test]
async fn each_step_has_an_event_in_which_text_stays_text() -> Result<()> {
    let team = Team::new("events", 2).await?;
    let reason = "INC-1\n\u{1b}[2J\"approved\" \u{202e}";
    let request = team.request_with(json!({"reason": reason, "clusters": ["cluster1"]})).await?;
    assert_eq!(team.stored(&request).await?["spec"]["reason"], reason);
    team.lead.act(&request, "approve").await?.ok()?;
    let denial = team.lead.client.post(format!("/_fleet/access/requests/{request}/deny"));
    assert_eq!(denial.json(&json!({"message": "no\rway"})).send().await?.ok()?["state"], "Denied");
    let expected = [
        r#""events-requester" asks for events on cluster1 for 1h: "INC-1\n\u{1b}[2J\"approved\" \u{202e}""#,
        r#""events-lead" gives approval 1 of 2"#,
        r#""events-lead" has ended the request of "events-requester": "no\rway""#,
    ];
    assert_eq!(team.events(&request, &["Requested", "ApprovalAdded", "Denied"]).await?, expected);
    Ok(())
}
