//! API server validation of the manifests, and what `helm uninstall` leaves behind.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ApiOptions, ApiServer, Chart, Etcd, SPOKES, Sandbox, Tool, eventually, tools};

use crate::{CHARTS, CLUSTER, all_values, folder, of_kind, read_yaml, role, with_required};

const RESOLVERS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/\
    managedproxyserviceresolvers.proxy.open-cluster-management.io";

#[tokio::test]
async fn every_object_is_valid_and_the_pods_are_restricted() -> Result<()> {
    let api = &CLUSTER.get().await?.api;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}))
        .await?;
    let admit = async |template: &Value| {
        let pod = json!({"metadata": {"name": "pod"}, "spec": template["spec"]});
        api.admin().post("/api/v1/namespaces/strict/pods?dryRun=All").json(&pod).send().await
    };

    for chart in CHARTS {
        api.service_account_token("strict", &format!("spokegate-{}", role(chart)), &[]).await?;
        for values in [with_required(chart, json!({})), all_values(chart)?] {
            let manifests = chart.render("strict", &values).await?;
            // Other projects define these kinds.
            let foreign = ["monitoring.coreos.com", "gateway.networking.k8s.io"];
            let is_known =
                |object: &&Value| !foreign.iter().any(|group| object["apiVersion"].to_string().contains(group));
            let known: Vec<_> = manifests.objects.iter().filter(is_known).collect();
            let kubectl = api.kubectl().stdin(json!({"apiVersion": "v1", "kind": "List", "items": known}).to_string());
            let applied =
                kubectl.output(["apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"]).await?;
            ensure!(applied.code == 0 && applied.stderr.is_empty(), "{}", applied.stderr);

            let mut template = of_kind(&manifests, "Deployment")[0]["spec"]["template"].clone();
            admit(&template).await?.ok()?;
            template["spec"]["securityContext"].take();
            ensure!(admit(&template).await?.status_message(403)?.contains("restricted"), "the level is not enforced");
        }
    }
    Ok(())
}

#[tokio::test]
async fn by_default_a_joined_spoke_must_be_suspended_before_it_is_deleted() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let _only_hub = cluster.hub.lock().await;
    let api = &cluster.api;
    cluster.install(Chart::Hub, "spokegate", json!({})).await?;
    for (name, joined) in [("joined", "True"), ("by-key", "True"), ("old-agent", "True"), ("waiting", "False")] {
        api.apply(spoke(name)).await?;
        let condition = json!({"type": "Joined", "status": joined, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        api.patch(format!("{SPOKES}/{name}/status"), json!({"status": {"conditions": [condition]}})).await?;
    }
    for name in ["by-key", "old-agent"] {
        api.patch(format!("{SPOKES}/{name}"), json!({"spec": {"agentPublicKey": "PUBLIC KEY"}})).await?;
    }
    api.patch(format!("{SPOKES}/by-key/status"), json!({"status": {"agentCapabilities": ["builtInNames"]}})).await?;
    for name in ["new", "restored"] {
        api.apply(spoke(name)).await?;
    }
    let annotated = json!({"metadata": {"annotations": {"spokegate.io/joined": "true"}}});
    api.patch(format!("{SPOKES}/restored"), annotated).await?;

    let kubectl = api.kubectl().args(["delete", "--dry-run=server"]);
    for (args, fix) in [
        (["spoke", "joined"], r#"kubectl patch spoke joined --type merge -p '{"spec":{"suspended":true}}'"#),
        (["spoke", "restored"], "kubectl patch spoke restored"),
        (["spoke", "old-agent"], "kubectl patch spoke old-agent"),
        (["crd", "spokes.spokegate.io"], "helm uninstall spokegate -n spokegate"),
    ] {
        let refusal = eventually("the policy is in force", || kubectl.fails(args)).await?;
        ensure!(refusal.contains(fix), "{refusal}");
    }
    api.admin().request("DELETE", format!("{SPOKES}?dryRun=All")).send().await?.status_message(403)?;
    kubectl.run(["crd", "managedproxyserviceresolvers.proxy.open-cluster-management.io"]).await?;

    for name in ["joined", "restored", "old-agent"] {
        api.patch(format!("{SPOKES}/{name}"), json!({"spec": {"suspended": true}})).await?;
    }
    api.kubectl()
        .run(["delete", "spoke", "joined", "restored", "old-agent", "by-key", "waiting", "new"])
        .await
        .map(drop)
}

#[tokio::test]
async fn the_hub_needs_a_kubernetes_with_admission_policies() -> Result<()> {
    let helm = Tool::new(tools::pinned("helm")?).args(["template"]).args([folder(Chart::Hub)]);
    assert!(helm.fails(["--kube-version=1.29.9"]).await?.contains(">=1.30"));
    assert!(helm.run(["--kube-version=1.30.0-eks-1"]).await?.contains("kind: ValidatingAdmissionPolicyBinding"));
    Ok(())
}

#[tokio::test]
async fn spokes_outlive_the_release_and_cluster_proxy_keeps_its_crd() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let _only_hub = cluster.hub.lock().await;
    let (api, helm) = (&cluster.api, cluster.helm("spokegate")?);
    cluster.install(Chart::Hub, "spokegate", json!({})).await?;
    let kept = api.apply(spoke("kept")).await?;
    helm.run(["uninstall", "spokegate"]).await?;

    let theirs = json!({
        "metadata": {"annotations": {"meta.helm.sh/release-name": "cluster-proxy"}},
        "spec": {"names": {"categories": ["theirs"]}},
    });
    let theirs = api.patch(RESOLVERS, theirs).await?;
    let notes = cluster.install(Chart::Hub, "spokegate", json!({})).await?;
    ensure!(notes.contains("spokegate join cluster1"), "the notes give no next command: {notes}");
    cluster.install(Chart::Hub, "spokegate", json!({"replicas": 3})).await?;
    helm.run(["uninstall", "spokegate"]).await?;

    assert_eq!(api.get(format!("{SPOKES}/kept")).await?, kept);
    let now = api.get(RESOLVERS).await?;
    assert_eq!(now["spec"], theirs["spec"]);
    for key in ["uid", "annotations", "labels", "deletionTimestamp"] {
        assert_eq!(now["metadata"][key], theirs["metadata"][key], "{key}");
    }
    Ok(())
}

/// Helm 4 applies `crds/` on the server's side, where Helm 3 skips a CRD that exists.
#[tokio::test]
async fn helm_4_installs_both_charts_and_with_skip_crds_leaves_cluster_proxys() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let etcd = Etcd::start(&sandbox)?;
    let api = ApiServer::launch(&sandbox, &etcd, "helm4", ApiOptions::default()).await?;
    let mut theirs = read_yaml(folder(Chart::Hub).join("crds/managedproxyserviceresolvers.yaml"))?;
    theirs["spec"]["versions"][0]["additionalPrinterColumns"].take();
    let theirs = api.apply(theirs).await?;

    let helm = Tool::new(tools::client_file("bin/helm")?).env("KUBECONFIG", &api.kubeconfig);
    for chart in CHARTS {
        let name = format!("spokegate-{}", role(chart));
        let install = helm.clone().args(["upgrade", "--install", "--create-namespace", "-n", &name, &name]);
        let install = install.args([folder(chart)]).stdin(with_required(chart, json!({})).to_string());
        if chart == Chart::Hub {
            let refusal = install.fails(["-f", "-"]).await?;
            ensure!(refusal.contains("conflict"), "{refusal}");
        }
        install.run(["--skip-crds", "-f", "-"]).await?;
        install.run(["--reset-then-reuse-values", "--set=replicas=3", "-f", "-"]).await?;
    }
    assert_eq!(api.get(RESOLVERS).await?["spec"], theirs["spec"]);
    Ok(())
}

fn spoke(name: &str) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": name}})
}
