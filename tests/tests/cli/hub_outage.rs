//! `doctor` and `status` tell a failure of the hub from that of a cluster.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Signal, eventually};

use crate::{
    cli_as_alice,
    doctor::{assert_says, diagnose},
};

async fn wait_until_status_says(fleet: &Fleet, cause: &str) -> Result<()> {
    let text = eventually("status reports the hub", || async {
        let text = fleet.spokegate().run(["status"]).await?;
        ensure!(text.contains("No hub replica can serve") && text.contains(cause), "{text}");
        Ok(text)
    })
    .await?;
    assert!(text.contains("0 of 1 ready") && text.contains("HubUnavailable"), "{text}");
    let json: Value = serde_json::from_str(&fleet.spokegate().run(["status", "-o", "json"]).await?)?;
    assert!(json["hub"]["serving"] == false && json["clusters"][0]["ready"] == false, "{json}");
    Ok(())
}

#[tokio::test]
async fn a_frozen_sidecar_a_stopped_api_server_and_a_lost_ca_are_told_apart() -> Result<()> {
    let fleet = Fleet::builder().start().await?;
    let (admin, alice, hub) = (fleet.spokegate(), cli_as_alice(&fleet)?, fleet.hub.pod(0));
    fleet.wait_for_reason("cluster1", "Ready", "Ready").await?;

    // Once only: the first answer after the freeze must be right.
    hub.sidecar.signal(Signal::SIGSTOP)?;
    let report = alice.output(["doctor", "cluster1"]).await?.stdout;
    hub.sidecar.signal(Signal::SIGCONT)?;
    assert!(
        report.contains("FAIL  the hub's sidecar is frozen") && report.contains("ask an admin of the hub"),
        "{report}"
    );
    diagnose(&alice, &["cluster1"], Value::Null).await?;

    let api = &fleet.cluster("cluster1").api;
    api.process.kill();
    assert_says(&diagnose(&alice, &["cluster1"], "APIServerUnavailable").await?, "admin of the managed cluster");
    fleet.wait_for_reason("cluster1", "Ready", "APIServerUnavailable").await?;
    assert_says(&diagnose(&admin, &["cluster1"], "APIServerUnavailable").await?, "the agent cannot serve");
    api.start().await?;
    fleet.wait_for_reason("cluster1", "Ready", "Ready").await?;

    // Its Envoy keeps listening, and no agent can connect.
    hub.sidecar.kill();
    fleet.hub_api.delete(fleet.secret_path("spokegate-fleet-ca")).await?;
    hub.sidecar.start()?;
    wait_until_status_says(&fleet, "not serving: the Secret spokegate-fleet-ca is missing").await?;
    for cli in [&alice, &admin] {
        assert_says(&diagnose(cli, &["cluster1"], "HubUnavailable").await?, "spokegate-fleet-ca is missing");
    }

    // In a cluster, the Service sends no caller to a pod that is not ready.
    hub.kill();
    diagnose(&admin, &["cluster1"], "HubUnavailable").await?;
    let slice = json!({
        "metadata": {"name": "peers", "labels": {"kubernetes.io/service-name": "spokegate-peers"}},
        "addressType": "FQDN",
        "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": true, "serving": false}}],
    });
    fleet.hub_api.create("/apis/discovery.k8s.io/v1/namespaces/spokegate/endpointslices", slice).await?;
    wait_until_status_says(&fleet, "spokegate-fleet-ca is missing").await?;
    assert_says(&diagnose(&admin, &["cluster1"], "HubUnavailable").await?, "no hub replica can serve");
    assert_says(&diagnose(&alice, &["cluster1"], "GatewayUnreachable").await?, "ask an admin of the hub");
    Ok(())
}
