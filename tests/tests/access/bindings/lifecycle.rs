//! Bindings follow changes of the policy, of the Spoke and of the cluster.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::SPOKES;

use super::fixture::*;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn values() -> Value {
    json!({"access": {"clusterRoles": ["view", "edit"], "namespaces": ["default", "later-*"], "clusterWideRoles": ["view"]}})
}

#[tokio::test]
async fn a_policy_reaches_a_later_cluster_and_namespace_is_repaired_and_leaves_with_the_label() -> Result<()> {
    let case = Case::new("later", values()).await?;
    let (api, bound) = (&case.cluster.api, ["later-1 edit spokegate:access:later"]);
    case.apply(in_namespaces("edit", &["later-1"])).await?;
    case.status("NotJoined", "").await?;
    case.fleet.join("later").await?;
    case.cluster.agent.add_pod().await?;
    case.status("NoNamespace", "later-1").await?;
    api.create_namespace("later-1").await?;
    case.status("InForce", "").await?;
    case.wait_for_code("/api/v1/namespaces/later-1/secrets", 200).await?;

    api.patch(case.binding_path("later-1"), json!({"subjects": [{"kind": "User", "name": "mallory"}]})).await?;
    case.wait_for_bindings(&bound).await?;
    api.delete(case.binding_path("later-1")).await?;
    case.wait_for_bindings(&bound).await?;

    case.apply(cluster_wide("view")).await?;
    case.status("InForce", "").await?;
    case.wait_for_bindings(&["* view spokegate:access:later"]).await?;
    case.wait_for_code("/api/v1/pods", 200).await?;
    case.fleet.hub_api.patch(format!("{SPOKES}/later"), json!({"metadata": {"labels": {"case": null}}})).await?;
    case.status("NoClusters", "").await?;
    case.wait_for_bindings(&[]).await
}

#[tokio::test]
async fn rule_14_the_group_is_not_given_while_a_binding_of_an_earlier_role_or_uid_is_left() -> Result<()> {
    let case = Case::joined("stuck", values()).await?;
    let set_finalizers =
        |list: Value| case.cluster.api.patch(case.binding_path("default"), json!({"metadata": {"finalizers": list}}));
    case.apply(in_namespaces("edit", &["default"])).await?;
    case.wait_for_code(SECRETS, 200).await?;
    set_finalizers(json!(["example.com/keep"])).await?;

    for (is_new_uid, role, reason) in [
        (false, in_namespaces("view", &["default"]), "Failed"),
        (false, json!(null), "OldBinding"),
        (true, in_namespaces("edit", &["default"]), "Failed"),
        (false, in_namespaces("view", &["default"]), "Failed"),
    ] {
        if is_new_uid {
            case.delete().await?;
        }
        case.apply(role).await?;
        case.status(reason, "binding").await?;
        assert_eq!(case.bindings().await?, ["default edit spokegate:access:stuck"]);
        case.wait_for_code(SECRETS, 403).await?;
    }
    set_finalizers(json!([])).await?;
    case.wait_for_code(CONFIG_MAPS, 200).await?;
    case.wait_for_code(SECRETS, 403).await?;
    case.delete().await?;
    case.wait_for_bindings(&[]).await
}

#[tokio::test]
async fn a_restart_keeps_the_bindings_and_the_status_names_an_offline_or_old_agent() -> Result<()> {
    let case = Case::joined("away", values()).await?;
    let (hub, pod) = (&case.fleet.hub_api, case.cluster.agent.pod(0));
    case.apply(in_namespaces("edit", &["default"])).await?;
    case.status("InForce", "").await?;
    let versions = async || {
        let objects =
            [hub.get(format!("{POLICIES}/away")).await?, case.cluster.api.get(case.binding_path("default")).await?];
        anyhow::Ok(objects.map(|object| object["metadata"]["resourceVersion"].clone()))
    };
    let before = versions().await?;
    pod.restart().await?;
    case.wait_for_code(SECRETS, 200).await?;
    assert_eq!(versions().await?, before);

    pod.kill();
    case.apply(in_namespaces("view", &["default"])).await?;
    case.status("NotReady", "").await?;
    // An agent of the last release reports nothing of itself.
    let path = case.fleet.secret_path("spokegate-enrolment.away");
    let mut enrolment: Value = serde_json::from_str(&hub.secret_text(&path, "enrolment.json").await?)?;
    let agent = std::mem::replace(&mut enrolment["agent"], json!({}));
    hub.patch(&path, json!({"data": {"enrolment.json": BASE64_STANDARD.encode(enrolment.to_string())}})).await?;
    case.status("AgentTooOld", "upgrade it").await?;

    // A restored report that nothing is bound does not count, so even a policy with no role waits for the agent.
    (enrolment["agent"], enrolment["secretUid"], enrolment["roles"]) = (agent, json!("restored"), json!({}));
    case.apply(json!(null)).await?;
    case.status("AgentTooOld", "").await?;
    hub.patch(&path, json!({"data": {"enrolment.json": BASE64_STANDARD.encode(enrolment.to_string())}})).await?;
    case.status("OldBinding", "").await?;
    case.apply(in_namespaces("view", &["default"])).await?;

    pod.start().await?;
    case.status("InForce", "").await?;
    assert_eq!(case.bindings().await?, ["default view spokegate:access:away"]);
    Ok(())
}
