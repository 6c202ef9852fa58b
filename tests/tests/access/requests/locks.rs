//! `spokegate lock` and `unlock`, and Locks and policies in a backup.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use super::people::{FLEET, POLICIES, Person, REQUESTS, Team};

const LOCKS: &str = "/apis/spokegate.io/v1alpha1/locks";

async fn wait_for_code(person: &Person, code: u16) -> Result<String> {
    eventually(&format!("the gateway answers {code}"), || async {
        let response = person.client.get("/cluster1/version").send().await?;
        ensure!(response.status == code, "{response:?}");
        Ok(response.text())
    })
    .await
}

fn lock(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Lock", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn lock_takes_any_name_and_unlock_names_the_locks_that_remain() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cli, name) = (fleet.spokegate(), "https://idp.example/#Zoë O'Neil");
    let zoe = Person::new(fleet, 0, name, &["Night Shift"]).await?;
    assert!(zoe.cli(fleet)?.fails(["lock", name]).await?.contains("--context"));
    cli.run(["lock", name, "--for", "1h", "--message", "lost her laptop"]).await?;
    let locked: Value = serde_json::from_str(&cli.run(["lock", name, "-o", "json"]).await?)?;
    assert!(cli.output(["lock", name, "--for", "1h"]).await?.stderr.contains("not shortened"));
    let spec = fleet.hub_api.get(format!("{LOCKS}/{}", locked["name"].as_str().unwrap())).await?["spec"].take();
    assert_eq!(spec, json!({"users": [name], "message": "lost her laptop"}));
    assert!(wait_for_code(&zoe, 403).await?.contains("lost her laptop"));

    fleet.hub_api.apply(lock("cli-incident", json!({"users": [name, "cli-other"]}))).await?;
    cli.run(["lock", "--group", "Night Shift"]).await?;
    let unlocked = cli.run(["unlock", name]).await?;
    for line in
        ["Deleted the Lock user-https-idp-", "The Lock cli-incident still holds", r#"member of ["Night Shift"]"#]
    {
        assert!(unlocked.contains(line), "{unlocked}");
    }
    assert!(cli.fails(["unlock", name]).await?.contains("nothing was unlocked"));
    // This name's Lock is taken, and must stay as it is.
    assert!(cli.run(["lock", "cli-incident"]).await?.contains("by the Lock user-cli-incident-"));
    cli.run(["unlock", "cli-incident"]).await?;
    assert_eq!(fleet.hub_api.get(format!("{LOCKS}/cli-incident")).await?["spec"]["users"][1], "cli-other");
    fleet.hub_api.delete(format!("{LOCKS}/cli-incident")).await?;
    cli.run(["unlock", "--group", "Night Shift"]).await?;
    wait_for_code(&zoe, 200).await.map(drop)
}

#[tokio::test]
async fn lock_warns_before_it_locks_the_caller_out_and_lists_what_needs_no_name() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (api, own_name) = (&fleet.hub_api, "system:serviceaccount:default:cli-admin");
    let token = api.service_account_token("default", "cli-admin", &[]).await?;
    api.bind(None, "cluster-admin", "User", own_name).await?;
    let config = kubeconfig("hub", api.address, &api.ca_file, json!({"token": token}));
    let cli = fleet.spokegate().env("KUBECONFIG", fleet.file("cli-admin.kubeconfig", config)?);
    eventually("the binding holds", || cli.run(["unlock", own_name])).await?;
    for args in [&["lock", own_name][..], &["lock", "--group", "system:serviceaccounts:default"]] {
        let refusal = cli.fails(args).await?;
        assert!(refusal.contains("locks you out") && refusal.contains("nothing was locked"), "{refusal}");
    }
    assert!(!api.get(LOCKS).await?.to_string().contains("cli-admin"));

    fleet.expose("- {namespace: demo, service: wiki, access: open}\n- {namespace: demo, service: private}").await?;
    fleet.wait_for_reason("cluster2", "PassThroughAccepted", "Accepted").await?;
    let output = cli.output(["lock", own_name, "--yes"]).await?;
    assert!(output.code == 0 && output.stderr.contains("locks you out"), "{output:?}");
    assert!(output.stdout.contains("the Service demo/wiki") && !output.stdout.contains("private"), "{output:?}");
    assert!(output.stdout.contains("the cluster cluster2") && !output.stdout.contains("cluster1"), "{output:?}");

    // In a namespace of its own, since the other tests lock people too.
    api.create_namespace("stuck").await?;
    api.service_account_token("stuck", "default", &[]).await?;
    let metadata = json!({"name": "old-hub", "labels": {"app.kubernetes.io/name": "spokegate-hub"}});
    let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "envoy", "image": "any"}]}});
    eventually("the pod is admitted", || api.create("/api/v1/namespaces/stuck/pods", pod.clone())).await?;
    api.patch("/api/v1/namespaces/stuck/pods/old-hub/status", json!({"status": {"phase": "Running"}})).await?;
    let refusal = cli.fails(["lock", own_name, "--yes", "-n", "stuck"]).await?;
    assert!(refusal.contains("does not hold yet") && refusal.contains("old-hub"), "{refusal}");
    assert!(cli.run(["unlock", own_name]).await?.starts_with("Deleted"));
    Ok(())
}

#[tokio::test]
async fn the_approval_of_someone_who_is_locked_since_does_not_count() -> Result<()> {
    let team = Team::new("stolen", 2).await?;
    let (request, second) = (team.request().await?, team.another_lead(0, "second").await?);
    team.lead.act(&request, "approve").await?.ok()?;
    team.fleet.spokegate().run(["lock", &team.lead.name]).await?;
    for pod in team.fleet.hub.pods() {
        let client = team.lead.client.at(pod.addresses.users);
        eventually("the Lock holds", || async { client.get(REQUESTS).send().await?.status_message(403) }).await?;
    }
    let answer = second.act(&request, "approve").await?.ok()?;
    assert_eq!((&answer["state"], &answer["approvedBy"]), (&json!("Pending"), &json!([second.name])));
    Ok(())
}

#[tokio::test]
async fn a_restore_brings_back_locks_and_policies_but_no_request() -> Result<()> {
    let team = Team::new("saved", 0).await?;
    let (api, cli, request) = (&team.fleet.hub_api, team.fleet.spokegate(), team.request().await?);
    cli.run(["lock", &team.lead.name]).await?;
    api.apply(lock("saved-pair", json!({"users": ["saved-a", "saved-b"]}))).await?;
    let mut backup: Value = serde_json::from_str(&cli.run(["backup"]).await?)?;
    let items = backup["items"].as_array_mut().context("no items")?;
    assert!(items.iter().all(|item| item["kind"] != "AccessRequest"));
    // The other tests' objects come and go.
    items.retain(|item| item["metadata"]["name"].as_str().is_some_and(|name| name.starts_with("saved")));

    cli.run(["unlock", &team.lead.name]).await?;
    api.apply(lock("saved-pair", json!({"users": ["saved-a"]}))).await?;
    api.delete(format!("{POLICIES}/saved")).await?;
    wait_for_code(&team.lead, 200).await?;
    let restore = cli.stdin(backup.to_string());
    let plan = restore.run(["restore", "-"]).await?;
    let lines: Vec<_> = plan.lines().collect();
    assert!(
        lines[0] == "create  Lock saved-lead" && lines[1].starts_with("create  Lock saved-pair-restored-"),
        "{plan}"
    );
    assert!(lines[2].starts_with("create  AccessPolicy saved"), "{plan}");
    team.lead.client.get(REQUESTS).send().await?.status_message(403)?;
    assert!(restore.run(["restore", "-"]).await?.starts_with("0 to create, 0 to update, 0 kept, 3 unchanged"));
    team.wait_for_state(&request, "Revoked").await?;
    team.wait_for_code("cluster1", 403).await
}
