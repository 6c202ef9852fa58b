//! Which tokens leave the hub.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::*;

#[tokio::test]
async fn rule_1_a_hub_token_reaches_the_managed_side_in_no_header() -> Result<()> {
    let scene = SCENE.get().await?;
    let account = scene.fleet.hub_api.service_account_token("default", "rule-1", &[]).await?;
    for token in [scene.fleet.alice(), &account] {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(token);
        let offered = format!("base64url.bearer.authorization.k8s.io.{encoded}, v5.channel.k8s.io");
        let (anonymous, signed) = (scene.fleet.client(), scene.fleet.client().token(token));
        for client in [signed.clone(), signed.http2()] {
            let call = client.get(echo("rule-1")).header("proxy-authorization", format!("Bearer {token}"));
            call.header("sec-websocket-protocol", &offered).send().await?.ok()?;
        }
        for client in [anonymous, signed] {
            client.get(echo("rule-1")).header("sec-websocket-protocol", &offered).upgrade("websocket").await?;
            assert_eq!(scene.seen("rule-1")?.all("sec-websocket-protocol"), ["v5.channel.k8s.io"]);
        }
        assert!(scene.nobody_saw(token) && scene.nobody_saw(&encoded));
        for pod in [scene.fleet.hub.pod(0), scene.clusters[0].agent.pod(0)] {
            let logs = [pod.envoy.log(), pod.envoy.stdout(), pod.sidecar.log()].concat();
            assert!(!logs.contains(token) && !logs.contains(&encoded), "{} logged the token", pod.name);
        }
    }
    Ok(())
}

#[tokio::test]
async fn rule_2_a_hub_token_that_the_hub_rejects_passes_nowhere() -> Result<()> {
    let scene = SCENE.get().await?;
    let hub = &scene.fleet.hub_api;
    let for_another = hub.service_account_token("default", "rule-2", &["vault"]).await?;
    let of_deleted = hub.service_account_token("default", "rule-2-gone", &[]).await?;
    hub.delete("/api/v1/namespaces/default/serviceaccounts/rule-2-gone").await?;
    for token in [for_another, of_deleted] {
        for cluster in ["cluster1", "cluster2"] {
            let client = scene.fleet.client().token(&token);
            eventually("the token is refused", || async {
                client.get(format!("/{cluster}/api")).send().await?.refusal(401)
            })
            .await?;
        }
        assert!(scene.nobody_saw(&token));
    }
    Ok(())
}

#[tokio::test]
async fn rule_2_other_tokens_pass_only_where_the_spoke_opts_in() -> Result<()> {
    let scene = SCENE.get().await?;
    let token = scene.clusters[1].api.token("local");
    let client = scene.fleet.client().token(token);
    client.get("/cluster1/api").send().await?.refusal(401)?;
    assert!(!scene.recorder(0).saw(token));
    assert_eq!(client.whoami("/cluster2").send().await?.user()?["username"], "local");

    scene.fleet.hub_api.patch(format!("{SPOKES}/cluster2"), json!({"spec": {"passThrough": "none"}})).await?;
    eventually("no token passes", || async { client.get("/cluster2/api").send().await?.refusal(401) }).await?;
    scene.fleet.hub_api.patch(format!("{SPOKES}/cluster2"), json!({"spec": {"passThrough": "all"}})).await.map(drop)
}

#[tokio::test]
async fn rule_2_a_clusters_own_token_gets_no_identity_and_no_credential_of_ours() -> Result<()> {
    let scene = SCENE.get().await?;
    let token = scene.clusters[0].api.service_account_token("default", "own", &[]).await?;
    scene.fleet.client().token(&token).http2().get(echo("own-token")).send().await?.ok()?;
    let seen = scene.seen("own-token")?;
    assert_eq!(seen.all("authorization"), [format!("Bearer {token}")]);
    assert!(!seen.contains("impersonate-") && !seen.contains("x-spokegate"), "{seen:?}");
    Ok(())
}
