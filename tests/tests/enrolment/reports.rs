//! Agent status reports, and how the hub uses them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET, call, enrolment, enrolment_path, new_cluster, wait_until_refused};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

async fn join_allowing_all_accounts(fleet: &Fleet, name: &str, api: &Arc<ApiServer>) -> Result<Arc<Cluster>> {
    let cluster = fleet.add_cluster_on(name, api).await?;
    cluster.agent.configure(json!({"passThrough": {"serviceAccounts": ["default/*"]}})).await?;
    fleet.join(name).await?;
    Ok(cluster)
}

async fn share_keys(fleet: &Fleet, name: &str, owners: &str) -> Result<()> {
    let change = json!({"metadata": {"annotations": {"spokegate.io/share-keys-with": owners}}});
    fleet.hub_api.patch(format!("{SPOKES}/{name}"), change).await.map(drop)
}

async fn wait_for_status(fleet: &Fleet, name: &str, token: &str, status: u16) -> Result<()> {
    eventually(&format!("{name} answers the token with {status}"), || async {
        let answer = fleet.client().token(token).get(format!("/{name}/version")).send().await?;
        ensure!(answer.status == status, "{answer:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_agent_reports_its_capabilities_and_keys_but_allows_no_token_by_default() -> Result<()> {
    let fleet = FLEET.get().await?;
    fleet.wait_for_reason("cluster1", "PassThroughAccepted", "Off").await?;
    assert_eq!(
        fleet.spoke("cluster1").await?["status"]["agentCapabilities"],
        json!(["accessGroups", "builtInNames", "compression"])
    );
    let uid = fleet.cluster("cluster1").api.get("/api/v1/namespaces/kube-system").await?["metadata"]["uid"].clone();
    let mut stored = enrolment(fleet, "cluster1").await?;
    let reported = stored["agent"].as_object_mut().and_then(|agent| agent.remove("passThrough")).unwrap_or_default();
    assert!(reported["keys"][0].is_object(), "{reported}");
    assert_eq!((&reported["serviceAccounts"], &reported["all"]), (&json!([]), &json!(false)));
    let version = fleet.cluster("cluster1").api.get("/version").await?["gitVersion"].clone();
    let expected = json!({"release": 2, "clusterUid": uid, "kubernetesVersion": version, "capabilities": ["accessGroups", "builtInNames", "compression"]});
    assert_eq!(stored["agent"], expected);
    assert_eq!(stored["clusterUid"], uid);
    Ok(())
}

#[tokio::test]
async fn an_agent_reports_token_scopes_where_the_authorizer_enforces_them() -> Result<()> {
    let fleet = FLEET.get().await?;
    // It runs after RBAC here, so it simulates the binding of `system:basic-user` as well as the scopes.
    let ca = Authority::new("authorizer")?;
    let authorizer = Recorder::https(&ca.server(&["127.0.0.1"])?)?;
    authorizer.respond("/", |request| async move {
        let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let mut review = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let is_scoped = review["spec"]["extra"]["scopes.authorization.openshift.io"].is_array();
        let is_basic = review["spec"]["resourceAttributes"]["resource"] == "selfsubjectaccessreviews";
        review["status"] = json!({"allowed": is_basic && !is_scoped, "denied": is_scoped});
        let head = Response::builder().header("content-type", "application/json");
        head.body(full(review.to_string())).expect("the head is valid")
    });
    let config = kubeconfig("authorizer", authorizer.address, &fleet.file("authorizer.crt", &ca.pem)?, json!({}));
    let flags = vec![
        "--authorization-mode=Webhook".into(),
        "--authorization-webhook-version=v1".into(),
        format!("--authorization-webhook-config-file={}", fleet.file("authorizer.yaml", config)?.display()),
    ];
    let api = ApiServer::launch(fleet, &fleet.etcd, "scoped", ApiOptions { flags, ..Default::default() }).await?;
    api.delete(format!("{RBAC}/clusterrolebindings/system:basic-user")).await?;
    fleet.add_cluster_on("scoped", &Arc::new(api)).await?;
    fleet.join("scoped").await?;
    fleet.wait_for_reason("scoped", "Ready", "Ready").await?;
    assert_eq!(
        fleet.spoke("scoped").await?["status"]["agentCapabilities"],
        json!(["accessGroups", "builtInNames", "compression", "tokenScopes"])
    );
    Ok(())
}

#[tokio::test]
async fn a_key_belongs_to_the_spoke_that_reported_it_first_unless_an_admin_shares_it() -> Result<()> {
    let fleet = FLEET.get().await?;
    let api = &fleet.cluster("cluster1").api;
    let flags = vec![format!("--service-account-key-file={}", fleet.path("cluster1/sa.pub").display())];
    let other = ApiServer::launch(fleet, &fleet.etcd, "copycat", ApiOptions { flags, ..Default::default() });
    let other = Arc::new(other.await?);
    let (_, copycat) = tokio::try_join!(
        join_allowing_all_accounts(fleet, "sibling", api),
        join_allowing_all_accounts(fleet, "copycat", &other)
    )?;
    // cluster1 allows no token, and sibling reports the same UID.
    for name in ["sibling", "copycat"] {
        let message = fleet.wait_for_reason(name, "PassThroughAccepted", "KeyConflict").await?;
        assert!(message.contains(&format!("annotate spoke {name} spokegate.io/share-keys-with=cluster1")), "{message}");
    }
    share_keys(fleet, "sibling", "cluster1").await?;
    fleet.wait_for_event("copycat", "KeyConflict").await?;

    let token = api.service_account_token("default", "deployer", &[]).await?;
    let its_own = other.service_account_token("default", "deployer", &[]).await?;
    for (name, token) in [("sibling", &token), ("copycat", &its_own)] {
        wait_for_status(fleet, name, token, 200).await?;
    }
    // The hub's own refusal, identical to that for any other cluster's token.
    let refusal =
        async |token: &str| fleet.client().token(token).get("/copycat/version").send().await?.status_message(401);
    assert_eq!(refusal(&token).await?, refusal("made-up").await?);

    // Keys that cannot be read stay in effect, and are reported as soon as they can be.
    share_keys(fleet, "copycat", "cluster1").await?;
    let role = format!("{RBAC}/clusterroles/spokegate-agent:{}", copycat.agent.namespace);
    let rules = other.get(&role).await?["rules"].clone();
    let narrowed: Vec<_> =
        rules.as_array().into_iter().flatten().filter(|it| it["nonResourceURLs"].is_null()).collect();
    other.delete(format!("{RBAC}/clusterrolebindings/system:service-account-issuer-discovery")).await?;
    other.patch(&role, json!({"rules": narrowed})).await?;
    copycat.agent.pod(0).restart().await?;
    assert!(fleet.wait_for_reason("copycat", "PassThroughAccepted", "Incomplete").await?.contains("/openid/v1/jwks"));
    wait_for_status(fleet, "copycat", &its_own, 200).await?;
    let handshakes =
        async || copycat.agent.pod(0).metric(r#"spokegate_tunnel_handshakes_total{outcome="admitted"}"#).await;
    let before = handshakes().await?;
    other.patch(&role, json!({"rules": rules})).await?;
    eventually("the agent dials again, so that the hub asks for a report", || async {
        ensure!(handshakes().await? > before);
        Ok(())
    })
    .await?;
    fleet.wait_for_reason("copycat", "PassThroughAccepted", "Accepted").await.map(drop)
}

#[tokio::test]
async fn a_hub_that_manages_itself_shares_its_keys_with_that_spoke() -> Result<()> {
    let fleet = FLEET.get().await?;
    join_allowing_all_accounts(fleet, "local", &fleet.hub_api).await?;
    // Other tests move these Spokes to the hub's API server.
    share_keys(fleet, "local", "twin,near").await?;
    fleet.wait_for_reason("local", "PassThroughAccepted", "Accepted").await?;
    wait_for_status(fleet, "local", &fleet.hub_api.service_account_token("default", "ci", &[]).await?, 200).await
}

#[tokio::test]
async fn an_agent_more_than_one_release_old_gets_no_traffic_until_it_is_upgraded() -> Result<()> {
    let fleet = FLEET.get().await?;
    let pod = {
        let cluster = new_cluster(fleet, "aged").await?;
        fleet.join("aged").await?;
        cluster.agent.pod(0)
    };
    pod.kill();
    fleet.wait_for_reason("aged", "Connected", "Offline").await?;
    // No release is that old yet, so the stored report is changed while the agent is offline.
    let mut stored = enrolment(fleet, "aged").await?;
    stored["agent"]["release"] = json!(0);
    let change = json!({"stringData": {"enrolment.json": stored.to_string()}});
    fleet.hub_api.patch(enrolment_path(fleet, "aged"), change).await?;
    assert!(fleet.wait_for_reason("aged", "Ready", "AgentTooOld").await?.contains("upgrade the agent"));
    wait_until_refused(fleet, "aged", "more than one before the hub's release").await?;

    pod.start().await?;
    fleet.wait_for_reason("aged", "Ready", "Ready").await?;
    fleet.wait_until_served("aged").await?;
    call(fleet, "aged").await?.ok().map(drop)
}
