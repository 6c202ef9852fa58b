//! `spokegate kubeconfig`, checked by running kubectl with its output.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Client, Tool, eventually, tools};

use crate::{FLEET, cli_as_alice, create_spoke, gateway_flags, hub_kubeconfig};

pub async fn whoami(kubeconfig: &Path, context: &str) -> Result<String> {
    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", kubeconfig);
    kubectl.run(["--context", context, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await
}

#[tokio::test]
async fn it_reuses_a_token_a_token_file_an_exec_plugin_or_a_certificate() -> Result<()> {
    let fleet = FLEET.get().await?;
    let carol = fleet.hub_api.authority.client("carol", &[])?;
    let labelled = json!({"name": "hub-ca", "labels": {"spokegate.io/client-ca": "true"}});
    let source = json!({"metadata": labelled, "data": {"ca.crt": fleet.hub_api.authority.pem}});
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": fleet.alice()}});
    let certificate = json!({"client-certificate": "crt", "client-key": "key"});

    // The doctor says what a certificate needs.
    let with_files = |user: Value| {
        let config = hub_kubeconfig(fleet, user)?;
        let plugin = format!("#!/bin/sh\necho '{credential}'\n");
        for (name, text) in [
            ("token", &format!("{}\n", fleet.alice())),
            ("plugin", &plugin),
            ("crt", &carol.chain_pem),
            ("key", &carol.key_pem),
        ] {
            fs::write(config.with_file_name(name), text)?;
        }
        fs::set_permissions(config.with_file_name("plugin"), fs::Permissions::from_mode(0o700))?;
        anyhow::Ok(fleet.spokegate().env("KUBECONFIG", config))
    };
    assert!(with_files(certificate.clone())?.output(["doctor", "cluster1"]).await?.stdout.contains("clientCA.sources"));
    fleet.hub_api.create("/api/v1/namespaces/spokegate/configmaps", source).await?;

    for (user, name) in [
        (json!({"token": fleet.alice()}), "alice"),
        (json!({"tokenFile": "token"}), "alice"),
        (json!({"exec": {"apiVersion": version, "command": "./plugin", "interactiveMode": "Never"}}), "alice"),
        (certificate, "carol"),
    ] {
        // Saved in another directory, where the relative paths would not resolve.
        let printed = fleet.file("printed.kubeconfig", with_files(user)?.run(["kubeconfig", "cluster1"]).await?)?;
        assert_eq!(eventually("kubectl gets through", || whoami(&printed, "cluster1")).await?, name);
    }
    Ok(())
}

#[tokio::test]
async fn it_selects_clusters_by_name_or_label_and_explains_a_bad_selection() -> Result<()> {
    let fleet = FLEET.get().await?;
    for name in ["east", "west"] {
        create_spoke(fleet, name, json!({"tier": "edge"})).await?;
    }
    let (admin, alice) = (fleet.spokegate(), cli_as_alice(fleet)?);
    let column = async |args: &[&str], list: &str, pointer: &str| {
        let config: Value = serde_json::from_str(&admin.clone().args(["kubeconfig", "-o", "json"]).run(args).await?)?;
        anyhow::Ok(
            config[list]
                .as_array()
                .context("no list")?
                .iter()
                .flat_map(|item| item.pointer(pointer).cloned())
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(column(&["-l", "tier in (edge)"], "contexts", "/name").await?, ["east", "west"]);
    assert!(column(&[], "contexts", "/name").await?.contains(&json!("cluster1")));
    let by_host = format!("https://west.gate.test:{}", fleet.users_address.port());
    assert_eq!(column(&["west", "--by-host"], "clusters", "/cluster/server").await?, [&*by_host]);
    let [server, ca] = gateway_flags(fleet);
    assert_eq!(column(&["west", "--by-host", &server, &ca], "clusters", "/cluster/server").await?, [by_host]);

    let dangling = fleet.file("dangling.kubeconfig", "contexts: [{name: a, context: {cluster: gone}}]")?;
    for (cli, args, cause) in [
        (&admin, &["nowhere"][..], "not registered"),
        (&admin, &["-l", "tier=none"], "no cluster matches"),
        (&admin, &["cluster1", "-n", "elsewhere"], "-n"),
        (&admin, &["cluster1", "--context", "other"], "no context \"other\""),
        (&admin, &["Cluster1"], "lower-case"),
        (&admin, &["--kubeconfig", &dangling.to_string_lossy(), "--context=a"], "names the cluster \"gone\""),
        (&alice, &["-l", "tier=edge"], "cannot list your clusters"),
    ] {
        let error = cli.clone().args(["kubeconfig"]).fails(args).await?;
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn it_merges_into_the_users_file_and_leaves_the_hubs_context_current() -> Result<()> {
    let fleet = FLEET.get().await?;
    let file = hub_kubeconfig(fleet, json!({"token": fleet.alice()}))?;
    // kubectl skips a missing file in the list.
    let cli = fleet.spokegate().env("KUBECONFIG", format!("{}:{}", fleet.path("missing").display(), file.display()));
    cli.run(["kubeconfig", "cluster1", "--merge"]).await?;

    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &file);
    assert_eq!(kubectl.run(["config", "current-context"]).await?, "hub\n");
    assert_eq!([whoami(&file, "hub").await?, whoami(&file, "cluster1").await?], ["alice", "alice"]);
    kubectl.run(["config", "set-context", "cluster1", "--namespace=demo"]).await?;
    let chosen = fs::read(&file)?;
    cli.run(["kubeconfig", "cluster1", "--merge"]).await?;
    assert!(cli.fails(["kubeconfig", "hub", "--merge"]).await?.contains("--prefix"));
    assert_eq!(fs::read(&file)?, chosen);
    Ok(())
}

#[tokio::test]
async fn a_merge_into_the_first_of_two_files_hides_nothing_of_the_second() -> Result<()> {
    let fleet = FLEET.get().await?;
    let second = hub_kubeconfig(fleet, json!({"token": fleet.alice()}))?;
    for text in ["kind: Config\n", "kind: Config\ncurrent-context: \"\"\n"] {
        let first = second.with_file_name("first");
        fs::write(&first, text)?;
        let both = std::env::join_paths([&first, &second])?;
        let cli = fleet.spokegate().env("KUBECONFIG", &both);
        assert!(cli.fails(["kubeconfig", "hub", "--merge"]).await?.contains("--prefix"));
        assert_eq!(fs::read_to_string(&first)?, text);

        cli.run(["kubeconfig", "cluster1", "--merge"]).await?;
        let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &both);
        assert_eq!(kubectl.run(["config", "current-context"]).await?, "hub\n");
        assert_eq!(whoami(Path::new(&both), "cluster1").await?, "alice");
    }
    Ok(())
}

#[tokio::test]
async fn an_argo_cd_secret_applies_and_holds_all_that_a_call_needs() -> Result<()> {
    let fleet = FLEET.get().await?;
    let printed = cli_as_alice(fleet)?.run(["kubeconfig", "cluster1", "--argocd"]).await?;
    fleet.hub_api.kubectl().stdin(printed).run(["apply", "--validate=false", "-n", "default", "-f", "-"]).await?;

    let secret = fleet.hub_api.get("/api/v1/namespaces/default/secrets/spokegate-cluster1").await?;
    let text =
        |value: &Value| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(value.as_str().context("no text")?)?)?);
    assert_eq!(secret["metadata"]["labels"]["argocd.argoproj.io/secret-type"], "cluster");
    assert_eq!(text(&secret["data"]["server"])?, format!("{}/cluster1", fleet.url()));
    let config: Value = serde_json::from_str(&text(&secret["data"]["config"])?)?;
    let client = Client::tls(fleet.users_address, text(&config["tlsClientConfig"]["caData"])?);
    let client = client.token(config["bearerToken"].as_str().context("no token")?);
    client.get("/cluster1/api/v1/namespaces/demo/pods").send().await?.ok().map(drop)
}
