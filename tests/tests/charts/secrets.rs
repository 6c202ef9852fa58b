//! Passwords, tokens and keys stay out of what the role `view` can read: objects other than Secrets, and logs.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Chart, Fleet, Process, Release, tools};

use crate::{CHARTS, CLUSTER, of_kind, render};

const PASSWORD: &str = "hunter2";

fn proxy_url(password: &str) -> String {
    format!("http://agent:{password}@proxy.example:3128")
}

#[tokio::test]
async fn every_secret_value_goes_into_a_secret() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let _only_hub = cluster.hub.lock().await;
    let (url, overridden) = (proxy_url(PASSWORD), json!({"name": "HTTPS_PROXY", "value": PASSWORD}));
    for (chart, namespace, values) in [
        (Chart::Hub, "spokegate", json!({"extraEnv": [{"name": "HTTPS_PROXY", "value": url}]})),
        (
            Chart::Agent,
            "proxied",
            json!({"proxy": {"httpsProxy": url}, "extraEnv": [overridden], "joinBundle": PASSWORD}),
        ),
    ] {
        let notes = cluster.install(chart, namespace, values.clone()).await?;
        let kubectl = cluster.api.kubectl().args(["-n", namespace]);
        let readable = kubectl.run(["get", "configmaps,deployments,serviceaccounts,services", "-o", "json"]).await?;
        ensure!(readable.contains("secretKeyRef") && !(readable + &notes).contains(PASSWORD), "{values}");
        let manifests = render(chart, values).await?;
        let proxies = manifests.env().into_iter().filter(|(name, _)| *name == "HTTPS_PROXY");
        assert_eq!(proxies.map(|(_, value)| value).collect::<Vec<_>>(), [&*url]);
    }
    Ok(())
}

#[tokio::test]
async fn a_new_password_replaces_the_pods() -> Result<()> {
    let template = async |password| {
        let manifests = render(Chart::Agent, json!({"proxy": {"httpsProxy": proxy_url(password)}})).await?;
        anyhow::Ok(of_kind(&manifests, "Deployment")[0]["spec"]["template"].clone())
    };
    assert_ne!(template("old").await?, template("new").await?);
    Ok(())
}

#[tokio::test]
async fn a_secret_in_a_value_that_cannot_go_into_a_secret_is_refused() -> Result<()> {
    let key = rcgen::KeyPair::generate()?.serialize_pem();
    let issuer = json!({"url": "https://a.example", "discoveryURL": format!("https://me:{PASSWORD}@a.example"), "audiences": ["a"]});
    let jwt = json!([{"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": "a:"}}}]);
    let env = |value: &str| json!({"extraEnv": [{"name": "HTTPS_PROXY", "value": value}]});
    for (chart, values, cause) in [
        (Chart::Agent, json!({"proxy": {"ca": key}}), "private key"),
        (Chart::Agent, json!({"hub": {"ca": key}}), "private key"),
        (Chart::Hub, json!({"exposedServices": [{"namespace": "a", "service": "b", "ca": key}]}), "private key"),
        (Chart::Hub, json!({"authentication": {"jwt": jwt}}), "password"),
        (Chart::Hub, env(&format!("http://me:{PASSWORD}@$(NODE):3128")), "password"),
    ] {
        let refusal = render(chart, values).await.err().context("it was rendered")?.to_string();
        ensure!(refusal.contains(cause) && !refusal.contains(PASSWORD) && !refusal.contains("BEGIN"), "{refusal}");
    }

    // Neither holds a password: kubelet expands the first, and the second is how an API server names an OIDC user.
    let expanded = "http://$(USER):$(PASSWORD)@proxy.example";
    for chart in CHARTS {
        assert!(render(chart, env(expanded)).await?.env().contains(&("HTTPS_PROXY", expanded.into())));
    }
    render(Chart::Agent, json!({"identity": {"allowedUsers": ["https://login.example:8443#ann@example.com"]}})).await?;
    Ok(())
}

/// Replaces the Envoy of the release's pod by one with the chart's own command line.
fn run_envoy_of_chart(fleet: &Fleet, release: &Release) -> Result<Process> {
    let (pod, manifests) = (release.pod(0), release.manifests());
    let command = &of_kind(&manifests, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["command"];
    let args = command.as_array().context("no command")?[1..].iter().filter_map(Value::as_str);
    let args = args.map(|arg| arg.replace("/run/spokegate", &pod.state_dir.to_string_lossy()));
    pod.envoy.kill();
    fleet.spawn(&format!("{}-verbose-envoy", pod.name), &tools::envoy()?, args)
}

#[tokio::test]
async fn no_log_level_prints_a_token_or_a_key() -> Result<()> {
    let verbose = json!({"envoy": {"logLevel": "trace"}, "sidecar": {"logLevel": "trace"}});
    let fleet = Fleet::builder().clusters(0).hub_values(verbose.clone()).agent_values(verbose).start().await?;
    let agent = &fleet.add_cluster_on("cluster1", &fleet.hub_api).await?.agent;
    fleet.join("cluster1").await?;
    let envoys = [run_envoy_of_chart(&fleet, &fleet.hub)?, run_envoy_of_chart(&fleet, agent)?];
    fleet.wait_until_served("cluster1").await?;

    let account = fleet.hub_api.service_account_token("default", "ci", &[]).await?;
    let rejected = fleet.hub_api.service_account_token("default", "ci", &["another"]).await?;
    for (token, status) in [(fleet.alice(), 200), (&account, 200), (&rejected, 401)] {
        for client in [fleet.client(), fleet.client().http2()] {
            assert_eq!(client.token(token).get("/cluster1/version").send().await?.status, status);
        }
    }
    let pods = [fleet.hub.pod(0), agent.pod(0)];
    for process in envoys.iter().chain(pods.iter().map(|pod| &pod.sidecar)) {
        let log = process.log() + &process.stdout();
        ensure!(log.contains("[trace]") || log.contains("TRACE"), "{} is not verbose", process.name());
        // Every ServiceAccount token begins with the second, our own among them.
        for secret in [fleet.alice(), "eyJhbGci", "PRIVATE KEY"] {
            let line = log.lines().find(|line| line.contains(secret));
            ensure!(line.is_none(), "{} logs {:.200}", process.name(), line.unwrap_or_default());
        }
    }
    Ok(())
}
