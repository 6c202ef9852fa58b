//! The fleet query on real clusters, with unchanged clients.

mod clients;
mod discovery;
mod k9s;
mod kubectl;
mod outages;
mod replicas;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

/// Alice's view of the fleet, without `edge-9`.
const ONLINE: &str = "only/cluster1,cluster2,pci-1";

/// Alice may do anything on `cluster1` and `cluster2`, and only the latter has the CRD `widgets`. `pci-1` forbids
/// her everything, and `edge-9` is offline. Each test keeps to a namespace of its own.
static FLEET: SharedFleet = SharedFleet::with_setup(|| {
    Box::pin(async {
        let builder = Fleet::builder().clusters(2).hub_replicas(2);
        let fleet = builder.agent_values_for("pci-1", json!({"identity": {"prefix": "hub:"}})).start().await?;
        let second = fleet.cluster("cluster2").api.clone();
        second.apply_yaml(include_str!("widgets.yaml")).await?;
        for cluster in fleet.clusters() {
            cluster.api.bind(None, "cluster-admin", "User", "alice").await?;
        }
        fleet.add_cluster_on("pci-1", &second).await?;
        fleet.join("pci-1").await?;
        fleet.join_values("edge-9").await?;
        for pod in fleet.hub.pods() {
            let alice = fleet.client().at(pod.addresses.users).token(fleet.alice());
            let knows_all = || async {
                let response = alice.get("/_fleet/partial/all/api/v1/namespaces").send().await?;
                ensure!(response.header("warning") == Some(&format!("299 - \"{LEFT_OUT}\"")), "{response:?}");
                Ok(())
            };
            eventually("each replica knows the whole fleet", knows_all).await?;
        }
        Ok(fleet)
    })
});

const LEFT_OUT: &str = "left out: edge-9 (offline), pci-1 (forbidden)";

fn kubectl(fleet: &Fleet, selection: &str) -> Tool {
    fleet.kubectl(&format!("_fleet/{selection}"), fleet.alice())
}

fn fleet_kubeconfig(fleet: &Fleet, client: &str, selection: &str) -> Result<PathBuf> {
    let config = kubeconfig("fleet", fleet.users_address, &fleet.ca_file(), json!({"token": fleet.alice()}));
    let config = config.replace(&fleet.url(), &format!("{}/_fleet/{selection}", fleet.url()));
    fleet.file(&format!("{client}.kubeconfig"), config)
}

/// Creates the namespace on both clusters, with a ConfigMap of each name and no other.
async fn twins(fleet: &Fleet, namespace: &str, names: &[&str]) -> Result<()> {
    for cluster in ["cluster1", "cluster2"] {
        let api = &fleet.cluster(cluster).api;
        api.create_namespace(namespace).await?;
        api.delete(format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt")).await?;
        for name in names {
            config_map(fleet, cluster, namespace, name, cluster).await?;
        }
    }
    Ok(())
}

async fn config_map(fleet: &Fleet, cluster: &str, namespace: &str, name: &str, word: &str) -> Result<Value> {
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"word": word}});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"word": word}});
    fleet.cluster(cluster).api.apply(object).await
}

async fn pod(fleet: &Fleet, cluster: &str, namespace: &str, name: &str) -> Result<Value> {
    let api = &fleet.cluster(cluster).api;
    api.create_namespace(namespace).await?;
    api.service_account_token(namespace, "default", &[]).await?;
    let spec = json!({"containers": [{"name": "main", "image": "none"}]});
    api.create(format!("/api/v1/namespaces/{namespace}/pods"), json!({"metadata": {"name": name}, "spec": spec})).await
}

/// The first `count` words of each line.
fn columns(text: &str, count: usize) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().take(count).collect::<Vec<_>>().join(" ")).collect()
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().into_iter().flatten().filter_map(|item| item["metadata"]["name"].as_str()).collect()
}
