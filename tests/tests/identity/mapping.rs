//! Identity mapping and restrictions that the managed cluster configures. Each test adds an agent.

use super::*;

async fn join_with(name: &str, identity: Value) -> Result<&'static Fixture> {
    let fixture = FIXTURE.get().await?;
    let cluster = fixture.fleet.add_cluster_on(name, &fixture.fleet.cluster("cluster1").api).await?;
    cluster.agent.configure(json!({ "identity": identity })).await?;
    fixture.fleet.join(name).await?;
    Ok(fixture)
}

async fn arrive(fixture: &Fixture, cluster: &str, user: &str, groups: &[&str]) -> Result<HttpResponse> {
    fixture.client_of(&json!({"username": user, "groups": groups})).whoami(&format!("/{cluster}")).send().await
}

fn names(answer: HttpResponse) -> Result<Value> {
    answer.user().map(|user| json!([user["username"], user["groups"]]))
}

#[tokio::test]
async fn by_default_no_hub_name_gains_built_in_permissions_and_machines_are_refused() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let root = fixture.client_of(&json!({"username": "root", "groups": ["system:masters"]}));
    assert!(
        root.get("/cluster1/api/v1/secrets").send().await?.status_message(403)?.contains("User \"root\" cannot list")
    );
    for (user, group) in [
        ("cluster:hub:system:admin", "dev"),
        ("eve", "cluster:hub:system:masters"),
        ("node", "system:nodes"),
        ("klusterlet", "open-cluster-management:cluster2"),
        ("node", "system:bootstrappers:kubeadm"),
        ("klusterlet", "system:open-cluster-management:cluster2"),
    ] {
        arrive(fixture, "cluster1", user, &[group]).await?.status_message(403).context(group)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_prefixes_hub_names_and_restricts_who_is_allowed() -> Result<()> {
    let identity = json!({
        "prefix": "hub:",
        "allowedUsers": ["ann", "system:serviceaccount:ci:*"],
        "allowedGroups": ["sre-*"],
        "deniedUsers": ["fired"],
        "deniedGroups": ["contractors"],
    });
    let fixture = join_with("choosy", identity).await?;
    assert_eq!(
        names(arrive(fixture, "choosy", "ann", &["dev", "system:masters"]).await?)?,
        json!(["hub:ann", ["hub:dev", "hub:cluster:hub:system:masters", "system:authenticated"]])
    );
    arrive(fixture, "choosy", "bob", &["sre-eu"]).await?.user()?;
    arrive(fixture, "choosy", "system:serviceaccount:ci:deployer", &[]).await?.user()?;
    for (user, group, value) in [
        ("bob", "dev", "identity.allowedUsers"),
        ("anne", "sre", "identity.allowedUsers"),
        ("fired", "sre-eu", "identity.deniedUsers"),
        ("ann", "contractors", "identity.deniedGroups"),
    ] {
        let message = arrive(fixture, "choosy", user, &[group]).await?.status_message(403)?;
        assert!(message.contains(value), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn restrictions_limit_the_agents_own_permission_to_impersonate() -> Result<()> {
    let fixture = join_with("narrow", json!({"impersonateOnly": {"users": ["ann"], "groups": ["dev"]}})).await?;
    let ann = json!({"username": "ann", "uid": "u-1", "groups": ["dev", "ops"], "extra": {"scopes": ["all"]}});
    assert_eq!(
        names(fixture.client_of(&ann).whoami("/narrow").send().await?)?,
        json!(["ann", ["dev", "system:authenticated"]])
    );
    assert!(arrive(fixture, "narrow", "bob", &["dev"]).await?.status_message(403)?.contains("impersonateOnly.users"));

    let cluster = fixture.fleet.cluster("narrow");
    let token = cluster.api.service_account_token(&cluster.agent.namespace, "spokegate-impersonator", &[]).await?;
    let as_user = |user: &str| cluster.api.client().token(&token).whoami("").header("impersonate-user", user);
    as_user("ann").send().await?.user()?;
    as_user("bob").send().await?.status_message(403)?;
    as_user("system:serviceaccount:kube-system:default").send().await?.status_message(403)?;
    as_user("ann").header("impersonate-group", "system:masters").send().await?.status_message(403).map(drop)
}
