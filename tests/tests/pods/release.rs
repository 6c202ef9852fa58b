//! What `make dist` writes. Its image is the one that every other test here runs.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::eventually;

use crate::lab::{
    Lab,
    images::{CLI_ALONE, PRODUCT, release_name},
    network::HUB,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn its_files_have_one_version_and_work_outside_the_checkout(lab: &Lab) -> Result<()> {
    let name = release_name();
    let checked = lab.run("cd ../dist/release && sha256sum --check SHA256SUMS | cut -d: -f1 | LC_ALL=C sort").await?;
    let wanted = [
        format!("{name}-half_close.so"),
        format!("{name}-image.tar"),
        format!("{name}.tar.gz"),
        format!("spokegate-agent-{VERSION}.tgz"),
        format!("spokegate-filter-{VERSION}.wasm"),
        format!("spokegate-hub-{VERSION}.tgz"),
    ];
    ensure!(checked.lines().eq(&wanted), "{checked}");

    let unpack = format!("mkdir unpacked && cd unpacked && tar -xzf ../../dist/release/{name}.tar.gz");
    let printed = lab.run(&format!("{unpack} && ./spokegate --version && ./spokegate status")).await?;
    ensure!(printed.starts_with(&format!("spokegate {VERSION}\n")) && printed.contains("cluster1"), "{printed}");

    for (chart, values) in [("hub", "proxyServer.entrypointAddress=hub.example.com"), ("agent", "clusterName=edge")] {
        let package = format!("../dist/release/spokegate-{chart}-{VERSION}.tgz");
        let rendered = lab.run(&format!("helm template {package} --set {values}")).await?;
        ensure!(rendered.contains(&format!("{PRODUCT}:{VERSION}")), "the {chart} chart names another image");
    }
    Ok(())
}

pub async fn its_cli_runs_in_an_empty_container(lab: &Lab) -> Result<()> {
    const HOST: &str = "spokegate.spokegate.svc";
    let service = lab.get(HUB, "-n spokegate service spokegate").await?;
    let address = service["spec"]["clusterIP"].as_str().context("the gateway has no address")?;
    let container = |name: &str, command: String| {
        json!({
            "name": name, "image": CLI_ALONE, "command": command.split(' ').collect::<Vec<_>>(),
            "volumeMounts": [{"name": "token", "mountPath": "/token"}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        })
    };
    let spec = json!({
        "restartPolicy": "Never",
        "containers": [
            container("credential", format!("/spokegate credential --token-file /token/token --gateway https://{HOST}")),
            container("doctor", format!("/spokegate doctor cluster1 --server https://{HOST}:9092")),
        ],
        "hostAliases": [{"ip": address, "hostnames": [HOST]}],
        "volumes": [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "cli"}, "spec": spec});
    lab.tool("kubectl").stdin(pod.to_string()).run(["create", "-f", "-"]).await?;

    eventually("the CLI has printed a token, and has looked up the gateway", || async {
        let status = &serde_json::from_str::<Value>(&lab.run("kubectl logs cli -c credential").await?)?["status"];
        ensure!(status["token"].is_string() && status["expirationTimestamp"].is_string(), "no token with an expiry");
        let report = lab.run("kubectl logs cli -c doctor").await?;
        ensure!(report.contains(&format!("{HOST} is {address}")), "{report}");
        Ok(())
    })
    .await?;
    lab.run("kubectl delete pod cli --wait=false").await.map(drop)
}
