//! The steps of the cluster-proxy page, followed on a fleet.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::{Fleet, Markdown, Recorder, Tool, eventually, tools};

use crate::{of_kind, read_yaml};

fn block<'a>(step: Markdown<'a>, language: &str) -> Result<&'a str> {
    Ok(step.blocks().find(|(each, _)| *each == language).with_context(|| format!("the step has no {language}"))?.1)
}

#[tokio::test]
async fn the_migration_page_exposes_nothing_that_was_hub_internal_in_cluster_proxy() -> Result<()> {
    let page = fs::read_to_string(tools::root().join("docs/guides/cluster-proxy.md"))?;
    let (install, join) =
        (Markdown(&page).section("1. Install the hub")?, Markdown(&page).section("Without the add-on")?);
    let fleet = Fleet::builder().start_api_servers().await?;
    let (cluster, api) = (fleet.cluster("cluster1"), &fleet.cluster("cluster1").api);
    let service = Recorder::https(&api.authority.server(&["prometheus.monitoring.svc"])?)?;
    api.create_namespace("monitoring").await?;
    api.external_service("monitoring", "prometheus", service.port()).await?;

    let values = block(install, "yaml")?.replace("9090", &service.port().to_string());
    fleet.hub.configure(serde_saphyr::from_str(&values)?).await?;
    fleet.install_hub().await?;
    let manifests = fleet.hub.manifests();
    let services = of_kind(&manifests, "Service");
    let public = services.iter().filter(|service| service["spec"]["type"].as_str().is_some_and(|it| it != "ClusterIP"));
    assert_eq!(public.map(|service| &service["metadata"]["name"]).collect::<Vec<_>>(), ["spokegate-tunnels"]);
    assert!(of_kind(&manifests, "Ingress").is_empty() && of_kind(&manifests, "TLSRoute").is_empty());

    // The harness replaces Helm and kubelet.
    let script = format!("cd \"$0\"; helm() {{ :; }}\n{}", block(join, "sh")?);
    let path = std::env::join_paths([tools::spokegate()?, tools::pinned("kubectl")?].map(|it| it.with_file_name("")))?;
    let shell = Tool::new("/bin/sh").env("PATH", path).env("KUBECONFIG", &fleet.hub_api.kubeconfig);
    shell.run(["-ec", &script, &fleet.path("").to_string_lossy()]).await?;
    cluster.agent.configure(read_yaml(fleet.path("cluster1.yaml"))?).await?;
    cluster.agent.install(serde_saphyr::from_str::<Value>(block(join, "yaml")?)?).await?;
    fleet.wait_until_served("cluster1").await?;

    let url = format!("/cluster1/api/v1/namespaces/monitoring/services/prometheus:{}/proxy-service/", service.port());
    let (admin, alice) = (fleet.client().token(fleet.hub_api.token("admin")), fleet.client().token(fleet.alice()));
    eventually("the group's binding counts", || async { admin.get(&url).send().await?.success().map(drop) }).await?;
    fleet.client().get(&url).send().await?.status_message(401)?;
    alice.get(&url).send().await?.status_message(403)?;
    assert_eq!(service.requests().len(), 1);
    admin.get("/cluster1/api/v1/namespaces/kube-system/secrets").send().await?.status_message(403)?;

    const ADDONS: &str = "open-cluster-management-agent-addon";
    api.create_namespace(ADDONS).await?;
    let listed = fleet.client().token(api.service_account_token(ADDONS, "my-controller", &[]).await?);
    let unlisted = fleet.client().token(api.service_account_token(ADDONS, "another", &[]).await?);
    eventually("the listed account passes", || async { listed.get("/cluster1/api").send().await?.ok() }).await?;
    let refusal = unlisted.get("/cluster1/api").send().await?.status_message(401)?;
    ensure!(refusal.starts_with("spokegate: "), "{refusal}");
    Ok(())
}
