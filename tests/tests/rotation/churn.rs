//! Renewals, rotations and changes of the client CAs, all at once and under load.

use std::{
    cell::Cell,
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;

use crate::{join_all, rotate_ca, status};

/// A leaf is renewed with a third of this left, which must cover a stall of a busy machine.
const LIFETIME: &str = "30s";
const CONFIG_MAPS: &str = "/edge/api/v1/namespaces/demo/configmaps";

#[tokio::test]
async fn twenty_renewals_three_rotations_and_twenty_bundle_changes_fail_no_request() -> Result<()> {
    let lifetimes = json!({"hubLifetime": LIFETIME, "agentLifetime": LIFETIME, "servingLifetime": LIFETIME});
    let builder = Fleet::builder().clusters(0).hub_replicas(2).agent_replicas(2);
    let fleet = builder.hub_values(json!({"certificates": lifetimes})).start().await?;
    let (api, echo) = (&fleet.hub_api, Recorder::http()?);
    api.create_namespace("demo").await?;
    api.bind(Some("demo"), "edit", "User", "alice").await?;
    api.external_service("demo", "echo", echo.port()).await?;
    fleet.expose("- {namespace: demo, service: echo, protocol: http, access: authenticated}").await?;
    join_all(&fleet, &["edge"]).await?;

    let steady = Authority::new("steady")?;
    let by_certificate = fleet.client().certificate(&steady.client("alice", &[])?);
    trust_callers_of(&fleet, "steady", &steady).await?;
    let by_token = fleet.client().token(fleet.alice());
    let service = format!("/edge/api/v1/namespaces/demo/services/http:echo:{}/proxy-service/", echo.port());
    let mut upgraded = eventually("the Service echoes", || by_token.post(&service).upgrade("SPDY/3.1")).await?;
    let mut watch =
        by_token.get(format!("{CONFIG_MAPS}?watch=true&fieldSelector=metadata.name=pulse")).stream().await?;
    api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "pulse", "namespace": "demo"}}))
        .await?;
    watch.next_json().await?;
    let pods = [fleet.hub.pods(), fleet.cluster("edge").agent.pods()].concat();
    let pids = || pods.iter().map(|pod| (pod.sidecar.pid(), pod.envoy.pid())).collect::<Vec<_>>();
    let (pids_before, issued_before) = (pids(), leaves_issued(&fleet).await?);

    let requests = Cell::new(0_u64);
    let load = async |client: &Client, fresh: bool| -> Result<()> {
        let mut connection = client.connect().await?;
        loop {
            let call = client.get(CONFIG_MAPS);
            let answer = if fresh { call.send().await } else { call.send_on(&mut connection).await };
            answer.and_then(|answer| answer.ok()).with_context(|| format!("at {:?}", SystemTime::now()))?;
            requests.set(requests.get() + 1);
            tokio::time::sleep(Duration::from_millis(if fresh { 100 } else { 20 })).await;
        }
    };
    let streams = async {
        for beat in 0_u64.. {
            by_token
                .request(http::Method::PATCH, format!("{CONFIG_MAPS}/pulse"))
                .header("content-type", "application/merge-patch+json")
                .body(json!({"data": {"beat": beat.to_string()}}).to_string())
                .send()
                .await?
                .ok()?;
            ensure!(watch.next_json().await.context("the watch broke")?["object"]["data"]["beat"] == beat.to_string());
            echoes(&mut upgraded).await.context("the upgraded stream broke")?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    };
    let rotations = async {
        let mut issuers = BTreeSet::from([status(&fleet, "edge", "certificateIssuer").await?]);
        for _ in 0..3 {
            let signer = rotate_ca(&fleet, &[]).await?["signer"].clone();
            let issuer = status(&fleet, "edge", "certificateIssuer").await?;
            ensure!(signer == issuer && issuers.insert(issuer), "the agent's leaf is not of a new CA");
        }
        Ok(())
    };
    let bundle_changes = async {
        for round in 0..20 {
            trust_callers_of(&fleet, "changing", &Authority::new(&format!("round {round}"))?).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    };
    // Rotations renew too, so leave some renewals to the timer alone.
    let renewals = async {
        rotations.await?;
        let expiry = status(&fleet, "edge", "certificateExpiry").await?;
        eventually("20 leaves are renewed", || async {
            ensure!(status(&fleet, "edge", "certificateExpiry").await? > expiry);
            let renewed = leaves_issued(&fleet).await? - issued_before;
            ensure!(renewed >= 20.0, "{renewed} so far");
            Ok(())
        })
        .await
    };
    let pooled = by_token.clone().http2();
    tokio::select! {
        failed = async { tokio::try_join!(load(&pooled, false), load(&by_certificate, true), streams) } => failed.map(drop)?,
        done = async { tokio::try_join!(renewals, bundle_changes) } => done.map(drop)?,
    }

    echoes(&mut upgraded).await.context("the upgraded stream broke")?;
    assert_eq!(pids(), pids_before);
    assert!(pods.iter().all(|pod| pod.sidecar.is_running() && pod.envoy.is_running()));
    assert!(requests.get() > 200, "{} requests are no load", requests.get());
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
    for (pod, certificate) in
        [(&pods[0], "ca"), (&pods[0], "hub"), (&pods[0], "agent"), (&pods[2], "ca"), (&pods[2], "agent")]
    {
        let series = format!("spokegate_fleet_certificate_expiry_timestamp_seconds{{certificate=\"{certificate}\"}}");
        assert!(pod.metric(&series).await? > now, "{series} of {}", pod.name);
    }
    println!("{} requests, {} leaves", requests.get(), leaves_issued(&fleet).await? - issued_before);
    Ok(())
}

/// Puts the CA in the labelled ConfigMap `source`, and waits until every replica accepts its certificates.
async fn trust_callers_of(fleet: &Fleet, source: &str, authority: &Authority) -> Result<()> {
    let metadata =
        json!({"name": source, "namespace": fleet.hub.namespace, "labels": {"spokegate.io/client-ca": "true"}});
    let data = json!({"ca.crt": authority.pem});
    fleet.hub_api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;
    let caller = fleet.client().certificate(&authority.client("alice", &[])?);
    for pod in fleet.hub.pods() {
        let caller = caller.clone().at(pod.addresses.users);
        eventually("the new CA is in force", || async { caller.get(CONFIG_MAPS).send().await?.ok() }).await?;
    }
    Ok(())
}

/// Hub and agent leaves. A replica that was never leader has signed no agent's.
async fn leaves_issued(fleet: &Fleet) -> Result<f64> {
    let series = |of: &str| format!("spokegate_fleet_certificates_issued_total{{certificate=\"{of}\"}}");
    let mut issued = 0.0;
    for pod in fleet.hub.pods() {
        issued += pod.metric(&series("hub")).await? + pod.metric(&series("agent")).await.unwrap_or_default();
    }
    Ok(issued)
}
