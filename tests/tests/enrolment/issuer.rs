//! Joining by the cluster's own identity, with `spec.agentIssuer`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET, agent_secret, by_key_values, call, enrolment, new_cluster, spoke};

const DISCOVERY: &str = "/.well-known/openid-configuration";

async fn jwks(api: &ApiServer) -> Result<String> {
    Ok(api.get("/openid/v1/jwks").await?.to_string())
}

async fn installed(fleet: &Fleet, name: &str) -> Result<Arc<Cluster>> {
    let cluster = new_cluster(fleet, name).await?;
    cluster.agent.install(by_key_values(fleet).await?).await?;
    Ok(cluster)
}

/// The `agentIssuer` that names the cluster's keys and its agent's account.
async fn own_issuer(cluster: &Cluster) -> Result<Value> {
    let account = format!("{}/spokegate-agent", cluster.agent.namespace);
    Ok(json!({"jwks": jwks(&cluster.api).await?, "serviceAccount": account}))
}

async fn declare(fleet: &Fleet, name: &str, issuer: &Value) -> Result<()> {
    fleet.hub_api.apply(spoke(name, json!({"agentIssuer": issuer}))).await.map(drop)
}

async fn serves(fleet: &Fleet, name: &str) -> Result<()> {
    fleet.wait_for_reason(name, "Ready", "Ready").await?;
    fleet.wait_until_served(name).await
}

/// Deletes the agent's key, as a new installation does, and waits until it serves with another.
async fn reinstall(fleet: &Fleet, cluster: &Cluster) -> Result<()> {
    let before = enrolment(fleet, &cluster.name).await?;
    cluster.agent.pod(0).kill();
    cluster.api.delete(agent_secret(cluster, "identity")).await?;
    cluster.agent.pod(0).start().await?;
    eventually("another key is enrolled", || async {
        let now = enrolment(fleet, &cluster.name).await?;
        ensure!(now["key"] != before["key"] && now["id"] != before["id"]);
        Ok(())
    })
    .await?;
    serves(fleet, &cluster.name).await
}

#[tokio::test]
async fn a_declared_cluster_joins_with_no_secret_and_returns_after_a_reinstall() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = installed(fleet, "declared").await?;
    declare(fleet, "declared", &own_issuer(&cluster).await?).await?;
    serves(fleet, "declared").await?;
    fleet.hub_api.admin().get(fleet.secret_path("declared-join")).send().await?.status_message(404)?;
    let refusal = fleet.spokegate().run(["join", "declared"]).await.err().context("it got a bundle")?;
    assert!(format!("{refusal:#}").contains("takes no join bundle"), "{refusal:#}");
    reinstall(fleet, &cluster).await?;
    let logs = [cluster.agent.pod(0).sidecar.log(), fleet.hub.pod(0).sidecar.log()];
    assert!(logs.iter().all(|log| !log.contains("eyJ")), "a token is in a log");
    Ok(())
}

#[tokio::test]
async fn a_cluster_joins_by_its_issuer_on_the_direct_transport() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "dialled").await?;
    cluster.agent.install(json!({"hub": {"ca": by_key_values(fleet).await?["hub"]["ca"]}})).await?;
    let direct = json!({"address": cluster.agent.pod(0).addresses.envoy});
    let mut spec = json!({"transport": "direct", "direct": direct, "agentIssuer": own_issuer(&cluster).await?});
    let right_keys = std::mem::replace(&mut spec["agentIssuer"]["jwks"], jwks(&fleet.hub_api).await?.into());
    fleet.hub_api.apply(spoke("dialled", spec.clone())).await?;
    eventually("the Spoke says why the join fails", || async {
        let message = fleet.wait_for_reason("dialled", "Joined", "AwaitingAgent").await?;
        ensure!(message.contains("a key that signed its token"), "{message}");
        Ok(())
    })
    .await?;
    spec["agentIssuer"]["jwks"] = right_keys;
    fleet.hub_api.apply(spoke("dialled", spec)).await?;
    serves(fleet, "dialled").await?;
    reinstall(fleet, &cluster).await
}

#[tokio::test]
async fn rule_7_a_token_of_another_cluster_account_or_issuer_is_refused_with_the_reason() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = installed(fleet, "mismatched").await?;
    let (pod, right) = (cluster.agent.pod(0), own_issuer(&cluster).await?);
    // The hub's API server has the same `iss`, as most clusters do.
    for (field, value, cause) in [
        ("serviceAccount", "default/other".to_owned(), "is not spec.agentIssuer.serviceAccount"),
        ("jwks", jwks(&fleet.hub_api).await?, "a key that signed its token"),
        ("url", "https://issuer.example".into(), "is not spec.agentIssuer.url"),
    ] {
        let mut issuer = right.clone();
        issuer[field] = value.into();
        declare(fleet, "mismatched", &issuer).await?;
        pod.wait_until_unready(cause).await?;
        call(fleet, "mismatched").await?.status_message(503)?;
    }
    let both = spoke("mismatched", json!({"agentIssuer": right, "agentPublicKey": "any"}));
    let refusal = fleet.hub_api.apply(both).await.err().context("both were accepted")?;
    assert!(format!("{refusal:#}").contains("exclude each other"), "{refusal:#}");
    declare(fleet, "mismatched", &right).await?;
    serves(fleet, "mismatched").await
}

#[tokio::test]
async fn keys_are_fetched_over_https_with_no_redirect_and_at_a_bounded_rate() -> Result<()> {
    let authority = Authority::new("issuer")?;
    let server = Recorder::https(&authority.server(&["127.0.0.1"])?)?;
    let url = format!("https://{}", server.address);
    // The agent's certificate expires while it is switched off, and its cluster's tokens may pass through.
    let fleet = Fleet::builder()
        .api_flags("cluster1", &["--service-account-issuer=".to_owned() + &url])
        .hub_values(json!({"certificates": {"agentLifetime": "10s"}}))
        .agent_values(json!({"passThrough": {"serviceAccounts": ["spokegate-agent/*"]}}));
    let fleet = fleet.start_api_servers().await?;
    fleet.install_hub().await?;
    let cluster = fleet.cluster("cluster1");
    let answer = |path: &str, status: u16, body: String| {
        server.respond(path, move |_| {
            let response = http::Response::builder().status(status).header("location", "/moved");
            std::future::ready(response.body(full(body.clone())).expect("the head is valid"))
        });
    };
    let keys = jwks(&cluster.api).await?;
    answer(DISCOVERY, 200, json!({"issuer": url, "jwks_uri": format!("{url}/keys")}).to_string());
    answer("/keys", 302, String::new());
    answer("/moved", 200, keys.clone());

    let issuer = json!({"url": url, "certificateAuthority": authority.pem});
    declare(&fleet, "cluster1", &issuer).await?;
    let start = std::time::Instant::now();
    eventually("the hub publishes its CA", || by_key_values(&fleet)).await?;
    cluster.agent.install(by_key_values(&fleet).await?).await?;
    assert!(fleet.wait_for_event("cluster1", "AgentIssuerUnavailable").await?.contains("302"));
    answer("/keys", 200, keys);
    serves(&fleet, "cluster1").await?;
    let fetches = server.requests().iter().filter(|request| request.target == DISCOVERY).count();
    assert!(!server.saw("/moved") && fetches as u64 <= 1 + start.elapsed().as_secs() / 10, "{fetches} fetches");

    let elsewhere = format!("{url}/elsewhere");
    let document = json!({"issuer": elsewhere, "jwks_uri": format!("https://localhost:{}/keys", server.port())});
    answer("/elsewhere", 200, document.to_string());
    declare(&fleet, "elsewhere", &json!({"url": elsewhere, "certificateAuthority": authority.pem})).await?;
    let other = installed(&fleet, "elsewhere").await?;
    assert!(fleet.wait_for_event("elsewhere", "AgentIssuerUnavailable").await?.contains("another host"));
    other.agent.pod(0).kill();

    // Such a token signs in no caller, even where its account's own tokens pass through.
    let mint =
        async |audiences| cluster.api.service_account_token("spokegate-agent", "spokegate-agent", audiences).await;
    let get = async |token: &str| fleet.client().token(token).get("/cluster1/version").send().await;
    let (own, for_joining) = (mint(&[]).await?, mint(&["spokegate:join:hub:cluster1:key"]).await?);
    eventually("its own token passes", || async { get(&own).await?.ok() }).await?;
    assert_eq!(get(&for_joining).await?.status, 401);

    cluster.agent.pod(0).kill();
    fleet.wait_for_reason("cluster1", "Joined", "CertificateExpired").await?;
    cluster.agent.pod(0).start().await?;
    serves(&fleet, "cluster1").await?;

    // The deletion policy lets it go, since it returns by itself.
    fleet.hub_api.delete(format!("{SPOKES}/cluster1")).await?;
    declare(&fleet, "cluster1", &issuer).await?;
    serves(&fleet, "cluster1").await
}
