//! The cluster's owner says which roles, and where.

use anyhow::Result;
use serde_json::json;

use super::fixture::*;

#[tokio::test]
async fn rule_14_an_agent_binds_only_what_its_values_allow_and_nothing_by_default() -> Result<()> {
    let case = Case::joined("owner", json!({})).await?;
    case.apply(in_namespaces("edit", &["default"])).await?;
    let status = case.status("NotAllowed", "access.clusterRoles lacks edit").await?;
    assert_eq!(
        json!([status["selected"], status["inForce"], status["notInForce"][0]["clusters"]]),
        json!([1, 0, ["owner"]])
    );
    case.wait_for_bindings(&[]).await?;

    let own = case.cluster.agent.namespace.as_str();
    let access =
        json!({"clusterRoles": ["edit"], "namespaces": ["*", own, "kube-public"], "clusterWideRoles": ["view"]});
    case.cluster.agent.upgrade(json!({"access": access})).await?;
    case.status("InForce", "1 of 1").await?;
    for (role, cause) in [
        (in_namespaces("edit", &[own]), "own namespace"),
        (in_namespaces("edit", &["kube-system"]), "access.namespaces lacks kube-system"),
        (in_namespaces("admin", &["default"]), "access.clusterRoles lacks admin"),
        (cluster_wide("edit"), "access.clusterWideRoles lacks edit"),
    ] {
        case.apply(role).await?;
        case.status("NotAllowed", cause).await?;
        assert_eq!(case.bindings().await?, [""; 0], "{cause}");
    }

    case.apply(in_namespaces("edit", &["default", "kube-public", "kube-system"])).await?;
    case.status("PartlyBound", "2 of 3 namespaces").await?;
    case.wait_for_code("/api/v1/namespaces/kube-public/secrets", 200).await?;
    case.wait_for_code("/api/v1/namespaces/kube-system/secrets", 403).await?;
    case.cluster.agent.upgrade(json!({"access": {"namespaces": ["default"]}})).await?;
    case.status("PartlyBound", "1 of 3 namespaces").await?;
    case.wait_for_bindings(&["default edit spokegate:access:owner"]).await?;

    // No garbage collector runs here. It would delete the binding with its owner, which the chart removes.
    let owner = case.cluster.api.get(case.binding_path("default")).await?["metadata"]["ownerReferences"][0].take();
    let owner_path = format!("{RBAC}/clusterroles/{}", owner["name"].as_str().unwrap_or_default());
    assert_eq!(case.cluster.api.get(&owner_path).await?["metadata"]["uid"], owner["uid"]);
    case.wait_for_code("/api/v1/namespaces/default/secrets", 200).await?;
    case.cluster.agent.upgrade(json!({"access": {"clusterRoles": []}})).await?;
    case.cluster.api.admin().get(&owner_path).send().await?.status_message(404)?;
    case.wait_for_code("/api/v1/namespaces/default/secrets", 403).await
}

#[tokio::test]
async fn rule_14_an_agent_never_adopts_or_changes_a_binding_that_it_did_not_make() -> Result<()> {
    let case =
        Case::joined("foreign", json!({"access": {"clusterRoles": ["edit"], "namespaces": ["default"]}})).await?;
    let (api, path) = (&case.cluster.api, case.binding_path("default"));
    let theirs = json!({
        "metadata": {"name": case.binding_name()},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "Group", "name": "spokegate:access:foreign"}],
    });
    let theirs = api.create(format!("{RBAC}/namespaces/default/rolebindings"), theirs).await?;
    case.apply(in_namespaces("edit", &["default"])).await?;
    case.status("Conflict", "is not the agent's").await?;
    case.wait_for_code("/api/v1/namespaces/default/secrets", 403).await?;
    case.apply(json!(null)).await?;
    case.status("InForce", "").await?;
    assert_eq!(api.get(&path).await?, theirs);

    case.apply(in_namespaces("edit", &["default"])).await?;
    case.status("Conflict", "").await?;
    api.delete(&path).await?;
    case.status("InForce", "").await?;
    case.wait_for_code("/api/v1/namespaces/default/secrets", 200).await
}

#[tokio::test]
async fn a_tenants_forged_binding_neither_stops_the_agent_nor_takes_a_policy_out_of_force() -> Result<()> {
    let case = Case::joined("forged", json!({"access": {"clusterRoles": ["view"], "namespaces": ["*"]}})).await?;
    let api = &case.cluster.api;
    api.create_namespace("tenant").await?;
    let metadata = json!({
        "name": case.binding_name(),
        "labels": {"spokegate.io/bound-by": case.cluster.agent.namespace},
        "finalizers": ["example.com/keep"],
    });
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    api.create(format!("{RBAC}/namespaces/tenant/rolebindings"), json!({"metadata": metadata, "roleRef": role}))
        .await?;
    let entry = json!({
        "manager": "tenant", "operation": "Update", "apiVersion": "rbac.authorization.k8s.io/v1",
        "time": "9999-12-31T23:59:59Z", "fieldsType": "FieldsV1", "fieldsV1": {"f:roleRef": {}},
    });
    let stored = api.patch(case.binding_path("tenant"), json!({"metadata": {"managedFields": [entry]}})).await?;
    assert!(stored.to_string().contains("9999-12-31"));
    case.apply(in_namespaces("view", &["default"])).await?;
    case.status("InForce", "").await?;
    case.wait_for_code("/api/v1/namespaces/default/pods", 200).await
}
