//! Who may see and revoke a request, and what the API refuses.

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use super::people::{OBJECTS, Person, REQUESTS, Team};

#[tokio::test]
async fn others_than_requester_and_approvers_need_a_right_on_the_hub() -> Result<()> {
    let team = Team::new("seen", 1).await?;
    let (api, request) = (&team.fleet.hub_api, team.request().await?);
    for party in [&team.requester, &team.lead] {
        eventually("it is listed", || async { party.sees(&request).await?.then_some(()).ok_or(anyhow::anyhow!("no")) })
            .await?;
        assert_eq!(party.get(&request).await?.ok()?["reason"], "INC-42");
    }
    let colleague = Person::new(team.fleet, 0, "seen-colleague", &["seen-members"]).await?;
    assert!(!colleague.sees(&request).await?);
    assert!(colleague.get(&request).await?.status_message(403)?.contains("the verb list"));

    let grant = async |verb: &str| {
        let rules = json!([{"apiGroups": ["spokegate.io"], "resources": ["accessrequests"], "verbs": [verb]}]);
        let role = json!({"metadata": {"name": format!("seen-{verb}")}, "rules": rules});
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await?;
        api.bind(None, &format!("seen-{verb}"), "User", &colleague.name).await
    };
    grant("list").await?;
    eventually("list shows it", || async { colleague.get(&request).await?.ok() }).await?;
    assert!(colleague.sees(&request).await?);
    assert!(colleague.act(&request, "revoke").await?.status_message(403)?.contains("the verb delete"));
    grant("delete").await?;
    let revoked = eventually("delete revokes it", || async { colleague.act(&request, "revoke").await?.ok() }).await?;
    assert_eq!((&revoked["state"], &revoked["endedBy"]), (&json!("Revoked"), &json!("seen-colleague")));
    colleague.act(&team.request().await?, "approve").await?.status_message(403)?;
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() -> Result<()> {
    let team = Team::new("input", 1).await?;
    for (body, code, cause) in [
        (json!({"policy": "input"}), 400, "missing field `reason`"),
        (json!({"policy": "input", "reason": " "}), 400, "needs a reason"),
        (json!({"policy": "input", "reason": "x", "cluster": "cluster1"}), 400, "unknown field `cluster`"),
        (json!({"policy": "input", "reason": "x", "duration": "-1h"}), 400, "a duration is"),
        (json!({"policy": "input", "reason": "x", "duration": "5h"}), 403, "at most 4h"),
        (json!({"policy": "input", "reason": "x".repeat(501)}), 400, "longer than 500"),
        (json!({"policy": "input", "reason": "x".repeat(17_000)}), 413, "16 KiB"),
        (json!({"policy": "../spokes/cluster1", "reason": "x"}), 403, "no AccessPolicy"),
    ] {
        let message = team.requester.ask(body).await?.status_message(code)?;
        assert!(message.contains(cause), "{message}");
    }
    let valid = json!({"policy": "input", "reason": "é".repeat(500)});
    assert!(team.lead.ask(valid.clone()).await?.status_message(403)?.contains("no AccessPolicy"));
    let form = team.requester.client.post(REQUESTS).header("content-type", "text/plain").body(valid.to_string());
    assert!(form.send().await?.status_message(415)?.contains("application/json"));
    let name = team.requester.ask(valid).await?.ok()?["name"].as_str().unwrap().to_owned();
    team.lead.client.get(format!("{REQUESTS}/{name}/approve")).send().await?.status_message(405)?;
    team.lead.act("missing", "approve").await?.status_message(404)?;
    Ok(())
}

#[tokio::test]
async fn one_user_has_at_most_a_hundred_requests_stored() -> Result<()> {
    let team = Team::new("quota", 1).await?;
    let mut names = Vec::new();
    for _ in 0..100 {
        names.push(team.request().await?);
    }
    let body = json!({"policy": "quota", "reason": "one more"});
    team.requester.act(&names[0], "revoke").await?.ok()?;
    assert!(team.requester.ask(body.clone()).await?.status_message(429)?.contains("100 requests"));
    Person::new(team.fleet, 0, "quota-colleague", &["quota-members"]).await?.ask(body.clone()).await?.ok()?;

    let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(7200);
    let status = json!({"status": {"until": spokegate_api::timestamp::rfc3339(earlier)}});
    team.fleet.hub_api.patch(format!("{OBJECTS}/{}/status", names[0]), status).await?;
    team.requester.ask(body).await?.ok()?;
    team.requester.get(&names[0]).await?.status_message(404)?;
    Ok(())
}
