//! Install, join, upgrade and uninstall.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Client, eventually};

use crate::{
    lab::{
        ADMIN, Lab,
        images::PRODUCT,
        network::{CLUSTER1, HUB},
    },
    manual::follow,
    traffic::Operator,
};

pub async fn the_install_page_works_from_empty_clusters_to_kubectl_get_pods(lab: &Lab) -> Result<()> {
    follow(lab, "Install the hub").await?;
    follow(lab, "Add a cluster").await?;
    let printed = follow(lab, "Use it").await?;
    ensure!(printed.contains(ADMIN) && printed.contains("spokegate-agent-"), "{printed}");
    ensure!(!printed.contains("spokegate-hub-"), "those are the hub's pods: {printed}");
    no_container_has_restarted(lab).await
}

async fn no_container_has_restarted(lab: &Lab) -> Result<()> {
    for (site, namespace) in [(HUB, "spokegate"), (CLUSTER1, "spokegate-agent")] {
        let kubectl = lab.tool("kubectl").args(["--context", site.name, "-n", namespace]);
        let counts = kubectl.run(["get", "pods", "--output=jsonpath={..restartCount}"]).await?;
        ensure!(counts.split(' ').all(|count| count == "0"), "restarts on {}: {counts}", site.name);
    }
    Ok(())
}

pub async fn the_hub_manages_itself_as_loopback(lab: &Lab) -> Result<()> {
    let printed = follow(lab, "Let the hub manage itself").await?;
    ensure!(printed.contains("spokegate-hub-"), "{printed}");
    Ok(())
}

pub async fn a_direct_agent_joins_before_it_is_ready_and_restarts_with_no_failed_request(lab: &Lab) -> Result<()> {
    // No cluster DNS runs here, so the Spoke can name the Service only once it has an address.
    lab.run(&format!(
        r#"spokegate join near -o json > near.json
           helm install agent charts/spokegate-agent -n near --create-namespace -f near.json \
             --set image.repository={PRODUCT},service.enabled=true,envoy.drainGrace=5s \
             --set proxy.httpsProxy=http://127.0.0.1:1
           address=$(kubectl -n near get service spokegate-agent -o jsonpath={{.spec.clusterIP}})
           kubectl patch spoke near --type merge -p "{{\"spec\": {{\"transport\": \"direct\", \"direct\": {{\"address\": \"$address:7443\"}}}}}}"
           kubectl wait spoke/near --for condition=Ready --timeout 80s"#
    ))
    .await?;
    // The proxy is unreachable, so no tunnel was used.
    let client = Operator::new(lab).await?.client;
    client.get("/near/version").send().await?.ok()?;
    let restart = "kubectl -n near rollout status deployment/spokegate-agent
                   old=$(kubectl -n near get pods -o name)
                   kubectl -n near rollout restart deployment/spokegate-agent
                   kubectl -n near wait --for delete --timeout 80s $old";
    no_request_fails(&client, "near", lab.run(restart)).await?;
    lab.run("helm -n near uninstall agent").await.map(drop)
}

/// Reads and writes for as long as `change` takes. The gateway may retry a read, but never a write.
pub async fn no_request_fails<T>(
    client: &Client,
    cluster: &str,
    change: impl Future<Output = Result<T>>,
) -> Result<()> {
    let (mut sent, mut failures) = (0, Vec::new());
    let load = async {
        loop {
            let call = match sent % 2 {
                0 => client.get(format!("/{cluster}/version")),
                _ => {
                    client.post(format!("/{cluster}/apis/authentication.k8s.io/v1/selfsubjectreviews")).json(&json!({}))
                }
            };
            failures.extend(call.send().await.and_then(|answer| answer.success().map(drop)).err());
            sent += 1;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        changed = change => changed?,
        never = load => never,
    };
    ensure!(failures.is_empty(), "{} of {sent} requests failed, first: {:?}", failures.len(), failures[0]);
    Ok(())
}

/// The two CAs and the agent's key. Nothing that follows an install may change them.
async fn keys(lab: &Lab) -> Result<[Value; 3]> {
    let keys = [
        lab.get(HUB, "-n spokegate configmap spokegate-fleet-ca").await?["data"]["ca.crt"].take(),
        lab.get(HUB, "-n spokegate configmap spokegate-ca").await?["data"]["ca.crt"].take(),
        lab.get(CLUSTER1, "-n spokegate-agent secret spokegate-agent-identity").await?["data"]["tls.key"].take(),
    ];
    ensure!(keys.iter().all(Value::is_string), "a CA or the agent's key is not where it should be");
    Ok(keys)
}

pub async fn an_upgrade_keeps_the_ca_and_the_agents_identity_and_fails_no_request(lab: &Lab) -> Result<()> {
    let before = keys(lab).await?;
    let operator = Operator::new(lab).await?;
    follow(lab, "Upgrade").await?;

    // The version is the same, so it takes a change to replace the pods. The agent loses its used
    // bundle, gains a replica, takes a user id as OpenShift would assign, and does it all through itself.
    let upgrade = async {
        let old_pods_end = "kubectl wait --for delete --timeout 80s $old";
        let hub = format!(
            "old=\"-n spokegate $(kubectl -n spokegate get pods -o name)\"
             helm upgrade spokegate-hub charts/spokegate-hub -n spokegate --reset-then-reuse-values --wait \
               --set podAnnotations.release=next
             {old_pods_end}"
        );
        lab.run(&hub).await?;
        let agent = format!(
            "old=\"-n spokegate-agent $(kubectl -n spokegate-agent get pods -o name)\"
             helm upgrade spokegate-agent charts/spokegate-agent -n spokegate-agent --reset-then-reuse-values --wait \
               --set joinBundle=,replicas=2,podSecurityContext.runAsUser=1000660000,podSecurityContext.runAsGroup=0 \
               --set envoy.drainGrace=5s
             {old_pods_end}"
        );
        operator.run(lab, &agent).await
    };
    no_request_fails(&operator.client, "cluster1", upgrade).await?;
    ensure!(keys(lab).await? == before, "the upgrade changed a CA or the agent's key");
    no_container_has_restarted(lab).await
}

pub async fn a_wrong_used_or_expired_bundle_says_which_in_log_and_readiness(lab: &Lab) -> Result<()> {
    lab.run(
        "helm get values spokegate-agent --kube-context cluster1 -n spokegate-agent --revision 1 -o yaml > used.yaml
         spokegate join other > other.yaml
         helm upgrade spokegate-hub charts/spokegate-hub -n spokegate --reset-then-reuse-values --wait \
           --set certificates.joinLifetime=5s",
    )
    .await?;
    // Any replica may write the bundle, so none with the old lifetime may be left.
    eventually("the old replicas are gone", || async {
        let leaving = lab.run("kubectl -n spokegate get pods -o jsonpath={..deletionTimestamp}").await?;
        ensure!(leaving.is_empty(), "still there");
        Ok(())
    })
    .await?;
    lab.run("spokegate join late > expired.yaml").await?;

    let cases = [
        ("damaged", "--set clusterName=other,joinBundle=bm90IGEgYnVuZGxl", "is wrong"),
        ("misplaced", "-f other.yaml --set clusterName=another", "wrong: it is for other"),
        ("used", "-f used.yaml", "has been used"),
        ("expired", "-f expired.yaml", "bundle expired at"),
    ];
    for (namespace, values, says) in cases {
        if namespace == "expired" {
            let expired = || async { lab.run("(( $(date +%s) > $(stat -c %Y expired.yaml) + 5 ))").await };
            eventually("the bundle has expired", expired).await?;
        }
        let helm = format!("helm --kube-context cluster1 -n {namespace}");
        let image = format!("--set image.repository={PRODUCT},envoy.drainGrace=1s");
        lab.run(&format!("{helm} install agent charts/spokegate-agent --create-namespace {image} {values}")).await?;
        eventually(&format!("the agent with the {namespace} bundle says {says:?}"), || async {
            let pod = lab.get(CLUSTER1, &format!("-n {namespace} pods")).await?["items"][0].take();
            let address = pod["status"]["podIP"].as_str().context("no address yet")?.parse()?;
            let readiness = Client::plain(SocketAddr::new(address, 9090)).get("/readyz").send().await?;
            ensure!(readiness.status == 503 && readiness.text().contains(says), "{readiness:?}");
            let log =
                lab.run(&format!("kubectl --context cluster1 -n {namespace} logs deploy/spokegate-agent")).await?;
            ensure!(log.contains(says), "{log}");
            Ok(())
        })
        .await?;
        lab.run(&format!("{helm} uninstall agent")).await?;
    }
    Ok(())
}

pub async fn installing_the_hub_again_does_not_orphan_the_fleet(lab: &Lab) -> Result<()> {
    let before = keys(lab).await?;
    follow(lab, "Uninstall the hub").await?;
    lab.run("kubectl -n spokegate wait --for delete pods --all --timeout 80s; kubectl get spoke cluster1").await?;
    follow(lab, "Install the hub").await?;
    // With the kubeconfig from before.
    eventually("the agent is back", || lab.run("kubectl --kubeconfig fleet.kubeconfig --context cluster1 get pods"))
        .await?;
    ensure!(keys(lab).await? == before, "the new install changed a CA or the agent's key");
    Ok(())
}

pub async fn either_container_recovers_independently(lab: &Lab) -> Result<()> {
    let operator = Operator::new(lab).await?;
    lab.run("kubectl -n spokegate scale deployment/spokegate-hub --replicas 1").await?;
    lab.run("kubectl --context cluster1 -n spokegate-agent scale deployment/spokegate-agent --replicas 1").await?;
    for (site, namespace) in [(HUB, "spokegate"), (CLUSTER1, "spokegate-agent")] {
        let kubectl = lab.tool("kubectl").args(["--context", site.name, "-n", namespace]);
        let pod = eventually("one pod is left", || async {
            let pods = kubectl.run(["get", "pods", "--output=name"]).await?;
            ensure!(pods.lines().count() == 1, "{pods}");
            Ok(pods.trim().to_owned())
        })
        .await?;
        let restarts = "--output=jsonpath={.status.containerStatuses[0].restartCount} \
                        {.status.initContainerStatuses[0].restartCount} {..conditions[?(@.type=='Ready')].status}";
        for (container, wanted) in [("envoy", "1 0 True"), ("sidecar", "1 1 True")] {
            // The exec may die with the container.
            kubectl.output(["exec", &pod, "--container", container, "--", "kill", "1"]).await?;
            eventually(&format!("{container} is back in {pod}"), || async {
                let seen = kubectl.run(["get", &pod, restarts]).await?;
                ensure!(seen == wanted, "restarts of Envoy and sidecar, and readiness: {seen}");
                operator.client.get("/cluster1/api/v1/namespaces/default").send().await?.ok()
            })
            .await?;
        }
    }
    Ok(())
}

pub async fn a_removed_cluster_joins_again_by_its_public_key(lab: &Lab) -> Result<()> {
    let operator = Operator::new(lab).await?;
    follow(lab, "Remove a cluster").await?;
    operator.client.get("/cluster1/version").send().await?.status_message(503)?;
    follow(lab, "Join by public key").await?;
    operator.client.get("/cluster1/version").send().await?.ok().map(drop)
}
