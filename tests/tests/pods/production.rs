//! A hub as in production: an audit store on volumes, JSON logs, and a user id as OpenShift assigns it.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::eventually;

use crate::{
    lab::{
        Lab,
        network::{CLUSTER1, HUB, Site},
    },
    lifecycle::no_request_fails,
    manual,
    traffic::Operator,
};

const USER_ID: u32 = 1_000_660_000;
/// What a guide writes for the upgrade with the reader's own values.
const UPGRADE: &str = "helm upgrade ...";

/// Upgrades a site's release by the commands in `steps`, with `values` and those that both charts get here, and runs
/// `helm test`.
async fn upgrade_and_test(
    lab: &Lab,
    site: Site,
    chart: &str,
    namespace: &str,
    steps: &str,
    mut values: Value,
) -> Result<()> {
    let kubectl = lab.tool("kubectl").args(["--context", site.name, "-n", namespace]);
    // No cluster DNS runs here, so an alias leads from the name that the test looks up to the pod.
    let spec = json!({"selector": {"app.kubernetes.io/name": chart}, "ports": [{"port": 9090}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "health"}, "spec": spec});
    let create = kubectl.clone().stdin(service.to_string());
    let address = create.run(["create", "-f", "-", "--output=jsonpath={.spec.clusterIP}"]).await?;
    values["hostAliases"] = json!([{"ip": address, "hostnames": [format!("{chart}-test.{namespace}.svc")]}]);
    values["replicas"] = json!(1);
    values["logging"] = json!({"format": "json"});
    values["envoy"] = json!({"logLevel": "info", "drainGrace": "5s"});
    values["serviceIPFamilyPolicy"] = json!("PreferDualStack");
    values["podSecurityContext"] = json!({"runAsUser": USER_ID, "runAsGroup": 0, "fsGroup": USER_ID});

    let helm = format!("helm --kube-context {} -n {namespace}", site.name);
    let values = lab.sandbox.file(&format!("{chart}.json"), values.to_string())?;
    let upgrade =
        format!("{helm} upgrade {chart} charts/{chart} --reset-then-reuse-values --wait -f {}", values.display());
    lab.run(&steps.replace(UPGRADE, &upgrade)).await?;
    let selector = format!("--selector=app.kubernetes.io/name={chart}");
    let pod = eventually("the old pods are gone", || async {
        let pods = kubectl.run(["get", "pods", &selector, "--output=name"]).await?;
        ensure!(pods.lines().count() == 1, "{pods}");
        Ok(pods.trim().to_owned())
    })
    .await?;
    let tested = lab.run(&format!("{helm} test {chart} --logs")).await?;
    ensure!(tested.contains(&format!("{address} is ready")), "{tested}");

    let log = kubectl.run(["logs", &pod, "--all-containers"]).await?;
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).with_context(|| line.to_owned())).collect::<Result<_>>()?;
    ensure!(lines.iter().any(|line| line["target"] == "main"), "no line is Envoy's: {log}");

    // All else here uses IPv4. A pod has IPv6 on loopback unless the kernel has none at all.
    let port = if chart == "spokegate-hub" { "9092 8091 9090" } else { "9090" };
    let dial =
        format!("id -u; ! grep -q ' lo$' /proc/net/if_inet6 || for port in {port}; do nc ::1 $port -e true; done");
    let user = kubectl.run(["exec", &pod, "-c", "sidecar", "--", "sh", "-ec", &dial]).await?;
    ensure!(user.trim() == USER_ID.to_string(), "{user}");
    Ok(())
}

pub async fn both_charts_pass_helm_test_with_a_random_user_id_a_store_and_json_logs(lab: &Lab) -> Result<()> {
    // One for the spool, and one for the store. They belong to root, as a cloud's new volumes do.
    for name in ["first", "second"] {
        let path = lab.sandbox.path(&format!("volumes/{name}"));
        fs::create_dir_all(&path)?;
        let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [HUB.name]});
        let spec = json!({
            "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        });
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
        lab.tool("kubectl").stdin(volume.to_string()).run(["create", "-f", "-"]).await?;
    }
    let spool = json!({"persistent": true, "uploadInterval": "1s"});
    let hub = json!({
        "audit": {"store": "file:///var/lib/spokegate/audit", "folder": {"volume": null}, "spool": spool},
        "tlsConfig": {"minTLSVersion": "VersionTLS13"},
    });
    let (steps, operator) = (manual::scripts("Keep records in a bucket")?.concat(), Operator::new(lab).await?);
    let move_to_a_stateful_set = upgrade_and_test(lab, HUB, "spokegate-hub", "spokegate", &steps, hub);
    no_request_fails(&operator.client, "cluster1", move_to_a_stateful_set).await?;
    upgrade_and_test(lab, CLUSTER1, "spokegate-agent", "spokegate-agent", UPGRADE, json!({})).await?;
    a_record_outlives_the_hubs_pod(lab, &operator).await
}

async fn a_record_outlives_the_hubs_pod(lab: &Lab, operator: &Operator) -> Result<()> {
    eventually("the agent is back", || operator.run(lab, "kubectl get namespace default")).await?;
    operator.run(lab, "kubectl create configmap audited").await?;
    lab.run("kubectl -n spokegate delete pod spokegate-hub-0").await?;
    eventually("the store has the record", || async {
        let records = lab.run("spokegate audit --verb create --resource configmaps -o json").await?;
        ensure!(records.contains(r#""status":201"#) && records.contains(":operator"), "{records}");
        Ok(())
    })
    .await
}
