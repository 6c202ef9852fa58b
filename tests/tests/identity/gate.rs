//! A stricter hub: it requires its own audience on tokens, and a permission on each Spoke.

use super::{
    open_streams::{Open, serve_streams},
    *,
};

static STRICT: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    let values = json!({"gate": {"enabled": true}, "authentication": {"tokenAudiences": ["gateway"]}});
    Box::pin(Fixture::start(Fleet::builder().record_api("cluster1").hub_values(values)))
});

#[tokio::test]
async fn the_gate_sends_nothing_for_a_caller_without_connect_on_that_spoke() -> Result<()> {
    let fixture = STRICT.get().await?;
    let (fleet, hub) = (&fixture.fleet, &fixture.fleet.hub_api);
    let connect = |name| json!([{"apiGroups": ["spokegate.io"], "resources": ["spokes"], "resourceNames": [name], "verbs": ["connect"]}]);
    let kim = fixture.client_of(&json!({"username": "kim"}));
    grant(hub, "kim", connect("cluster2")).await?;
    let message = kim.get("/cluster1/version?stopped").send().await?.status_message(403)?;
    assert!(message.contains("connect"), "{message}");
    kim.get("/unregistered/version").send().await?.status_message(403)?;
    let own_token = fleet.cluster("cluster1").api.service_account_token("demo", "own", &[]).await?;
    fleet.client().token(own_token).get("/cluster1/version?stopped").send().await?.status_message(401)?;
    assert!(!fixture.was_forwarded("stopped"));

    let binding = grant(hub, "kim", connect("cluster1")).await?;
    eventually("the right counts", || async { kim.get("/cluster1/version?passed").send().await?.ok() }).await?;
    assert!(fixture.was_forwarded("passed"));
    hub.delete(binding).await?;
    eventually("the right is gone", || async { kim.get("/cluster1/version").send().await?.status_message(403) })
        .await
        .map(drop)
}

#[tokio::test]
async fn streams_end_when_the_gate_no_longer_allows_their_caller() -> Result<()> {
    let fixture = STRICT.get().await?;
    let (fleet, _service) = (&fixture.fleet, serve_streams(&fixture.fleet).await?);
    let binding = fleet.hub_api.bind(None, "spokegate-connect", "User", "leaver").await?;
    fleet.hub_api.bind(None, "spokegate-connect", "User", "stayer").await?;
    let mut leaver = Open::of(&fixture.client_of(&json!({"username": "leaver"}))).await?;
    let mut stayer = Open::of(&fixture.client_of(&json!({"username": "stayer"}))).await?;
    fleet.hub_api.delete(binding).await?;
    leaver.all_end().await?;
    leaver.audited(fleet, 5, "the gate no longer allows").await?;
    stayer.all_live(fleet).await
}

#[tokio::test]
async fn with_token_audiences_only_a_token_for_the_gateway_is_accepted() -> Result<()> {
    let fixture = STRICT.get().await?;
    let (fleet, hub) = (&fixture.fleet, &fixture.fleet.hub_api);
    hub.bind(None, "spokegate-connect", "User", "system:serviceaccount:default:bot").await?;
    let for_gateway = fleet.client().token(hub.service_account_token("default", "bot", &["gateway"]).await?);
    let user =
        eventually("the right counts", || async { for_gateway.whoami("/cluster1").send().await?.user() }).await?;
    assert_eq!(user["username"], "cluster:hub:system:serviceaccount:default:bot");
    for token in [
        hub.service_account_token("default", "bot", &[]).await?,
        hub.service_account_token("default", "bot", &["vault"]).await?,
        hub.token("admin").into(),
    ] {
        fleet.client().token(&token).whoami("/cluster1").send().await?.status_message(401)?;
        assert!(!fixture.was_forwarded(&token));
    }
    Ok(())
}
