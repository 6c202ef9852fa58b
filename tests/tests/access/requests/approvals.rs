//! Trust rule 15: an approval is the gateway's own record of an authenticated act.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use spokegate_tests::*;

use super::people::{OBJECTS, Person, REQUESTS, Team};

#[tokio::test]
async fn rule_15_nobody_approves_their_own_request_under_any_name() -> Result<()> {
    let team = Team::new("own", 1).await?;
    let request = team.request().await?;
    let refusal = async |person: &Person| person.act(&request, "approve").await?.status_message(403);
    assert!(refusal(&team.requester).await?.contains("your own request"));
    assert!(refusal(&team.another_lead(1, "requester").await?).await?.contains("your own request"));
    let second_name = team.another_lead(1, "second-name").await?;
    assert!(refusal(&second_name).await?.contains("another issuer or CA"));
    assert!(refusal(&Person::new(team.fleet, 0, "own-outsider", &[]).await?).await?.contains("not an approver"));
    let as_lead = team.requester.client.post(format!("{REQUESTS}/{request}/approve")).json(&json!({}));
    as_lead.header("impersonate-user", &team.lead.name).send().await?.status_message(403)?;
    let claimed = json!({"username": team.lead.name, "groups": ["own-leads"], "authority": "tokenReview"});
    let as_lead = team.requester.client.post(format!("{REQUESTS}/{request}/approve")).json(&json!({}));
    as_lead.header("x-spokegate-access-caller", claimed.to_string()).send().await?.status_message(403)?;
    assert_eq!(team.stored(&request).await?["status"]["approvals"], Value::Null);
    assert_eq!(team.read("cluster1").await?.status, 403);

    team.change_policy(json!({"request": {"approvers": {"users": [second_name.name]}}})).await?;
    assert_eq!(second_name.act(&request, "approve").await?.ok()?["state"], "Approved");
    team.wait_for_code("cluster1", 200).await
}

#[tokio::test]
async fn rule_15_a_service_account_approves_only_if_it_is_named() -> Result<()> {
    let team = Team::new("robots", 1).await?;
    let [asking, approving] = ["robots-a", "robots-b"].map(|name| Person::service_account(team.fleet, name));
    let (asking, approving) = (asking.await?, approving.await?);
    let approvers = json!({"groups": ["system:serviceaccounts"]});
    team.change_policy(json!({"subjects": {"users": [asking.name]}, "request": {"approvers": approvers}})).await?;
    let created = asking.ask(json!({"policy": "robots", "reason": "deploy"})).await?.ok()?;
    let request = created["name"].as_str().unwrap();
    assert!(approving.act(request, "approve").await?.status_message(403)?.contains("ServiceAccount"));
    team.change_policy(json!({"request": {"approvers": {"users": [approving.name]}}})).await?;
    assert_eq!(approving.act(request, "approve").await?.ok()?["state"], "Approved");
    Ok(())
}

#[tokio::test]
async fn rule_15_concurrent_approvals_count_once_and_revive_nothing() -> Result<()> {
    let team = Team::new("race", 2).await?;
    let (pods, second) = (team.fleet.hub.pods(), team.another_lead(0, "second").await?);
    let post = |person: &Person, index: usize, path: String| {
        person.client.at(pods[index % pods.len()].addresses.users).post(path).json(&json!({})).send()
    };
    let request = team.request().await?;
    let answers = try_join_all((0..6).map(|index| post(&team.lead, index, format!("{REQUESTS}/{request}/approve"))));
    let mut codes: Vec<u16> = answers.await?.iter().map(|answer| answer.status).collect();
    codes.sort();
    assert_eq!(codes, [200, 409, 409, 409, 409, 409]);
    let status = team.stored(&request).await?["status"].take();
    assert_eq!((&status["state"], status["approvals"].as_array().map(Vec::len)), (&json!("Pending"), Some(1)));

    let (approved, revoked) = tokio::try_join!(
        post(&second, 0, format!("{REQUESTS}/{request}/approve")),
        post(&team.requester, 1, format!("{REQUESTS}/{request}/revoke")),
    )?;
    assert!(matches!((approved.status, revoked.status), (200 | 409, 200)), "{approved:?} {revoked:?}");
    assert_eq!(team.stored(&request).await?["status"]["state"], "Revoked");
    assert!(second.act(&request, "approve").await?.status_message(409)?.contains("has ended"));
    let revived = json!({"status": {"state": "Approved"}});
    let refused = team.fleet.hub_api.patch(format!("{OBJECTS}/{request}/status"), revived).await.unwrap_err();
    assert!(format!("{refused:#}").contains("earlier state"), "{refused:#}");
    Ok(())
}

#[tokio::test]
async fn rule_15_an_object_that_the_gateway_did_not_make_is_never_approved() -> Result<()> {
    let team = Team::new("forged", 1).await?;
    let (api, request) = (&team.fleet.hub_api, team.request().await?);
    let path = format!("{OBJECTS}/{request}");
    let refused = api.patch(&path, json!({"spec": {"duration": "4h"}})).await.unwrap_err();
    assert!(format!("{refused:#}").contains("cannot change"), "{refused:#}");

    let mut copy = team.stored(&request).await?;
    copy["metadata"] = json!({"name": request, "labels": copy["metadata"]["labels"]});
    api.delete(&path).await?;
    assert_eq!(api.create(OBJECTS, copy.clone()).await?["status"], Value::Null);
    assert!(team.lead.act(&request, "approve").await?.status_message(403)?.contains("did not make"));
    // As a backup tool that restores the status would.
    api.patch(format!("{path}/status"), json!({"status": copy["status"]})).await?;
    assert!(team.lead.act(&request, "approve").await?.status_message(403)?.contains("did not make"));
    api.patch(format!("{path}/status"), json!({"status": {"state": "Approved"}})).await?;

    // The gateway sees this later request after the copy.
    let genuine = team.request_with(json!({"clusters": ["cluster2"]})).await?;
    team.lead.act(&genuine, "approve").await?.ok()?;
    team.wait_for_code("cluster2", 200).await?;
    assert_eq!(team.read("cluster1").await?.status, 403);
    assert!(team.requester.sees(&genuine).await? && !team.requester.sees(&request).await?);
    Ok(())
}

#[tokio::test]
async fn rule_15_a_request_never_covers_more_than_was_shown() -> Result<()> {
    let team = Team::new("shown", 1).await?;
    let label = |cluster: &str, value: &str| {
        team.fleet.hub_api.patch(format!("{SPOKES}/{cluster}"), json!({"metadata": {"labels": {"shown": value}}}))
    };
    let selects = async |expected: Value| {
        for pod in team.fleet.hub.pods() {
            let client = team.requester.client.at(pod.addresses.users);
            eventually("the policy selects the clusters", || async {
                let list = client.get("/_fleet/access/policies").send().await?.ok()?;
                let own = list["policies"].as_array().into_iter().flatten().find(|it| it["name"] == "shown");
                anyhow::ensure!(own.is_some_and(|policy| policy["clusters"] == expected), "{list}");
                Ok(())
            })
            .await?;
        }
        anyhow::Ok(())
    };
    label("cluster1", "yes").await?;
    team.change_policy(json!({"allClusters": null, "clusterSelector": {"matchLabels": {"shown": "yes"}}})).await?;
    selects(json!(["cluster1"])).await?;
    let other = team.requester.ask(json!({"policy": "shown", "reason": "x", "clusters": ["cluster2"]})).await?;
    assert!(other.status_message(403)?.contains("selects no cluster"));
    let narrow = team.request().await?;
    label("cluster2", "yes").await?;
    selects(json!(["cluster1", "cluster2"])).await?;
    let wide = team.request().await?;
    assert_eq!(team.lead.act(&narrow, "approve").await?.ok()?["clusters"], json!(["cluster1"]));
    team.wait_for_code("cluster1", 200).await?;
    assert_eq!(team.read("cluster2").await?.status, 403);

    label("cluster1", "no").await?;
    selects(json!(["cluster2"])).await?;
    assert_eq!(team.lead.act(&wide, "approve").await?.ok()?["clusters"], json!(["cluster2"]));
    Ok(())
}
