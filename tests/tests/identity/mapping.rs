//! The managed cluster's own say in who arrives, and under which name. Each test adds an agent.

use super::*;

async fn join_with(name: &str, identity: Value) -> Result<&'static Scene> {
    let scene = SCENE.get().await?;
    let cluster = scene.fleet.add_cluster_on(name, &scene.fleet.cluster("cluster1").api).await?;
    cluster.agent.configure(json!({ "identity": identity })).await?;
    scene.fleet.join(name).await?;
    Ok(scene)
}

async fn arrive(scene: &Scene, cluster: &str, user: &str, groups: &[&str]) -> Result<Answer> {
    scene.client_of(&json!({"username": user, "groups": groups})).whoami(&format!("/{cluster}")).send().await
}

fn names(answer: Answer) -> Result<Value> {
    answer.user().map(|user| json!([user["username"], user["groups"]]))
}

#[tokio::test]
async fn by_default_no_hub_name_gains_built_in_rights_and_machines_are_refused() -> Result<()> {
    let scene = SCENE.get().await?;
    let root = scene.client_of(&json!({"username": "root", "groups": ["system:masters"]}));
    assert!(root.get("/cluster1/api/v1/secrets").send().await?.refusal(403)?.contains("User \"root\" cannot list"));
    for (user, group) in [
        ("cluster:hub:system:admin", "dev"),
        ("eve", "cluster:hub:system:masters"),
        ("node", "system:nodes"),
        ("klusterlet", "open-cluster-management:cluster2"),
        ("node", "system:bootstrappers:kubeadm"),
        ("klusterlet", "system:open-cluster-management:cluster2"),
    ] {
        arrive(scene, "cluster1", user, &[group]).await?.refusal(403).context(group)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_puts_its_prefix_on_hub_names_and_chooses_who_may_come() -> Result<()> {
    let identity = json!({
        "prefix": "hub:",
        "allowedUsers": ["ann", "system:serviceaccount:ci:*"],
        "allowedGroups": ["sre-*"],
        "deniedUsers": ["fired"],
        "deniedGroups": ["contractors"],
    });
    let scene = join_with("choosy", identity).await?;
    assert_eq!(
        names(arrive(scene, "choosy", "ann", &["dev", "system:masters"]).await?)?,
        json!(["hub:ann", ["hub:dev", "hub:cluster:hub:system:masters", "system:authenticated"]])
    );
    arrive(scene, "choosy", "bob", &["sre-eu"]).await?.user()?;
    arrive(scene, "choosy", "system:serviceaccount:ci:deployer", &[]).await?.user()?;
    for (user, group, value) in [
        ("bob", "dev", "identity.allowedUsers"),
        ("anne", "sre", "identity.allowedUsers"),
        ("fired", "sre-eu", "identity.deniedUsers"),
        ("ann", "contractors", "identity.deniedGroups"),
    ] {
        let message = arrive(scene, "choosy", user, &[group]).await?.refusal(403)?;
        assert!(message.contains(value), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn narrowing_limits_the_agents_own_right_to_impersonate() -> Result<()> {
    let scene = join_with("narrow", json!({"impersonateOnly": {"users": ["ann"], "groups": ["dev"]}})).await?;
    let ann = json!({"username": "ann", "uid": "u-1", "groups": ["dev", "ops"], "extra": {"scopes": ["all"]}});
    assert_eq!(
        names(scene.client_of(&ann).whoami("/narrow").send().await?)?,
        json!(["ann", ["dev", "system:authenticated"]])
    );
    assert!(arrive(scene, "narrow", "bob", &["dev"]).await?.refusal(403)?.contains("impersonateOnly.users"));

    let cluster = scene.fleet.cluster("narrow");
    let token = cluster.api.service_account_token(&cluster.agent.namespace, "spokegate-impersonator", &[]).await?;
    let as_user = |user: &str| cluster.api.client().token(&token).whoami("").header("impersonate-user", user);
    as_user("ann").send().await?.user()?;
    as_user("bob").send().await?.refusal(403)?;
    as_user("system:serviceaccount:kube-system:default").send().await?.refusal(403)?;
    as_user("ann").header("impersonate-group", "system:masters").send().await?.refusal(403).map(drop)
}
