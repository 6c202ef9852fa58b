//! Which tokens leave the hub.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::*;

#[tokio::test]
async fn rule_1_a_hub_token_reaches_the_managed_side_in_no_header() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let account = fixture.fleet.hub_api.service_account_token("default", "rule-1", &[]).await?;
    for token in [fixture.fleet.alice(), &account] {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(token);
        let offered = format!("base64url.bearer.authorization.k8s.io.{encoded}, v5.channel.k8s.io");
        let (anonymous, signed) = (fixture.fleet.client(), fixture.fleet.client().token(token));
        for client in [signed.clone(), signed.http2()] {
            let call = client.get(echo("rule-1")).header("proxy-authorization", format!("Bearer {token}"));
            call.header("sec-websocket-protocol", &offered).send().await?.ok()?;
        }
        for client in [anonymous, signed] {
            client.get(echo("rule-1")).header("sec-websocket-protocol", &offered).upgrade("websocket").await?;
            assert_eq!(fixture.seen("rule-1")?.all("sec-websocket-protocol"), ["v5.channel.k8s.io"]);
        }
        assert!(fixture.never_forwarded(token) && fixture.never_forwarded(&encoded));
        for pod in [fixture.fleet.hub.pod(0), fixture.clusters[0].agent.pod(0)] {
            let logs = [pod.envoy.log(), pod.envoy.stdout(), pod.sidecar.log()].concat();
            assert!(!logs.contains(token) && !logs.contains(&encoded), "{} logged the token", pod.name);
        }
    }
    Ok(())
}

#[tokio::test]
async fn rule_2_a_hub_token_that_the_hub_rejects_is_never_passed_through() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let hub = &fixture.fleet.hub_api;
    let for_another = hub.service_account_token("default", "rule-2", &["vault"]).await?;
    let of_deleted = hub.service_account_token("default", "rule-2-gone", &[]).await?;
    hub.delete("/api/v1/namespaces/default/serviceaccounts/rule-2-gone").await?;
    for token in [for_another, of_deleted] {
        for cluster in ["cluster1", "cluster2"] {
            let client = fixture.fleet.client().token(&token);
            eventually("the token is refused", || async {
                client.get(format!("/{cluster}/api")).send().await?.status_message(401)
            })
            .await?;
        }
        assert!(fixture.never_forwarded(&token));
    }
    Ok(())
}

#[tokio::test]
async fn rule_2_other_tokens_pass_only_where_the_spoke_opts_in() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let token = fixture.clusters[1].api.token("local");
    let client = fixture.fleet.client().token(token);
    client.get("/cluster1/api").send().await?.status_message(401)?;
    assert!(!fixture.recorder(0).saw(token));
    assert_eq!(client.whoami("/cluster2").send().await?.user()?["username"], "local");

    fixture.fleet.hub_api.patch(format!("{SPOKES}/cluster2"), json!({"spec": {"passThrough": "none"}})).await?;
    eventually("no token passes", || async { client.get("/cluster2/api").send().await?.status_message(401) }).await?;
    fixture.fleet.hub_api.patch(format!("{SPOKES}/cluster2"), json!({"spec": {"passThrough": "all"}})).await.map(drop)
}

#[tokio::test]
async fn rule_2_a_clusters_own_token_gets_no_identity_and_no_credential_of_ours() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let token = fixture.clusters[0].api.service_account_token("default", "own", &[]).await?;
    fixture.fleet.client().token(&token).http2().get(echo("own-token")).send().await?.ok()?;
    let seen = fixture.seen("own-token")?;
    assert_eq!(seen.all("authorization"), [format!("Bearer {token}")]);
    assert!(!seen.contains("impersonate-") && !seen.contains("x-spokegate"), "{seen:?}");
    Ok(())
}
