//! `spokegate access`, run by people who have no right on the hub's API server.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use super::people::Team;

async fn pending_name(cli: &Tool) -> Result<String> {
    eventually("a request is pending", || async {
        let list: Value = serde_json::from_str(&cli.run(["access", "list", "-o", "json"]).await?)?;
        let pending = list["requests"].as_array().context("no list")?.iter().find(|it| it["state"] == "Pending");
        Ok(pending.and_then(|it| it["name"].as_str()).context("none is")?.to_owned())
    })
    .await
}

#[tokio::test]
async fn a_request_from_start_to_end() -> Result<()> {
    let team = Team::new("tour", 1).await?;
    let (requester, lead) = (team.requester.cli(team.fleet)?, team.lead.cli(team.fleet)?);
    eventually("the policy is listed", || async {
        let policies = requester.run(["access", "policies"]).await?;
        let row = policies.lines().find(|line| line.starts_with("tour ")).context("no row")?;
        ensure!(["view in demo", "up to 4h", "1 of group tour-leads"].iter().all(|cell| row.contains(cell)), "{row}");
        Ok(())
    })
    .await?;

    let reason = "INC-42\u{1b}[2J\nRole: none";
    let ask = ["access", "request", "tour", "--cluster", "cluster1", "--for", "90m", "--reason", reason, "--wait"];
    let approve = async {
        let name = pending_name(&lead).await?;
        assert!(requester.fails(["access", "approve", &name]).await?.contains("your own request"));
        anyhow::Ok((lead.run(["access", "approve", &name]).await?, name))
    };
    let wait = async { anyhow::Ok((requester.run(ask).await?, team.read("cluster1").await?.status)) };
    let ((waited, code), (shown, name)) = tokio::try_join!(wait, approve)?;
    assert!(waited.starts_with(&format!("{name} is approved: tour-requester has tour on cluster1 until ")), "{waited}");
    assert_eq!(code, 200, "the access works when --wait returns");
    for line in
        ["Role:       view in demo", "Clusters:   cluster1", "For:        1h30m", r#""INC-42\u{1b}[2J Role: none""#]
    {
        assert!(shown.contains(line), "{shown}");
    }
    let list = lead.run(["access", "list"]).await?;
    assert!(list.lines().count() == 2 && !list.contains('\u{1b}'), "{list}");

    let audit = team.fleet.cluster("cluster1").api.clone();
    eventually("the cluster's audit log names the request", || async {
        let is_named =
            |event: &Value| event["impersonatedUser"]["extra"]["spokegate.io/access-request"] == json!([name]);
        audit.audit_events().iter().any(is_named).then_some(()).context("no record does")
    })
    .await?;

    let check = |cluster| requester.run(["access", "check", "tour-requester", cluster, "--group", "tour-members"]);
    assert!(check("cluster1").await?.starts_with("tour-requester has tour on cluster1."));
    assert!(check("cluster2").await?.starts_with("tour-requester has no policy on cluster2"));
    let revoked = requester.run(["access", "revoke", &name, "--reason", "done"]).await?;
    assert_eq!(revoked, format!("{name} was revoked by tour-requester: \"done\"\n"));
    team.wait_for_code("cluster1", 403).await
}

#[tokio::test]
async fn wait_fails_if_the_request_is_denied() -> Result<()> {
    let team = Team::new("denied", 1).await?;
    let (requester, lead) = (team.requester.cli(team.fleet)?, team.lead.cli(team.fleet)?);
    let deny = async { lead.run(["access", "deny", &pending_name(&lead).await?, "--reason", "not today"]).await };
    let ask = requester.output(["access", "request", "denied", "--reason", "x", "--wait", "-o", "json"]);
    let (output, _) = tokio::try_join!(ask, deny)?;
    assert_eq!((output.code, &serde_json::from_str::<Value>(&output.stdout)?["state"]), (1, &json!("Denied")));
    assert!(output.stderr.contains("was denied by denied-lead: \"not today\""), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn the_commands_work_from_a_context_of_the_hub() -> Result<()> {
    let team = Team::new("at-hub", 0).await?;
    let (fleet, api) = (team.fleet, &team.fleet.hub_api);
    let token = api.service_account_token("default", "at-hub", &[]).await?;
    team.change_policy(json!({"subjects": {"users": ["system:serviceaccount:default:at-hub"]}})).await?;
    let config =
        fleet.file("at-hub.kubeconfig", kubeconfig("hub", api.address, &api.ca_file, json!({"token": token})))?;
    let cli = fleet.spokegate().env("KUBECONFIG", config);
    let created = cli.run(["access", "request", "at-hub", "--reason", "deploy", "--wait", "-o", "json"]).await?;
    let created: Value = serde_json::from_str(&created)?;
    assert_eq!(created["state"], "Approved");
    assert!(cli.run(["access", "show", created["name"].as_str().unwrap()]).await?.contains("\"deploy\""));
    assert!(cli.fails(["lock", "someone"]).await?.contains("403"));
    Ok(())
}
