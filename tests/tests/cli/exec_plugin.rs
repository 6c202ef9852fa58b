//! `spokegate credential` under kubectl, and exec plugins in the Argo CD Secrets that the CLI prints.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, ForwardProxy, Recorder, Tool, tools};

use crate::{FLEET, cli_as, cli_through_gateway, create_spoke, kubeconfig::whoami};

const V1: &str = "client.authentication.k8s.io/v1";

async fn token_file(fleet: &Fleet, account: &str) -> Result<(String, PathBuf)> {
    let token = fleet.hub_api.service_account_token("default", account, &[]).await?;
    Ok((token.clone(), fleet.file(&format!("{account}.token"), token + "\n")?))
}

#[tokio::test]
async fn rule_19_credential_gives_no_token_to_a_client_of_another_server() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (_, file) = token_file(fleet, "controller").await?;
    let look_alike = Recorder::https(&fleet.hub_api.authority.server(&["127.0.0.1"])?)?;
    let elsewhere = format!("https://127.0.0.1:{}", look_alike.port());
    let gateway = json!({"server": format!("{}/cluster1", fleet.url()), "certificate-authority": fleet.ca_file()});
    let call = async |version: &str, cluster: &Value| {
        let exec = json!({
            "apiVersion": version, "command": tools::spokegate()?, "interactiveMode": "Never",
            "args": ["credential", "--token-file", file, "--gateway", fleet.url()], "provideClusterInfo": true,
        });
        let config = json!({
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"exec": exec}}],
        });
        whoami(&fleet.file("plugin.kubeconfig", config.to_string())?, "it").await
    };
    for version in [V1, "client.authentication.k8s.io/v1beta1"] {
        assert_eq!(call(version, &gateway).await?, "cluster:hub:system:serviceaccount:default:controller");
    }
    let their_ca = &fleet.hub_api.ca_file;
    for (cluster, cause) in [
        (json!({"server": format!("{elsewhere}/cluster1"), "certificate-authority": their_ca}), "is not the gateway"),
        (json!({"server": gateway["server"], "certificate-authority": their_ca, "proxy-url": elsewhere}), "a proxy"),
        (json!({"server": gateway["server"], "insecure-skip-tls-verify": true}), "does not verify"),
    ] {
        let error = call(V1, &cluster).await.err().context("it got through")?.to_string();
        ensure!(error.contains(cause), "{error}");
    }
    assert!(look_alike.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn credential_prints_the_token_with_its_expiry_or_nothing() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (token, file) = token_file(fleet, "printed").await?;
    let plugin = Tool::new(tools::spokegate()?).env("KUBECONFIG", fleet.file("unread", "[")?);
    let plugin = plugin.args(["credential", "--gateway", "https://gate.test", "--token-file"]);
    let printed: Value = serde_json::from_str(&plugin.run([file.to_string_lossy()]).await?)?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap())?)?;
    let expiry = k8s_openapi::jiff::Timestamp::from_second(claims["exp"].as_i64().context("no exp")?)?;
    let status = json!({"token": token, "expirationTimestamp": expiry.to_string()});
    assert_eq!(printed, json!({"apiVersion": V1, "kind": "ExecCredential", "status": status}));

    let other = json!({"apiVersion": V1, "spec": {"cluster": {"server": "https://other.test/cluster1"}}});
    for (info, file) in [(other.to_string(), file), (String::new(), fleet.path("no.token"))] {
        let output = plugin.clone().env("KUBERNETES_EXEC_INFO", info).output([file.to_string_lossy()]).await?;
        ensure!(output.code == 1 && output.stdout.is_empty() && !output.stderr.contains(&token), "{output:?}");
    }
    Ok(())
}

async fn argo_cd_secret(cli: Tool, args: &[&str]) -> Result<(Value, Value)> {
    let printed = cli.args(["kubeconfig", "--argocd", "-o", "json"]).run(args).await?;
    let secret = serde_json::from_str::<Value>(&printed)?["items"][0].take();
    Ok((serde_json::from_str(secret["stringData"]["config"].as_str().context("no config")?)?, secret))
}

#[tokio::test]
async fn an_argo_cd_secret_means_what_the_context_does_or_is_refused() -> Result<()> {
    let fleet = FLEET.get().await?;
    for field in [json!({"as": "bob"}), json!({"as": "bob", "as-groups": ["dev"]})] {
        let mut user = field;
        user["token"] = json!(fleet.hub_api.token("admin"));
        let output = cli_as(fleet, user)?.output(["kubeconfig", "cluster1", "--argocd"]).await?;
        ensure!(output.code == 1 && output.stdout.is_empty() && output.stderr.contains("`as`"), "{output:?}");
    }

    let (_, file) = token_file(fleet, "argocd").await?;
    let mut exec = json!({
        "apiVersion": V1, "command": tools::spokegate()?, "provideClusterInfo": true, "installHint": "mount it",
        "args": ["credential", "--token-file", file, "--gateway", fleet.url()],
    });
    let mut user = json!({"exec": exec});
    user["exec"]["interactiveMode"] = json!("Never");
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"tenant": "a"}});
    let cluster = json!({"server": format!("{}/cluster1", fleet.url()), "extensions": [extension]});
    let (config, _) = argo_cd_secret(cli_through_gateway(fleet, cluster.clone(), user.clone())?, &["cluster1"]).await?;
    (exec["config"], exec["env"]) = (json!({"tenant": "a"}), json!({}));
    assert_eq!(config["execProviderConfig"], exec);

    // kubectl prefers the token, and Argo CD the plugin.
    user["token"] = json!(fleet.alice());
    let (config, _) = argo_cd_secret(cli_through_gateway(fleet, cluster, user)?, &["cluster1"]).await?;
    assert!(config["bearerToken"] == fleet.alice() && config["execProviderConfig"].is_null(), "{config}");

    let proxy = ForwardProxy::start(fleet.users_address, Duration::ZERO)?;
    let cluster = json!({"server": format!("{}/cluster1", fleet.url()), "proxy-url": proxy.url()});
    let cli = cli_through_gateway(fleet, cluster, json!({"token": fleet.alice()}))?;
    assert_eq!(argo_cd_secret(cli.clone(), &["cluster1"]).await?.0["proxyUrl"], proxy.url());
    let output = cli.output(["kubeconfig", "cluster1", "--argocd", "--server", &fleet.url()]).await?;
    ensure!(!output.stdout.contains("proxyUrl") && output.stderr.contains("is not copied"), "{}", output.stderr);

    create_spoke(fleet, "labelled", json!({"env": "prod", "reported.spokegate.io/pci": "true"})).await?;
    let (_, secret) = argo_cd_secret(fleet.spokegate(), &["labelled"]).await?;
    assert_eq!(secret["metadata"]["labels"], json!({"env": "prod", "argocd.argoproj.io/secret-type": "cluster"}));
    Ok(())
}
