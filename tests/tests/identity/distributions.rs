//! Identities that mean something special on OpenShift, AKS or GKE.

use super::*;

#[tokio::test]
async fn a_scoped_openshift_token_is_refused_by_a_cluster_that_ignores_scopes() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let with = |scopes: Value| {
        fixture.client_of(&json!({"username": "sam", "extra": {"scopes.authorization.openshift.io": scopes}}))
    };
    let message = with(json!(["user:info"])).get("/cluster1/version?scoped").send().await?.status_message(403)?;
    assert!(message.contains("user:full") && !fixture.was_forwarded("?scoped"), "{message}");
    with(json!(["user:info", "user:full"])).whoami("/cluster1").send().await?.user().map(drop)
}

#[tokio::test]
async fn a_hub_user_named_like_the_admin_of_aks_is_no_admin() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    fixture.fleet.cluster("cluster1").api.bind(None, "cluster-admin", "User", "clusterAdmin").await?;
    let namesake = fixture.client_of(&json!({"username": "clusterAdmin", "groups": ["clusterUser", "clusterUsers"]}));
    let user = namesake.whoami("/cluster1").send().await?.user()?;
    assert_eq!(user["username"], "cluster:hub:clusterAdmin");
    assert_eq!(user["groups"], json!(["cluster:hub:clusterUser", "clusterUsers", "system:authenticated"]));
    namesake.get("/cluster1/api/v1/secrets").send().await?.status_message(403).map(drop)
}

#[tokio::test]
async fn a_google_account_needs_connect_on_the_spoke_although_the_gate_is_off() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let anyone =
        fixture.client_of(&json!({"username": "anyone@gmail.test", "extra": {"iam.gke.io/user-assertion": ["x"]}}));
    let message = anyone.get("/cluster1/version?google").send().await?.status_message(403)?;
    assert!(message.contains("connect") && !fixture.was_forwarded("?google"), "{message}");
    fixture.fleet.hub_api.bind(None, "spokegate-connect", "User", "anyone@gmail.test").await?;
    eventually("the right counts", || async { anyone.whoami("/cluster1").send().await?.user() }).await.map(drop)
}
