//! A policy's group as the managed cluster sees it.

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::{Client, Recorder, eventually};

use super::fixture::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[tokio::test]
async fn rule_14_the_group_is_mapped_cannot_be_impersonated_and_never_counts_for_allowed_groups() -> Result<()> {
    let values = json!({
        "access": {"clusterRoles": ["edit"], "namespaces": ["default"]},
        "identity": {"prefix": "mapped:"},
        "allowExternalName": true,
    });
    let case = Case::joined("mapped", values).await?;
    let (api, recorder) = (&case.cluster.api, Recorder::http()?);
    api.external_service("default", "mapped", recorder.port()).await?;
    case.fleet.expose("- {namespace: default, service: mapped, protocol: http}").await?;
    let service = "/api/v1/namespaces/default/services/http:mapped/proxy-service/";
    eventually("the Service's RBAC refuses bea", || async {
        let refusal = case.bea().get(format!("/mapped{service}")).send().await?.status_message(403)?;
        refusal.contains("services/proxy").then_some(()).context(refusal)
    })
    .await?;
    case.apply(in_namespaces("edit", &["default"])).await?;
    case.wait_for_code(PODS, 200).await?;
    case.wait_for_code(service, 200).await?;
    assert_eq!(case.bindings().await?, ["default edit mapped:spokegate:access:mapped"]);

    let admin = api.bind(None, "cluster-admin", "User", "mapped:bea").await?;
    let as_group = async |client: Client, group: &str| {
        let call = client.get("/mapped/version").header("impersonate-user", "x");
        call.header("impersonate-group", group).send().await
    };
    eventually("bea may impersonate", || async { as_group(case.bea(), "mapped:dev").await?.ok() }).await?;
    for group in ["spokegate:access:mapped", "mapped:spokegate:access:mapped"] {
        assert!(as_group(case.bea(), group).await?.status_message(403)?.contains(group));
    }
    api.delete(admin).await?;

    case.cluster.agent.upgrade(json!({"identity": {"allowedGroups": ["spokegate:*", "mapped:*"]}})).await?;
    case.wait_for_code(PODS, 403).await?;
    assert!(case.bea().get(format!("/mapped{PODS}")).send().await?.status_message(403)?.contains("allowedGroups"));
    Ok(())
}
