//! The life of ClusterProfiles: our own, and our entry in OCM's.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, ocm};

use crate::fixture::*;

const CONDITION: &str = "ClusterProfilePublished";
const OCM: &str = "open-cluster-management";

pub fn path(namespace: &str, name: &str) -> String {
    format!("/apis/multicluster.x-k8s.io/v1alpha1/namespaces/{namespace}/clusterprofiles/{name}")
}

async fn create_profile(fleet: &Fleet, namespace: &str, name: &str, manager: &str) -> Result<Value> {
    let profile = json!({
        "apiVersion": "multicluster.x-k8s.io/v1alpha1",
        "kind": "ClusterProfile",
        "metadata": {"name": name, "namespace": namespace, "labels": {"x-k8s.io/cluster-manager": manager}},
        "spec": {"clusterManager": {"name": manager}},
    });
    fleet.hub_api.apply(profile).await
}

fn provider(fleet: &Fleet, cluster: &str, ca: &str) -> Value {
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"clusterName": cluster}});
    let (server, ca) = (format!("{}/{cluster}", fleet.url()), BASE64_STANDARD.encode(ca));
    json!({"name": "spokegate", "cluster": {"server": server, "certificate-authority-data": ca, "extensions": [extension]}})
}

#[tokio::test]
async fn own_profiles_wait_for_their_crd_and_leave_others_alone() -> Result<()> {
    let fleet = api_server(&["argocd", "one", "two"]).await?;
    let api = &fleet.hub_api;
    let profiles = json!({"enabled": true, "namespaces": ["one", "two"]});
    fleet.hub.configure(json!({"clusterProfiles": profiles, "argocd": {"enabled": true}})).await?;
    let labels = json!({"cluster.open-cluster-management.io/clusterset": "prod", "reported.spokegate.io/pci": "true"});
    apply_spoke(&fleet, "east", labels).await?;
    let pod = fleet.start_integrations().await?;

    let message = fleet.wait_for_reason("east", CONDITION, "CRDMissing").await?;
    ensure!(message.contains("clusterprofiles.multicluster.x-k8s.io"), "{message}");
    fleet.wait_for_reason("east", "ArgoCDSecretPublished", "Published").await?;
    pod.probe("/healthz").await?;
    api.apply_yaml(PROFILE_CRD).await?;
    fleet.wait_for_reason("east", CONDITION, "Published").await?;
    pod.wait_until_ready().await?;
    let labels = json!({
        "cluster.open-cluster-management.io/clusterset": "prod", "multicluster.x-k8s.io/clusterset": "prod",
        "x-k8s.io/cluster-manager": "spokegate", "app.kubernetes.io/managed-by": "spokegate",
        "spokegate.io/published-for": "east",
    });
    for namespace in ["one", "two"] {
        let profile = api.get(path(namespace, "east")).await?;
        assert_eq!(profile["metadata"]["labels"], labels);
        assert_eq!(profile["spec"]["clusterManager"]["name"], "spokegate");
        assert_eq!(profile["status"]["accessProviders"], json!([provider(&fleet, "east", "first")]));
        assert_eq!(profile["status"]["conditions"][0]["status"], "False");
    }

    let other = create_profile(&fleet, "two", "west", "other").await?;
    apply_spoke(&fleet, "west", json!({})).await?;
    ensure!(fleet.wait_for_reason("west", CONDITION, "Conflict").await?.contains("two/west"));
    wait_for(&fleet, &path("one", "west"), "/status/accessProviders/0/name", json!("spokegate")).await?;
    fleet.wait_for_reason("west", "ArgoCDSecretPublished", "Published").await?;
    let _pod = writes_nothing_at_idle(&fleet, pod).await?;
    delete_spoke(&fleet, "west").await?;
    wait_until_gone(&fleet, &path("one", "west")).await?;
    assert_eq!(api.get(path("two", "west")).await?, other);

    // The cache has synced by now, so this time a write finds that the CRD is missing.
    api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterprofiles.multicluster.x-k8s.io").await?;
    fleet.wait_for_reason("east", CONDITION, "CRDMissing").await.map(drop)
}

#[tokio::test]
async fn ocms_profiles_get_one_provider_and_keep_the_rest() -> Result<()> {
    let values = json!({"clusterProfiles": {"enabled": true}, "ocm": {"enabled": true}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let api = &fleet.hub_api;
    api.apply_yaml(PROFILE_CRD).await?;
    ocm::install_crds(api, |_| true).await?;
    let _ocm = ocm::start_hub_controllers(&fleet)?;
    fleet.install_hub().await?;
    for namespace in ["one", "two"] {
        api.create_namespace(namespace).await?;
    }
    apply_spoke(&fleet, "hand-made", json!({})).await?;
    let pod = fleet.start_integrations().await?;
    ocm::register(api, "east", true, json!({})).await?;
    ocm::report(api, "east", &ocm::new_key()?).await?;
    fleet.wait_for_reason("east", CONDITION, "NoProfile").await?;

    let untouched =
        [create_profile(&fleet, "one", "hand-made", OCM).await?, create_profile(&fleet, "two", "east", "other").await?];
    let (east, theirs) = (path("one", "east"), json!({"name": OCM, "cluster": {"server": "https://proxy.example"}}));
    create_profile(&fleet, "one", "east", OCM).await?;
    fleet.wait_for_reason("east", CONDITION, "Published").await?;
    // This replaces the whole list, as a careless controller would.
    let status = json!({"accessProviders": [theirs], "version": {"kubernetes": "v1.30.0"}});
    api.patch(format!("{east}/status"), json!({"status": status})).await?;
    let ca = fleet.refresh_ca().await?;
    wait_for(&fleet, &east, "/status/accessProviders", json!([theirs, provider(&fleet, "east", &ca)])).await?;
    // The hub would put its own CA back.
    fleet.hub.pod(0).kill();
    publish_ca(&fleet, Some("second")).await?;
    wait_for(&fleet, &east, "/status/accessProviders", json!([theirs, provider(&fleet, "east", "second")])).await?;
    let _pod = writes_nothing_at_idle(&fleet, pod).await?;

    api.delete(ocm::cluster_path("east")).await?;
    wait_for(&fleet, &east, "/status", status).await?;
    assert_eq!([api.get(path("one", "hand-made")).await?, api.get(path("two", "east")).await?], untouched);
    Ok(())
}
