//! Losing the fleet CA or the whole hub, and moving the fleet to a new hub.

use std::os::unix::fs::PermissionsExt;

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

/// A backup made with kubectl.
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
async fn a_missing_or_damaged_ca_is_replaced_only_on_request() -> Result<()> {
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
    fleet.delete_spoke("edge").await?;
    kubectl.run(["delete", "secrets", "-n", "spokegate", "-l", "spokegate.io/backup"]).await?;
    hub.restart().await?;

    file("Spoke").run(["create", "-f", "-"]).await?;
    assert!(file("Secret").fails(["create", "-f", "-"]).await?.contains("already exists"));
    assert!(fleet.wait_for_reason("edge", "Joined", "MustJoinAgain").await?.contains("restore the Secret"));
    file("Secret").run(["replace", "--force", "-f", "-"]).await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    fleet.wait_until_served("edge").await
}

/// Stops the hub, deletes its namespace and all that it stores elsewhere, and reinstalls it.
async fn destroy_and_install(fleet: &Fleet, clusters: &[&str]) -> Result<()> {
    let (api, namespace) = (&fleet.hub_api, "/api/v1/namespaces/spokegate");
    fleet.hub.pods().iter().for_each(|pod| pod.kill());
    for name in clusters {
        fleet.delete_spoke(name).await?;
    }
    api.kubectl().run(["delete", "managedproxyserviceresolvers", "--all"]).await?;
    api.delete(namespace).await?;
    // No namespace controller runs here, so do its work.
    let kinds = "secrets,configmaps,leases,events,serviceaccounts,services,roles,rolebindings,deployments";
    api.kubectl().run(["-n", "spokegate", "delete", kinds, "--all", "--wait=false"]).await?;
    let finalized = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "spokegate"}, "spec": {}});
    let finalize = ["replace", "--validate=false", "--raw", &format!("{namespace}/finalize"), "-f", "-"];
    api.kubectl().stdin(finalized.to_string()).run(finalize).await?;
    ensure!(api.get(namespace).await.is_err(), "the namespace is still there");
    fleet.hub.install(json!({})).await?;
    fleet.hub.wait_until_ready().await
}

/// The `resourceVersion` of everything that a restore could write, except what the hub keeps writing.
async fn versions(fleet: &Fleet) -> Result<String> {
    let columns = "custom-columns=N:.metadata.name,U:.metadata.uid,G:.metadata.generation,D:.data.state\\.json";
    fleet.hub_api.kubectl().run(["-n", "spokegate", "get", "secrets,spokes", "-o", columns]).await
}

async fn wait_for_status(client: &Client, path: &str, status: u16) -> Result<()> {
    eventually(&format!("{path} answers {status}"), || async {
        let answer = client.get(path).send().await?;
        ensure!(answer.status == status, "{answer:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_destroyed_hub_is_restored_from_its_backup_and_an_old_backup_undoes_nothing() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    let (api, cli, clusters) = (&fleet.hub_api, fleet.spokegate(), ["one", "two"]);
    join_all(&fleet, &clusters).await?;
    let staff = Authority::new("staff")?;
    let [carol, dave, erin] = [staff.client("carol", &[])?, staff.client("dave", &[])?, staff.client("erin", &[])?];
    let config_map = |name: &str, labels: Value, data: Value| {
        let metadata = json!({"name": name, "namespace": "spokegate", "labels": labels});
        api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
    };
    config_map("staff", json!({"spokegate.io/client-ca": "true"}), json!({"ca.crt": staff.pem})).await?;
    config_map("spokegate-revoked-certificates", json!({}), json!({"carol.crt": carol.chain_pem})).await?;
    cli.clone().stdin(&dave.chain_pem).run(["revoke", "-", "--name", "dave"]).await?;
    fleet.expose("- {namespace: demo, service: listed}").await?;
    let resolver = "{apiVersion: proxy.open-cluster-management.io/v1alpha1, kind: ManagedProxyServiceResolver,
        metadata: {name: resolved}, spec: {managedClusterSelector: {managedClusterSet: {name: global}},
        serviceSelector: {serviceRef: {namespace: demo, name: resolved}}}}";
    api.apply_yaml(resolver).await?;
    let kubeconfig = fleet.file("old.kubeconfig", cli.run(["kubeconfig"]).await?)?;
    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &kubeconfig);

    let file = fleet.path("hub.backup").display().to_string();
    cli.run(["backup", &file]).await?;
    assert_eq!(std::fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    destroy_and_install(&fleet, &clusters).await?;

    let before = versions(&fleet).await?;
    let plan = cli.run(["restore", "--dry-run", &file]).await?;
    for line in ["update  Secret spokegate-fleet-ca", "update  Secret spokegate-serving-ca", "create  Spoke two"] {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(versions(&fleet).await?, before);
    assert!(cli.run(["restore", &file]).await?.starts_with(plan.split("Nothing was changed").next().unwrap()));
    for name in clusters {
        let whoami = ["--context", name, "auth", "whoami", "-ojsonpath={.status.userInfo.username}"];
        assert_eq!(eventually("the old kubeconfig works", || kubectl.run(whoami)).await?, "admin");
    }
    wait_for_status(&fleet.client().certificate(&erin), "/one/version", 200).await?;
    let is_revoked = async |credential: &Credential| {
        let message = fleet.client().certificate(credential).get("/one/version").send().await?.status_message(401)?;
        ensure!(message.contains("revoked"), "{message}");
        Ok(())
    };
    is_revoked(&carol).await?;
    is_revoked(&dave).await?;
    assert_eq!(fleet.hub.pod(0).metric("spokegate_exposed_services").await?, 2.0);
    let again = cli.run(["restore", &file]).await?;
    assert!(again.starts_with("0 to create, 0 to update, 0 kept"), "{again}");

    // Since the backup: a revocation, a new enrolment and a new fleet CA.
    cli.clone().stdin(&erin.chain_pem).run(["revoke", "-", "--name", "erin"]).await?;
    fleet.delete_spoke("two").await?;
    fleet.join("two").await?;
    fleet.wait_for_reason("two", "Ready", "Ready").await?;
    let signer = rotate_ca(&fleet, &["--force"]).await?["signer"].take();
    let plan = cli.run(["restore", &file]).await?;
    for line in ["keep    Secret spokegate-fleet-ca", "keep    Secret spokegate-enrolment.two", "Nothing to change"] {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(rotate_ca(&fleet, &["--status"]).await?["signer"], signer);
    fleet.wait_until_served("two").await?;
    is_revoked(&erin).await
}

#[tokio::test]
async fn files_saved_with_kubectl_restore_by_the_command_too() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    join_all(&fleet, &["edge"]).await?;
    // The first release knew no other annotation.
    let mut spokes: Value = serde_json::from_str(&fleet.hub_api.kubectl().run(["get", "spokes", "-ojson"]).await?)?;
    spokes["items"][0]["metadata"]["annotations"] = json!({"spokegate.io/joined": "true"});
    let mut files = vec![fleet.file("spokes.json", spokes.to_string())?];
    // kubectl does not quote this value, which reads as a number that is too large.
    fleet.hub_api.patch(fleet.secret_path(FLEET_CA), json!({"metadata": {"labels": {"commit": "12e4567"}}})).await?;
    for (name, what) in [("secrets.yaml", "-lspokegate.io/backup"), ("serving-ca.yaml", "spokegate-serving-ca")] {
        let text = fleet.hub_api.kubectl().run(["-n", "spokegate", "get", "secrets", what, "-o", "yaml"]).await?;
        files.push(fleet.file(name, text)?);
    }
    destroy_and_install(&fleet, &["edge"]).await?;
    fleet.spokegate().args(["restore"]).run(files.iter().map(|file| file.to_string_lossy())).await?;
    fleet.wait_for_reason("edge", "Ready", "Ready").await?;
    wait_for_status(&fleet.client().token(fleet.alice()), "/edge/version", 200).await
}
