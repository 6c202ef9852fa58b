//! Each consumer calls a real cluster, across a rotation of its token and of the serving CA.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Fleet, Tool, eventually, tools};

use crate::{
    cluster_profiles,
    consumers::{self, from_manual, token_file},
    fixture::{PROFILE_CRD, wait_for},
};

const SECRET: &str = "/api/v1/namespaces/argocd/secrets/spokegate-cluster1";
const FLUX: &str = "flux-system:kustomize-controller";

/// As kubelet does. Each token is of another account, so that the cluster's answer tells which was sent.
async fn project_token(fleet: &Fleet, account: &str) -> Result<()> {
    let token = fleet.hub_api.service_account_token("argocd", account, &["spokegate"]).await?;
    Ok(std::fs::write(token_file(fleet), token)?)
}

async fn run_flux_recipe(fleet: &Fleet) -> Result<()> {
    let path = format!("{}:/usr/bin:/bin", tools::pinned("kubectl")?.with_file_name("").display());
    let shell = Tool::new("sh").env("PATH", path).env("KUBECONFIG", &fleet.hub_api.kubeconfig);
    shell.run(["-euc", &from_manual("Flux", "sh")?]).await.map(drop)
}

async fn all_call_the_cluster(fleet: &Fleet, account: &str) -> Result<()> {
    let users = tokio::try_join!(
        eventually("Argo CD gets through", || consumers::argocd(fleet)),
        eventually("a ClusterProfile's consumer gets through", || consumers::cluster_profile(fleet)),
        eventually("Flux gets through", || consumers::flux(fleet)),
    )?;
    let mapped = |account: &str| format!("cluster:hub:system:serviceaccount:{account}");
    let own = mapped(&format!("argocd:{account}"));
    assert_eq!(users, (own.clone(), own, mapped(FLUX)));
    Ok(())
}

#[tokio::test]
async fn argo_cd_cluster_profiles_and_flux_call_the_cluster_across_rotations() -> Result<()> {
    let builder = Fleet::builder().hub_values(serde_saphyr::from_str(&from_manual("Flux", "yaml")?)?);
    let fleet = builder.start().await?;
    let api = &fleet.hub_api;
    for namespace in ["argocd", "flux-system"] {
        api.create_namespace(namespace).await?;
    }
    api.apply_yaml(PROFILE_CRD).await?;
    let argocd = json!({"enabled": true, "command": tools::spokegate()?, "tokenFile": token_file(&fleet)});
    fleet.hub.configure(json!({"argocd": argocd, "clusterProfiles": {"enabled": true}})).await?;
    let _pod = fleet.start_integrations().await?;
    project_token(&fleet, "first").await?;
    run_flux_recipe(&fleet).await?;
    all_call_the_cluster(&fleet, "first").await?;
    let (secret, profile) = (api.get(SECRET).await?, cluster_profiles::path("spokegate", "cluster1"));

    // Flux asks for a new token each time.
    project_token(&fleet, "second").await?;
    all_call_the_cluster(&fleet, "second").await?;
    assert_eq!(api.get(SECRET).await?, secret);

    // With no overlap, so that a consumer that kept the old CA fails.
    let (old_ca, old_client) = (fleet.refresh_ca().await?, fleet.client());
    api.kubectl().run(["-n", "spokegate", "delete", "secret/spokegate-serving-ca", "configmap/spokegate-ca"]).await?;
    eventually("the gateway has a new CA", || async {
        ensure!(!fleet.refresh_ca().await?.contains(&old_ca) && old_client.connect().await.is_err());
        Ok(())
    })
    .await?;
    run_flux_recipe(&fleet).await?;
    all_call_the_cluster(&fleet, "second").await?;
    let version = fleet.spoke("cluster1").await?["status"]["kubernetesVersion"].take();
    ensure!(version.is_string());
    wait_for(&fleet, &profile, "/status/version/kubernetes", version).await?;

    fleet.cluster("cluster1").agent.pod(0).kill();
    wait_for(&fleet, &profile, "/status/conditions/0/status", json!("False")).await?;
    fleet.wait_for_reason("cluster1", "ArgoCDSecretPublished", "Published").await?;
    assert_eq!(api.get(SECRET).await?["metadata"]["uid"], secret["metadata"]["uid"]);
    Ok(())
}
