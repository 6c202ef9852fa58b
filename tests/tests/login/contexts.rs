//! `clusters`, `kubeconfig` and `doctor` for a user whom the hub's API server does not know.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::workstation::Workstation;

fn names(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().flat_map(|entry| entry["name"].as_str()).collect()
}

fn server_of(config: &Value, context: &str) -> Option<String> {
    let find = |list: &str, name: &str| config[list].as_array()?.iter().find(|entry| entry["name"] == name).cloned();
    let cluster = find("clusters", find("contexts", context)?["context"]["cluster"].as_str()?)?;
    cluster["cluster"]["server"].as_str().map(Into::into)
}

async fn json_of(cli: &Tool, args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&cli.clone().args(["-o", "json"]).run(args).await?)?)
}

async fn until_listed(me: &Workstation, cluster: &str, is_listed: bool) -> Result<()> {
    let check = || async {
        let list = json_of(&me.cli, &["clusters"]).await?;
        ensure!(names(&list["clusters"]).contains(&cluster) == is_listed, "{list}");
        Ok(())
    };
    eventually("the gateway knows", check).await
}

#[tokio::test]
async fn the_commands_for_users_work_with_any_context() -> Result<()> {
    let me = Workstation::signed_in("contexts").await?;
    let fleet = &me.fixture.fleet;
    assert_eq!(me.kubeconfig()?["current-context"], "fleet");
    let at_hub = kubeconfig("hub", fleet.hub_api.address, &fleet.hub_api.ca_file, json!({"token": fleet.alice()}));
    let at_hub = format!("--kubeconfig={}", fleet.file("alice-at-hub", at_hub)?.display());

    for (flag, user) in [
        ("--context=fleet", "contexts@example.com"),
        ("--context=cluster1", "contexts@example.com"),
        (&at_hub, "alice"),
    ] {
        let cli = me.cli.clone().args([flag]);
        let table = cli.run(["clusters"]).await?;
        let row = table.lines().find(|line| line.starts_with("cluster1 ")).context("no row")?;
        assert!(table.starts_with("CLUSTER ") && row.contains(" Ready "), "{table}");
        assert_eq!(json_of(&cli, &["clusters"]).await?["user"], user);

        let config = json_of(&cli, &["kubeconfig", "--fleet"]).await?;
        assert_eq!(server_of(&config, "cluster1"), Some(format!("{}/cluster1", fleet.url())));
        assert_eq!(server_of(&config, "fleet"), Some(format!("{}/_fleet/all", fleet.url())));
        assert_eq!(json_of(&cli, &["doctor", "cluster1", "--in=demo"]).await?["identity"]["username"], user);
        let all = cli.output(["doctor", "--all"]).await?;
        assert!(all.stdout.contains(&format!("there you are {user:?}")), "{all:?}");
    }
    let error = me.cli.fails(["status"]).await?;
    assert!(error.contains("needs the hub's API server") && error.contains("--context"), "{error}");
    Ok(())
}

#[tokio::test]
async fn the_fleet_context_has_the_scope_of_the_command_and_prune_drops_what_is_gone() -> Result<()> {
    let me = Workstation::signed_in("prune").await?;
    let fleet = &me.fixture.fleet;
    for name in ["doomed", "edge", "fleet"] {
        let metadata = json!({"name": name, "labels": {"site": name}});
        fleet
            .hub_api
            .create(SPOKES, json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": metadata}))
            .await?;
        until_listed(&me, name, true).await?;
    }
    // With the gate off, labels are for those who may list Spokes.
    let rule = json!({"apiGroups": ["spokegate.io"], "resources": ["spokes"], "verbs": ["list"]});
    let role = json!({"metadata": {"name": "list-spokes"}, "rules": [rule]});
    fleet.hub_api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await?;
    fleet.hub_api.bind(None, "list-spokes", "User", "prune@example.com").await?;
    let selected = eventually("labels are shown", || json_of(&me.cli, &["clusters", "-l", "site in (edge)"])).await?;
    assert_eq!(names(&selected["clusters"]), ["edge"]);

    me.cli.run(["kubeconfig", "--fleet", "--merge"]).await?;
    me.cli.run(["kubeconfig", "--fleet", "--merge", "--prefix=one-", "cluster1"]).await?;
    fleet.hub_api.delete(format!("{SPOKES}/doomed")).await?;
    until_listed(&me, "doomed", false).await?;
    let args = ["kubeconfig", "--fleet", "--partial", "-l", "site=edge", "--prefix=e-", "--prune"];
    let merged = json_of(&me.cli, &args).await?;
    assert_eq!((&merged["contexts"], &merged["pruned"]), (&json!(["e-edge", "e-fleet"]), &json!(["doomed"])));

    let config = me.kubeconfig()?;
    for (context, path) in [
        ("cluster1", "cluster1"),
        ("fleet", "_fleet/all"),
        ("fleet.cluster", "fleet"),
        ("one-fleet", "_fleet/only/cluster1"),
        ("e-fleet", "_fleet/partial/labels/c2l0ZT1lZGdl"),
    ] {
        assert_eq!(server_of(&config, context), Some(format!("{}/{path}", fleet.url())), "{context}");
    }
    assert!(!config.to_string().contains("doomed") && names(&config["users"]).len() == 1, "{config}");
    assert!(me.cli.run(["clusters", "--context=e-fleet"]).await?.contains("site=edge"));

    me.with_browser(me.login().run(["--prefix=one-"])).await?;
    assert_eq!(server_of(&me.kubeconfig()?, "one-fleet"), server_of(&config, "one-fleet"));
    Ok(())
}

#[tokio::test]
async fn under_krew_the_contexts_outlive_the_folder_of_this_version() -> Result<()> {
    let me = Workstation::new("krew").await?;
    let bin = me.home.join("bin");
    std::fs::create_dir(&bin)?;
    std::os::unix::fs::symlink(tools::spokegate()?, bin.join("kubectl-spokegate"))?;
    me.with_browser(me.login().env("PATH", &bin).run([""; 0])).await?;
    assert_eq!(me.kubeconfig()?["users"][0]["user"]["exec"]["command"], "kubectl-spokegate");
    let whoami = me.kubectl.clone().env("PATH", &bin).run(["--context=cluster1", "auth", "whoami"]).await?;
    ensure!(whoami.contains("krew@example.com"), "{whoami}");
    Ok(())
}
