//! What becomes of a ManagedCluster's labels, key and name.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{eventually, ocm::*};

use crate::fixture::*;

const SUSPENDED_BY: &str = "/metadata/annotations/spokegate.io~1suspended-by";

#[tokio::test]
async fn a_cluster_gets_nothing_until_it_is_accepted() -> Result<()> {
    let hub = HUB.get().await?;
    register(hub.api(), "pending", false, json!({})).await?;
    eventually("it is configured", || async {
        ensure!(condition(&hub.api().get(addon_path("pending")).await?, "Configured")["status"] == "True");
        Ok(())
    })
    .await?;
    hub.enrol("after-pending", json!({})).await?;
    ensure_absent(hub.api(), &work_path("pending")).await?;
    accept(hub.api(), "pending", true).await?;
    wait_for_condition(hub.api(), "pending", "Available", "False", "WorkNotApplied").await?;
    hub.api().get(work_path("pending")).await.map(drop)
}

#[tokio::test]
async fn the_set_and_the_listed_labels_reach_the_spoke_and_so_do_resolvers() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, path) = (hub.api(), spoke_path("labelled"));
    let labels = json!({SET_LABEL: "shops", "env": "prod", "example.com/zone": "a", "unlisted": "x"});
    hub.enrol("labelled", labels).await?;
    let mut wanted = json!({
        "spokegate.io/managed-by": "ocm",
        SET_LABEL: "shops",
        "reported.spokegate.io/env": "prod",
        "reported.spokegate.io/example.com_zone": "a",
    });
    let spoke = wait_for(api, &path, "/metadata/labels", wanted).await?;
    assert_eq!(
        spoke["metadata"]["ownerReferences"][0]["uid"],
        api.get(cluster_path("labelled")).await?["metadata"]["uid"]
    );

    let resolver = "apiVersion: proxy.open-cluster-management.io/v1alpha1
kind: ManagedProxyServiceResolver
metadata: {name: shops}
spec:
  managedClusterSelector: {type: ManagedClusterSet, managedClusterSet: {name: shops}}
  serviceSelector: {type: ServiceRef, serviceRef: {namespace: shop, name: web}}";
    api.apply_yaml(resolver).await?;
    let resolver = "/apis/proxy.open-cluster-management.io/v1alpha1/managedproxyserviceresolvers/shops";
    wait_for(api, resolver, "/status/conditions/0/status", json!("True")).await?;

    api.patch(&path, json!({"metadata": {"labels": {"team": "web"}}})).await?;
    let changes = json!({SET_LABEL: null, "env": "dev", "example.com/zone": null});
    api.patch(cluster_path("labelled"), json!({"metadata": {"labels": changes}})).await?;
    wanted = json!({"spokegate.io/managed-by": "ocm", "team": "web", "reported.spokegate.io/env": "dev"});
    wait_for(api, &path, "/metadata/labels", wanted).await.map(drop)
}

#[tokio::test]
async fn a_resolver_follows_a_set_with_a_label_selector() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name) = (hub.api(), "selected");
    hub.enrol(name, json!({SET_LABEL: "ships", "gpu": "yes"})).await?;
    let objects = "apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: gpus}
spec:
  clusterSelector: {selectorType: LabelSelector, labelSelector: {matchExpressions: [{key: gpu, operator: Exists}]}}
---
apiVersion: proxy.open-cluster-management.io/v1alpha1
kind: ManagedProxyServiceResolver
metadata: {name: gpus}
spec:
  managedClusterSelector: {managedClusterSet: {name: gpus}}
  serviceSelector: {serviceRef: {namespace: gpu, name: exporter}}";
    let has_identifier = async |wanted: bool| {
        eventually("the resolver's identifier follows the set", || async {
            let identifiers = hub.fleet.spoke(name).await?["status"]["agentIdentifiers"].take();
            ensure!(
                identifiers.as_str().is_some_and(|it| it.contains("host=cluster-proxy-") == wanted),
                "{identifiers}"
            );
            Ok(())
        })
        .await
    };
    has_identifier(false).await?;
    api.apply_yaml(objects).await?;
    has_identifier(true).await?;
    assert_eq!(hub.fleet.spoke(name).await?["metadata"]["labels"]["reported.spokegate.io/clusterset.gpus"], "true");
    api.patch(cluster_path(name), json!({"metadata": {"labels": {"gpu": null}}})).await?;
    has_identifier(false).await
}

#[tokio::test]
async fn damaged_or_missing_feedback_keeps_the_key_and_another_key_replaces_it() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name) = (hub.api(), "rekeyed");
    let key = hub.enrol(name, json!({})).await?;
    let private_key = rcgen::KeyPair::generate()?.serialize_pem();
    for damaged in ["", &key[..60], &private_key] {
        report(api, name, damaged).await?;
        wait_for_condition(api, name, "ManifestApplied", "True", "AddonManifestApplied").await?;
        assert_eq!(hub.fleet.spoke(name).await?["spec"]["agentPublicKey"], key);
        let mut failed = new_condition("Applied", "False", "Failed");
        (failed["observedGeneration"], failed["message"]) = (json!(1), json!("no quota"));
        let status = json!({"status": {"conditions": [failed], "resourceStatus": null}});
        api.patch(format!("{}/status", work_path(name)), status).await?;
        assert_eq!(
            wait_for_condition(api, name, "ManifestApplied", "False", "AddonManifestAppliedFailed").await?,
            "no quota"
        );
        assert_eq!(hub.fleet.spoke(name).await?["spec"]["agentPublicKey"], key);
    }
    let another = new_key()?;
    report(api, name, &another).await?;
    wait_for(api, &spoke_path(name), "/spec/agentPublicKey", json!(another)).await?;
    hub.fleet.wait_for_event(name, "AgentKeyChanged").await.map(drop)
}

#[tokio::test]
async fn accepting_a_cluster_again_lifts_no_suspension_of_the_users() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name, path) = (hub.api(), "denied", spoke_path("denied"));
    hub.enrol(name, json!({})).await?;
    accept(api, name, false).await?;
    wait_for_condition(api, name, "Available", "False", "Suspended").await?;
    api.patch(&path, json!({"spec": {"suspended": true}})).await?;
    accept(api, name, true).await?;
    assert_eq!(wait_for(api, &path, SUSPENDED_BY, Value::Null).await?["spec"]["suspended"], true);
    Ok(())
}

#[tokio::test]
async fn removal_waits_neither_for_the_cluster_nor_for_a_suspension() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name) = (hub.api(), "removed");
    hub.enrol(name, json!({})).await?;
    // The chart's admission policy protects a Spoke with this mark, and the finalizer is that of an offline cluster.
    api.patch(spoke_path(name), json!({"metadata": {"annotations": {"spokegate.io/joined": "true"}}})).await?;
    let finalizers = ["cluster.open-cluster-management.io/manifest-work-cleanup"];
    api.patch(work_path(name), json!({"metadata": {"finalizers": finalizers}})).await?;
    let taint = json!({"key": "leave", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    api.patch(cluster_path(name), json!({"spec": {"taints": [taint]}})).await?;
    wait_until_gone(api, &spoke_path(name)).await?;
    wait_for(api, &work_path(name), "/metadata/deletionGracePeriodSeconds", json!(0)).await?;

    api.patch(cluster_path(name), json!({"spec": {"taints": null}})).await?;
    wait_for_condition(api, name, "Available", "False", "WorkTerminating").await?;
    ensure_absent(api, &spoke_path(name)).await?;
    api.patch(work_path(name), json!({"metadata": {"finalizers": null}})).await?;
    wait_for_condition(api, name, "Available", "False", "WorkNotApplied").await.map(drop)
}

#[tokio::test]
async fn installing_and_removing_the_addon_touches_nothing_of_cluster_proxys() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name) = (hub.api(), "beside");
    register(api, name, false, json!({})).await?;
    let labels = json!({"open-cluster-management.io/addon-name": "cluster-proxy"});
    let shared_namespace = "open-cluster-management-agent-addon";
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shared_namespace}});
    let theirs = json!({
        "apiVersion": "work.open-cluster-management.io/v1",
        "kind": "ManifestWork",
        "metadata": {"name": "addon-cluster-proxy-deploy-0", "namespace": name, "labels": labels},
        "spec": {"workload": {"manifests": [manifest]}},
    });
    let before = eventually("the cluster has a namespace", || api.apply(theirs.clone())).await?;

    accept(api, name, true).await?;
    let key = new_key()?;
    report(api, name, &key).await?;
    wait_for(api, &spoke_path(name), "/spec/agentPublicKey", json!(key)).await?;
    let ours = api.get(work_path(name)).await?["spec"].to_string();
    ensure!(!ours.contains(shared_namespace) && !ours.contains("cluster-proxy"), "{ours}");
    let taint = json!({"key": "leave", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    api.patch(cluster_path(name), json!({"spec": {"taints": [taint]}})).await?;
    wait_until_gone(api, &work_path(name)).await?;
    assert_eq!(api.get(api.path_of(&theirs, name).await?).await?, before);
    Ok(())
}

#[tokio::test]
async fn the_addon_cannot_be_pointed_at_a_placement_in_another_namespace() -> Result<()> {
    let hub = HUB.get().await?;
    let path = "/apis/addon.open-cluster-management.io/v1alpha1/clustermanagementaddons/spokegate?dryRun=All";
    let point_at = |namespace: &str| {
        let placements = json!([{"name": "spokegate", "namespace": namespace}]);
        hub.api().patch(path, json!({"spec": {"installStrategy": {"placements": placements}}}))
    };
    eventually("the admission policy is in force", || async {
        let refusal = point_at("elsewhere").await.err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(refusal.contains("would uninstall every agent"), "{refusal}");
        Ok(())
    })
    .await?;
    point_at(&hub.controller.namespace).await.map(drop)
}

#[tokio::test]
async fn a_hand_made_spoke_is_left_alone_until_it_is_handed_over() -> Result<()> {
    let hub = HUB.get().await?;
    let (api, name, path) = (hub.api(), "by-hand", spoke_path("by-hand"));
    let spec = json!({"passThrough": "none"});
    api.apply(
        json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name}, "spec": spec}),
    )
    .await?;
    register(api, name, true, json!({SET_LABEL: "shops-by-hand"})).await?;
    let message = wait_for_condition(api, name, "Available", "False", "SpokeNotManaged").await?;
    ensure!(message.contains("spokegate.io/adopt=ocm"), "{message}");
    ensure_absent(api, &work_path(name)).await?;
    assert_eq!(api.get(&path).await?["metadata"]["labels"], Value::Null);

    // The gateway can write Spokes, and must not be able to replace an agent's own values by that.
    let metadata = json!({"labels": {"spokegate.io/managed-by": "ocm"}, "annotations": {"spokegate.io/adopt": "ocm"}});
    api.patch(&path, json!({"metadata": metadata})).await?;
    wait_for(api, &addon_path(name), "/status/relatedObjects/0/name", json!(name)).await?;
    wait_for_condition(api, name, "ManifestApplied", "False", "SpokeNotManaged").await?;
    ensure_absent(api, &work_path(name)).await?;
    api.patch(&path, json!({"metadata": {"labels": null}})).await?;

    api.kubectl().run(["annotate", "-n", name, "managedclusteraddon", "spokegate", "spokegate.io/adopt=ocm"]).await?;
    let key = new_key()?;
    report(api, name, &key).await?;
    let spoke = wait_for(api, &path, "/spec/agentPublicKey", json!(key)).await?;
    assert_eq!(spoke["spec"]["passThrough"], "none");
    assert_eq!(spoke["metadata"]["labels"][SET_LABEL], "shops-by-hand");
    Ok(())
}

#[tokio::test]
async fn a_reserved_name_and_hosted_mode_get_a_reason_and_no_agent() -> Result<()> {
    let api = HUB.get().await?.api();
    register(api, "metrics", true, json!({})).await?;
    let message = wait_for_condition(api, "metrics", "Available", "False", "InvalidClusterName").await?;
    ensure!(message.contains("a path of the Kubernetes API"), "{message}");
    ensure_absent(api, &work_path("metrics")).await?;

    register(api, "hosted", false, json!({})).await?;
    let hosting = json!({"metadata": {"annotations": {"addon.open-cluster-management.io/hosting-cluster-name": "a"}}});
    eventually("there is an add-on", || api.patch(addon_path("hosted"), hosting.clone())).await?;
    accept(api, "hosted", true).await?;
    wait_for_condition(api, "hosted", "Available", "False", "HostedModeUnsupported").await?;
    ensure_absent(api, &work_path("hosted")).await
}
