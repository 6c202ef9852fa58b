//! Rule 2: which of a managed cluster's own tokens leave the hub.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::*;

async fn refusal(fixture: &Fixture, cluster: &str, token: &str) -> Result<String> {
    fixture.fleet.client().token(token).get(format!("/{cluster}/api")).send().await?.status_message(401)
}

#[tokio::test]
async fn rule_2_one_clusters_token_reaches_no_other_and_tells_nothing_of_which_exist() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let token = fixture.fleet.passing_token("cluster1", "default", "neighbour").await?;
    assert_eq!(refusal(fixture, "cluster2", &token).await?, refusal(fixture, "unknown", &token).await?);
    assert!(!fixture.recorder(1).saw(&token));

    let (signed, _) = token.rsplit_once('.').context("not a JWT")?;
    let forged = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode([1; 64]));
    for cluster in ["cluster1", "cluster2"] {
        assert_eq!(refusal(fixture, cluster, &forged).await?, refusal(fixture, "unknown", &forged).await?);
    }
    assert!(fixture.never_forwarded(&forged));
    Ok(())
}

#[tokio::test]
async fn rule_2_only_the_accounts_that_the_clusters_owner_lists_pass_and_by_default_none() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, api) = (&fixture.fleet, &fixture.clusters[0].api);
    let listed = fleet.passing_token("cluster1", "default", "listed").await?;
    let unlisted = api.service_account_token("kube-system", "unlisted", &[]).await?;
    assert_eq!(refusal(fixture, "cluster1", &unlisted).await?, refusal(fixture, "unknown", &unlisted).await?);
    assert!(fixture.never_forwarded(&unlisted));

    // The hub's `all` has no effect unless the agent allows it too.
    fleet.add_cluster_on("stock", api).await?;
    fleet.join("stock").await?;
    fleet.hub_api.patch(format!("{SPOKES}/stock"), json!({"spec": {"passThrough": "all"}})).await?;
    for token in [&listed, api.token("admin")] {
        assert_eq!(refusal(fixture, "stock", token).await?, refusal(fixture, "unknown", token).await?);
    }
    let (agent, as_hub) = fleet.agent_client("stock").await?;
    agent.certificate(&as_hub).token(&listed).get("/api").send().await?.status_message(401).map(drop)
}

#[tokio::test]
async fn rule_2_a_hub_that_manages_itself_passes_none_of_its_own_tokens() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, hub) = (&fixture.fleet, &fixture.fleet.hub_api);
    fleet.add_cluster_on("local", hub).await?.agent.configure(json!({"passThrough": {"all": true}})).await?;
    fleet.join("local").await?;
    fleet.hub_api.patch(format!("{SPOKES}/local"), json!({"spec": {"passThrough": "all"}})).await?;
    // The API server's own refusal shows that pass-through is enabled.
    eventually("a made-up token passes", || async {
        anyhow::ensure!(refusal(fixture, "local", "made-up").await? == "Unauthorized");
        Ok(())
    })
    .await?;

    let accepted = fleet.client().token(hub.service_account_token("default", "self", &[]).await?);
    let user = accepted.whoami("/local").send().await?.user()?;
    assert_eq!(user["username"], "cluster:hub:system:serviceaccount:default:self");
    let for_another = hub.service_account_token("default", "self", &["vault"]).await?;
    assert_eq!(refusal(fixture, "local", &for_another).await?, refusal(fixture, "unknown", &for_another).await?);
    Ok(())
}

#[tokio::test]
async fn rule_2_holds_on_a_hub_that_publishes_no_keys() -> Result<()> {
    let builder = Fleet::builder().record_api("cluster1").spoke_spec("cluster1", json!({"passThrough": "all"}));
    let fleet = builder.agent_values(json!({"passThrough": {"all": true}})).start_api_servers().await?;
    fleet.install_hub().await?;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:service-account-issuer-discovery";
    fleet.hub_api.delete(role).await?;
    let own_role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/spokegate-hub";
    let mut rules: Vec<serde_json::Value> = serde_json::from_value(fleet.hub_api.get(own_role).await?["rules"].take())?;
    rules.retain(|rule| rule["nonResourceURLs"].is_null());
    fleet.hub_api.patch(own_role, json!({"rules": rules})).await?;
    let as_hub = fleet.hub_api.client().token(std::fs::read_to_string(&fleet.hub.token_file)?);
    eventually("the keys are hidden", || async { as_hub.get("/openid/v1/jwks").send().await?.status_message(403) })
        .await?;
    fleet.join("cluster1").await?;
    fleet.passing_token("cluster1", "default", "own").await?;
    let of_hub = fleet.hub_api.service_account_token("default", "own", &["vault"]).await?;
    fleet.client().token(&of_hub).get("/cluster1/api").send().await?.status_message(401)?;
    assert!(!fleet.cluster("cluster1").recorder.as_ref().context("not recorded")?.saw(&of_hub));
    Ok(())
}
