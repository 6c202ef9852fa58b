//! `Ready` means that a caller's request would reach the API server and be impersonated.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FLEET, call, new_cluster, wait_until_refused};

/// Waits for the reason, and returns its message once the agent has probed again without a write of the status.
async fn settles_on(fleet: &Fleet, cluster: &Cluster, reason: &str) -> Result<String> {
    let start = Instant::now();
    let message = fleet.wait_for_reason(&cluster.name, "Ready", reason).await?;
    println!("{reason} after {:.1?}", start.elapsed());
    assert_eq!(fleet.wait_for_event(&cluster.name, reason).await?, message);
    let version = async || anyhow::Ok(fleet.spoke(&cluster.name).await?["metadata"]["resourceVersion"].take());
    let before = version().await?;
    // Longer than a probe's timeout, and than the hub's polls of an unready agent are apart.
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!(version().await?, before);
    Ok(message)
}

async fn joined(fleet: &Fleet, cluster: &Cluster) -> Result<()> {
    fleet.join(&cluster.name).await?;
    fleet.wait_for_reason(&cluster.name, "Ready", "Ready").await.map(drop)
}

#[tokio::test]
async fn a_spoke_is_not_ready_while_its_api_server_is_frozen() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = fleet.add_cluster("frozen").await?;
    joined(fleet, &cluster).await?;
    cluster.api.process.signal(Signal::SIGSTOP)?;
    let message = settles_on(fleet, &cluster, "APIServerUnavailable").await;
    cluster.api.process.signal(Signal::SIGCONT)?;
    assert!(message?.contains("its API server does not answer"));
    fleet.wait_for_reason("frozen", "Ready", "Ready").await?;
    call(fleet, "frozen").await?.ok().map(drop)
}

#[tokio::test]
async fn a_spoke_is_not_ready_while_its_agent_may_not_impersonate() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "unbound").await?;
    let only = json!({"users": ["alice"], "groups": ["dev"]});
    cluster.agent.configure(json!({"identity": {"impersonateOnly": only}, "joinBundle": "none yet"})).await?;
    joined(fleet, &cluster).await?;
    let binding = format!("clusterrolebindings/spokegate-impersonator:{}", cluster.agent.namespace);
    cluster.api.delete(format!("/apis/rbac.authorization.k8s.io/v1/{binding}")).await?;
    assert!(settles_on(fleet, &cluster, "ImpersonationFailing").await?.contains("cannot impersonate"));
    cluster.agent.pod(0).wait_until_unready("cannot impersonate").await?;
    cluster.agent.configure(json!({})).await?;
    fleet.wait_for_reason("unbound", "Ready", "Ready").await?;
    call(fleet, "unbound").await?.ok().map(drop)
}

#[tokio::test]
async fn callers_get_no_401_when_the_impersonator_is_deleted_and_made_again() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "recreated").await?;
    joined(fleet, &cluster).await?;
    let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", cluster.agent.namespace);
    let alice = fleet.client().token(fleet.alice());
    let callers = async {
        loop {
            for path in ["version", "api/v1/namespaces/demo/services/web/proxy/"] {
                let response = alice.get(format!("/recreated/{path}")).send().await?;
                ensure!(response.status != 401, "{response:?}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let outage = async {
        cluster.api.delete(format!("{accounts}/spokegate-impersonator")).await?;
        wait_until_refused(fleet, "recreated", "no token").await?;
        // By now the API server's cache of the token has expired too.
        let message = fleet.wait_for_reason("recreated", "Ready", "ImpersonationFailing").await?;
        ensure!(message.contains("spokegate-impersonator"), "{message}");
        cluster.api.create(&accounts, json!({"metadata": {"name": "spokegate-impersonator"}})).await?;
        let start = Instant::now();
        eventually("it serves again", || async { call(fleet, "recreated").await?.ok() }).await?;
        println!("served again after {:.1?}", start.elapsed());
        fleet.wait_for_reason("recreated", "Ready", "Ready").await.map(drop)
    };
    tokio::select! {
        failed = callers => failed,
        done = outage => done,
    }
}

#[tokio::test]
async fn the_api_servers_401_for_the_agents_token_is_a_503_and_that_of_a_server_behind_it_passes() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "rejecting").await?;
    joined(fleet, &cluster).await?;
    let recorder = cluster.recorder.as_ref().context("no recorder")?;
    recorder.respond("/apis/rejected/", |request| async move {
        let mut response = http::Response::builder().status(401);
        if request.uri().path().ends_with("aggregated") {
            response = response.header("x-kubernetes-pf-flowschema-uid", "1");
        }
        response.body(full("theirs")).expect("the head is valid")
    });
    let alice = fleet.client().token(fleet.alice());
    let get = async |path: &str| alice.get(format!("/rejecting/apis/rejected/v1/{path}")).send().await;
    for path in ["things", "things/proxy", "namespaces/proxy/things"] {
        assert!(get(path).await?.status_message(503)?.contains("not to yours"), "{path}");
    }
    for path in ["aggregated", "things/a/proxy/login", "things/a/%70roxy"] {
        let response = get(path).await?;
        assert_eq!((response.status, response.text().as_str()), (401, "theirs"), "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn the_flow_schema_gives_a_hub_service_account_the_priority_level_of_a_local_one() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cluster = new_cluster(fleet, "fair").await?;
    cluster.agent.configure(json!({"identity": {"prefix": "fair:"}, "joinBundle": "none yet"})).await?;
    joined(fleet, &cluster).await?;
    let level = async |client: Client, path: &str| {
        let response = client.get(path).send().await?;
        anyhow::Ok(Value::from(response.header("x-kubernetes-pf-prioritylevel-uid").context("no priority level")?))
    };
    let local = cluster.api.service_account_token("default", "local", &[]).await?;
    let wanted = level(cluster.api.client().token(&local), "/api").await?;
    let token = fleet.hub_api.service_account_token("default", "controller", &[]).await?;
    assert_ne!(level(fleet.client().token(&token), "/fair/api").await?, wanted);

    cluster.agent.configure(json!({"flowSchema": {"enabled": true}})).await?;
    eventually("the FlowSchema applies", || async {
        ensure!(level(fleet.client().token(&token), "/fair/api").await? == wanted);
        Ok(())
    })
    .await?;
    assert_ne!(level(fleet.client().token(fleet.alice()), "/fair/api").await?, wanted);
    Ok(())
}
