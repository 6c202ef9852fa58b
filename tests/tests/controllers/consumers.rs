//! Each consumer's way from its object to a request, as in its source. Each returns the user that the cluster sees.
//!
//! Argo CD and the Cluster Inventory API hand a `rest.Config` to client-go, for which kubectl stands in.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Client, Fleet, Markdown, Tool, tools};

use crate::cluster_profiles;

/// The first block of `language` under a heading of the manual.
pub fn from_manual(heading: &str, language: &str) -> Result<String> {
    let page = fs::read_to_string(tools::root().join("docs/guides/argocd-flux.md"))?;
    let block = Markdown(&page).section(heading)?.blocks().find(|(each, _)| *each == language);
    Ok(block.with_context(|| format!("{heading} has no {language} block"))?.1.into())
}

pub fn token_file(fleet: &Fleet) -> PathBuf {
    fleet.path("projected.token")
}

async fn client_go(fleet: &Fleet, cluster: Value, mut exec: Value) -> Result<String> {
    exec["interactiveMode"] = json!("Never");
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"exec": exec}}],
    });
    let file = fleet.file(&format!("{}.kubeconfig", rand::random::<u64>()), config.to_string())?;
    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", file);
    kubectl.run(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().filter_map(|key| Some((*key, object.get(key)?.clone()))).collect()
}

/// `SecretToCluster` and `Cluster.RawRestConfig`.
pub async fn argocd(fleet: &Fleet) -> Result<String> {
    let path = "/api/v1/namespaces/argocd/secrets?labelSelector=argocd.argoproj.io/secret-type%3Dcluster";
    let data = fleet.hub_api.get(path).await?["items"][0]["data"].take();
    let text = |key: &str| {
        anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(data[key].as_str().context("no such Secret or key")?)?)?)
    };
    ensure!(text("name")? == "cluster1");
    let config: Value = serde_json::from_str(&text("config")?)?;
    let cluster = json!({
        "server": text("server")?.trim_end_matches('/'),
        "certificate-authority-data": config["tlsClientConfig"]["caData"],
    });
    let exec = pick(&config["execProviderConfig"], &["apiVersion", "command", "args", "provideClusterInfo"]);
    client_go(fleet, cluster, exec).await
}

/// `Config.BuildConfigFromCP`, with the manual's provider file. multicluster-runtime first waits for health.
pub async fn cluster_profile(fleet: &Fleet) -> Result<String> {
    let file = from_manual("ClusterProfiles", "json")?
        .replace("/spokegate/spokegate", &tools::spokegate()?.to_string_lossy())
        .replace("/var/run/secrets/spokegate/token", &token_file(fleet).to_string_lossy())
        .replace("https://spokegate.spokegate.svc:9092", &fleet.url());
    let provider = serde_json::from_str::<Value>(&file)?["providers"][0].take();
    let status = fleet.hub_api.get(cluster_profiles::path("spokegate", "cluster1")).await?["status"].take();
    let find = |list: &str, key: &str, wanted: &Value| {
        let found = status[list].as_array().and_then(|list| list.iter().find(|it| it[key] == *wanted));
        found.with_context(|| format!("{list} lacks {wanted}"))
    };
    ensure!(find("conditions", "type", &json!("ControlPlaneHealthy"))?["status"] == "True", "{status}");
    let cluster = &find("accessProviders", "name", &provider["name"])?["cluster"];
    let cluster = pick(cluster, &["server", "certificate-authority-data", "proxy-url", "extensions"]);
    client_go(fleet, cluster, provider["execConfig"].clone()).await
}

/// `GetRESTConfig` with the provider `generic`, which asks for a token of the controller's own account.
pub async fn flux(fleet: &Fleet) -> Result<String> {
    let api = &fleet.hub_api;
    let data = api.get("/api/v1/namespaces/flux-system/configmaps/cluster1").await?["data"].take();
    let text = |key: &str| data[key].as_str().with_context(|| format!("no {key}"));
    ensure!(text("provider")? == "generic");
    let address = reqwest::Url::parse(text("address")?)?;
    let host = address.host_str().context("no host")?;
    let audiences: Vec<&str> = text("audiences")?.lines().map(str::trim).collect();
    let token = api.service_account_token("flux-system", "kustomize-controller", &audiences).await?;

    // What cluster DNS and kube-proxy would follow.
    let service = async |host: &str| {
        let name = host.strip_suffix(".svc.cluster.local").and_then(|name| name.split_once('.'));
        let (name, namespace) = name.with_context(|| format!("{host} is no Service"))?;
        anyhow::Ok(api.get(format!("/api/v1/namespaces/{namespace}/services/{name}")).await?["spec"].take())
    };
    let gateway = service(service(host).await?["externalName"].as_str().context("no ExternalName")?).await?;
    ensure!(gateway["ports"][0]["port"] == json!(address.port()), "{gateway}");

    let client = Client::tls(fleet.users_address, text("ca.crt")?).server_name(host).token(token);
    Ok(client.whoami("").send().await?.user()?["username"].as_str().unwrap_or_default().into())
}
