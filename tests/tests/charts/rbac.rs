//! What each ServiceAccount may do under each toggle, as a real API server's RBAC decides.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Chart, eventually};

use crate::{CLUSTER, Cluster, all_values};

/// Each line of `table` is `yes|no <verb> <resource>[.<group>][/<subresource>] [<namespace>|-] [<name>]`.
async fn expect(cluster: &Cluster, user: &str, table: &str) -> Result<()> {
    let check = || async {
        for line in table.lines() {
            let mut words = line.split_whitespace();
            let mut next = || words.next().filter(|word| *word != "-").unwrap_or_default();
            let (wanted, verb, resource, namespace, name) = (next() == "yes", next(), next(), next(), next());
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            let attributes = json!({
                "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                "namespace": namespace, "name": name,
            });
            let review =
                json!({"spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": attributes}});
            let answer = cluster.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await?;
            ensure!(answer["status"]["allowed"] == wanted, "not so: {}", line.trim());
        }
        Ok(())
    };
    eventually(&format!("{user} has its rights"), check).await
}

/// Installs the agent, and returns the user names of the pod and of the impersonator.
async fn agent(cluster: &Cluster, namespace: &str, values: Value) -> Result<[String; 2]> {
    cluster.install(Chart::Agent, namespace, values).await?;
    Ok(["agent", "impersonator"].map(|account| format!("system:serviceaccount:{namespace}:spokegate-{account}")))
}

#[tokio::test]
async fn only_the_impersonator_impersonates_and_only_while_that_is_on() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let [pod, impersonator] = agent(cluster, "a", json!({})).await?;
    let rights = "yes impersonate users - alice
        yes impersonate groups - dev
        yes impersonate serviceaccounts default deployer
        yes impersonate uids.authentication.k8s.io - 1
        yes impersonate userextras.authentication.k8s.io/example.com/scopes - read";
    expect(cluster, &impersonator, rights).await?;
    expect(cluster, &impersonator, "no get secrets a spokegate-agent-identity\nno list services").await?;
    expect(cluster, &pod, &rights.replace("yes", "no")).await?;
    let own = "yes create serviceaccounts/token a spokegate-impersonator
        no create serviceaccounts/token a default
        yes watch serviceaccounts a spokegate-impersonator
        no list serviceaccounts a
        yes watch secrets a spokegate-agent-join
        no update secrets a spokegate-agent-join
        yes update secrets a spokegate-agent-identity
        no get secrets a another
        no list secrets a
        no create secrets default";
    expect(cluster, &pod, own).await?;

    agent(cluster, "a", json!({"enableImpersonation": false})).await?;
    expect(cluster, &impersonator, &rights.replace("yes", "no")).await?;
    expect(cluster, &pod, "no create serviceaccounts/token a spokegate-impersonator").await
}

#[tokio::test]
async fn an_agent_without_the_service_proxy_sees_no_service() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let rights = "yes watch services
        yes watch endpointslices.discovery.k8s.io
        yes create tokenreviews.authentication.k8s.io
        yes watch configmaps b";
    let [pod, _] = agent(cluster, "b", json!({})).await?;
    expect(cluster, &pod, rights).await?;
    agent(cluster, "b", json!({"enableServiceProxy": false})).await?;
    expect(cluster, &pod, &rights.replace("yes", "no")).await?;
    expect(cluster, &pod, "yes create subjectaccessreviews.authorization.k8s.io").await?;

    agent(cluster, "b", json!({"enableServiceProxy": false, "enableImpersonation": false, "existingSecret": "mine"}))
        .await?;
    let left = "no create tokenreviews.authentication.k8s.io
        yes get namespaces - kube-system
        no get namespaces - default
        yes watch secrets b mine
        no watch secrets b spokegate-agent-join";
    expect(cluster, &pod, left).await
}

#[tokio::test]
async fn an_agent_can_bind_only_the_roles_in_its_values_and_none_by_default() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let namespaced = "yes create rolebindings.rbac.authorization.k8s.io shop
        yes bind clusterroles.rbac.authorization.k8s.io shop edit
        yes watch namespaces";
    let wide = "yes create clusterrolebindings.rbac.authorization.k8s.io
        yes bind clusterroles.rbac.authorization.k8s.io - view";
    let never = "no bind clusterroles.rbac.authorization.k8s.io shop admin
        no escalate clusterroles.rbac.authorization.k8s.io
        no update rolebindings.rbac.authorization.k8s.io shop
        no patch clusterrolebindings.rbac.authorization.k8s.io";
    for (namespaces, wide_roles) in [(&[][..], &[][..]), (&["shop"][..], &[][..]), (&[][..], &["view"][..])] {
        let access = json!({"clusterRoles": ["edit"], "namespaces": namespaces, "clusterWideRoles": wide_roles});
        let [pod, _] = agent(cluster, "binder", json!({"access": access})).await?;
        for (table, values) in [(namespaced, namespaces), (wide, wide_roles), (never, &[][..])] {
            expect(cluster, &pod, &table.replace("yes", if values.is_empty() { "no" } else { "yes" })).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn rbac_for_names_in_the_agents_values_uses_resource_names() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let mut values = all_values(Chart::Agent)?;
    values["podMonitor"]["enabled"] = json!(false);
    let [pod, impersonator] = agent(cluster, "c", values).await?;
    let narrowed = "yes impersonate users - alice
        yes impersonate users - spokegate:probe
        no impersonate users - bob
        yes impersonate groups - dev
        yes impersonate groups - system:authenticated
        no impersonate groups - system:masters
        yes impersonate serviceaccounts default deployer
        no impersonate serviceaccounts kube-system deployer
        no impersonate serviceaccounts default default";
    expect(cluster, &impersonator, narrowed).await?;
    let named = "yes create serviceaccounts/token c metrics-reader
        yes watch secrets default roots
        no get configmaps default roots
        no list secrets default";
    expect(cluster, &pod, named).await?;
    cluster.api.get("/api/v1/namespaces/c/serviceaccounts/metrics-reader").await?;
    for user in ["alice", "Zoë, {{ .Chart.Name }}"] {
        expect(cluster, user, "yes list pods default\nno list pods kube-system").await?;
    }

    // An empty list of names would mean every user.
    let only = json!({"users": ["system:serviceaccount:default:deployer"], "groups": ["system:authenticated"]});
    agent(cluster, "c", json!({"identity": {"impersonateOnly": only}})).await?;
    expect(cluster, &impersonator, "no impersonate users - alice\nyes impersonate serviceaccounts default deployer")
        .await
}

#[tokio::test]
async fn the_hub_has_permissions_only_for_enabled_features() -> Result<()> {
    const HUB: &str = "system:serviceaccount:spokegate:spokegate-hub";
    let cluster = CLUSTER.get().await?;
    let _only_hub = cluster.hub.lock().await;
    let on_by_default = "yes create tokenreviews.authentication.k8s.io
        yes create subjectaccessreviews.authorization.k8s.io
        yes watch managedproxyserviceresolvers.proxy.open-cluster-management.io";
    let off_by_default = "no watch secrets default callers";
    let always = "yes update secrets spokegate
        yes patch spokes.spokegate.io/status
        no delete spokes.spokegate.io
        yes watch locks.spokegate.io
        no delete locks.spokegate.io
        yes patch accesspolicies.spokegate.io/status
        no patch accesspolicies.spokegate.io
        no create accesspolicies.spokegate.io
        yes create accessrequests.spokegate.io
        no list secrets default
        no get secrets default another
        no impersonate users";

    cluster.install(Chart::Hub, "spokegate", json!({})).await?;
    expect(cluster, HUB, &[on_by_default, off_by_default, always].join("\n")).await?;
    let anyone = "yes get configmaps spokegate spokegate-ca
        no get configmaps spokegate spokegate-hub
        no get secrets spokegate spokegate-ca
        no connect spokes.spokegate.io - cluster1";
    expect(cluster, "anyone", anyone).await?;

    let source = json!({"kind": "Secret", "namespace": "default", "name": "callers"});
    cluster
        .install(Chart::Hub, "spokegate", json!({"gate": {"enabled": true}, "clientCA": {"sources": [source]}}))
        .await?;
    expect(cluster, HUB, &[&off_by_default.replace("no ", "yes "), always].join("\n")).await?;
    cluster.api.bind(None, "spokegate-connect", "User", "let-in").await?;
    expect(cluster, "let-in", "yes connect spokes.spokegate.io - cluster1").await?;

    cluster
        .install(Chart::Hub, "spokegate", json!({"userServer": {"enabled": false}, "enableServiceProxy": false}))
        .await?;
    expect(cluster, HUB, &[&on_by_default.replace("yes", "no"), off_by_default, always].join("\n")).await
}

#[tokio::test]
async fn the_hub_binds_only_the_groups_that_its_values_name() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let _only_hub = cluster.hub.lock().await;
    for groups in [&["dev", "ops"][..], &[]] {
        cluster.install(Chart::Hub, "spokegate", json!({"caReaderGroups": groups})).await?;
        expect(cluster, "anyone", "no get configmaps spokegate spokegate-ca").await?;
        let manifests = cluster.helm("spokegate")?.run(["get", "manifest", "spokegate"]).await?;
        ensure!(!manifests.contains("system:authenticated"), "{manifests}");

        let as_member = cluster.api.kubectl().args(["--as=anyone", "--as-group=ops", "-n", "spokegate"]);
        let answer = as_member.output(["auth", "can-i", "get", "configmap/spokegate-ca"]).await?;
        assert_eq!(answer.stdout, if groups.is_empty() { "no\n" } else { "yes\n" });
    }
    cluster.api.get("/apis/rbac.authorization.k8s.io/v1/namespaces/spokegate/roles/spokegate-ca-reader").await.map(drop)
}
