//! Trust rule 18.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Chart, eventually, ocm::*};

use crate::fixture::*;

#[tokio::test]
async fn rule_18_a_manifest_work_holds_nothing_secret() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name) = (hub.api(), "secretless");
    hub.enrol(name, json!({})).await?;
    let work = api.get(work_path(name)).await?;
    let secrets: Vec<_> = manifests(&work).filter(|it| it["kind"] == "Secret").collect();
    let metadata = json!({"namespace": "spokegate-agent", "name": "spokegate-agent-identity"});
    assert_eq!(secrets, [&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})]);
    let config = &work["spec"]["manifestConfigs"][0];
    assert_eq!(config["updateStrategy"]["type"], "ReadOnly");
    assert_eq!(config["feedbackRules"][0]["jsonPaths"], json!([{"name": "publicKey", "path": r".data.public\.pem"}]));

    let with_key = Authority::new("proxy")?.pem + &rcgen::KeyPair::generate()?.serialize_pem();
    for (proxy, refusal) in [
        (json!({"httpsProxy": "http://me:hunter2@proxy.example.com"}), "has a user or a password"),
        (json!({"caBundle": BASE64_STANDARD.encode(with_key)}), "and nothing else"),
    ] {
        hub.configure(name, json!({"proxyConfig": proxy})).await?;
        eventually("the config is refused", || async {
            let message = wait_for_condition(api, name, "ManifestApplied", "False", "InvalidConfig").await?;
            ensure!(message.contains(refusal), "{message}");
            Ok(())
        })
        .await?;
        assert_eq!(api.get(work_path(name)).await?["spec"], work["spec"]);
        ensure!(!api.get(addon_path(name)).await?.to_string().contains("hunter2"));
    }
    ensure!(!hub.controller.process.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn rule_18_a_key_goes_to_the_spoke_of_the_namespace_that_reports_it() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, path) = (hub.api(), work_path("claimant"));
    let (victims_key, key) = (hub.enrol("victim", json!({})).await?, new_key()?);
    hub.enrol("claimant", json!({})).await?;
    let claim = json!({"labels": {"open-cluster-management.io/addon-namespace": "victim", "open-cluster-management.io/cluster-name": "victim"}});
    api.patch(&path, json!({"metadata": claim})).await?;
    let mut status = api.get(&path).await?["status"].take();
    let reported = &mut status["resourceStatus"]["manifests"][0];
    reported["resourceMeta"]["namespace"] = json!("victim");
    reported["statusFeedback"]["values"][0]["fieldValue"]["string"] = json!(BASE64_STANDARD.encode(&key));
    api.patch(format!("{path}/status"), json!({"status": status})).await?;
    wait_for(api, &spoke_path("claimant"), "/spec/agentPublicKey", json!(key)).await?;
    assert_eq!(hub.fleet.spoke("victim").await?["spec"]["agentPublicKey"], victims_key);
    Ok(())
}

#[tokio::test]
async fn rule_18_a_cluster_gains_nothing_by_what_ocm_lets_it_write() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name, path) = (hub.api(), "meddler", work_path("meddler"));
    hub.enrol(name, json!({})).await?;
    let work = api.get(&path).await?;

    // Its ManifestWork, with a manifest that is nested deeper than serde_json reads.
    let nested = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
    let manifest = json!({"apiVersion": "example.com/v1", "kind": "Deep", "metadata": {"name": "a"}, "spec": "?"});
    let patch = json!({"metadata": {"labels": null}, "spec": {"workload": {"manifests": [manifest]}}});
    let call = api.admin().request("PATCH", &path).header("content-type", "application/merge-patch+json");
    call.body(patch.to_string().replace(r#""?""#, &nested)).send().await?.success()?;
    let repaired = wait_for(api, &path, "/spec", work["spec"].clone()).await?;
    assert_eq!(repaired["metadata"]["labels"], work["metadata"]["labels"]);

    // The status of its add-on, which names another's config.
    let private = json!({"nodePlacement": {"nodeSelector": {"pool": "private"}}});
    hub.enrol("neighbour", json!({})).await?;
    hub.configure("neighbour", private).await?;
    let theirs = "/status/configReferences/0/lastObservedGeneration";
    let theirs = wait_for(api, &addon_path("neighbour"), theirs, json!(1)).await?;
    let forged = json!({"status": {"configReferences": theirs["status"]["configReferences"]}});
    api.patch(format!("{}/status", addon_path(name)), forged).await?;
    report(api, name, "").await?;
    wait_for_condition(api, name, "ManifestApplied", "True", "AddonManifestApplied").await?;
    assert_eq!(api.get(&path).await?["metadata"]["generation"], repaired["metadata"]["generation"]);

    // Its taints, by which it leaves the Placement and returns.
    let suspended = api.patch(spoke_path(name), json!({"spec": {"suspended": true}})).await?;
    let taint = json!({"key": "leave", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    api.patch(cluster_path(name), json!({"spec": {"taints": [taint]}})).await?;
    wait_until_gone(api, &path).await?;
    api.patch(cluster_path(name), json!({"spec": {"taints": null}})).await?;
    let key = new_key()?;
    report(api, name, &key).await?;
    assert_eq!(wait_for(api, &spoke_path(name), "/spec/agentPublicKey", json!(key)).await?["spec"], {
        let mut spec = suspended["spec"].clone();
        spec["agentPublicKey"] = json!(key);
        spec
    });
    Ok(())
}

#[tokio::test]
async fn rule_18_the_gateway_cannot_write_a_manifest_work() -> Result<()> {
    let hub = HUB.get().await?;
    let can = async |user: &str, verb: &str, resource: &str, namespace: &str| -> Result<Value> {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        Ok(hub.api().create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review).await?["status"]["allowed"]
            .take())
    };
    let (gateway, controller) = ("system:serviceaccount:spokegate:spokegate-hub", hub.controller.user());
    let (works, own) = ("manifestworks.work.open-cluster-management.io", hub.controller.namespace.as_str());
    assert_eq!(can(&controller, "create", works, "a").await?, true);
    assert_eq!(can(&controller, "list", "secrets", "spokegate").await?, false);
    // A Secret of the right type gets a ServiceAccount's token.
    assert_eq!(can(gateway, "create", "secrets", "spokegate").await?, true);
    for verb in ["get", "create", "update", "patch"] {
        for (resource, namespace) in [(works, "a"), ("secrets", own), ("configmaps", own), ("deployments.apps", own)] {
            assert_eq!(can(gateway, verb, resource, namespace).await?, false, "{verb} {resource}");
        }
    }
    let together = json!({"ocm": {"enabled": true}, "integrations": {"namespace": "spokegate"}});
    let refusal = Chart::Hub.render("spokegate", &together).await.err().context("they share a namespace")?.to_string();
    ensure!(refusal.contains("integrations.namespace"), "{refusal}");
    Ok(())
}
