//! Bursts of every kind of caller and refusal, cold caches, resets and new configurations, all at once.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use spokegate_tests::*;

use crate::{
    fixture::{CONFIG_MAPS, ECHO_ENTRY, Fixture, next_value, service, single, touch, watch},
    mode::{check_limit, random, sized},
};

const KINDS: usize = 12;

/// Sends one burst with a credential that the gateway has not seen, and returns how many got a 503.
async fn burst(fixture: &Fixture, kind: usize, mut random: StdRng) -> Result<usize> {
    let (fleet, nobody, name) = (&fixture.fleet, fixture.fleet.client(), format!("storm-{}", random.random::<u32>()));
    let hub_account =
        async || anyhow::Ok(nobody.token(fleet.hub_api.service_account_token("default", &name, &[]).await?));
    let own_account = async || {
        anyhow::Ok(nobody.token(fleet.cluster("cluster1").api.service_account_token("demo", &name, &[]).await?))
    };
    let (version, mut headers) = ("/cluster1/version".to_owned(), Vec::new());
    let (client, target, expected) = match kind {
        0 => (nobody.clone(), version, 401),
        1 => (nobody.token(&name), version, 401),
        2 => (hub_account().await?, version, 200),
        3 => (hub_account().await?, "/version".into(), 400),
        4 => (hub_account().await?, service("cluster1", "/").replace("echo", "hidden"), 403),
        5 => (nobody.certificate(&fixture.callers.client(&name, &[])?), version, 200),
        6 => (nobody.token(fixture.issuer.sign("1", json!({"sub": name}))?), version, 200),
        7 => (nobody.token(fixture.issuer.sign(&name, json!({}))?), version, 401),
        8 => (own_account().await?, version, 200),
        9 => (own_account().await?, "/elsewhere/version".into(), 401),
        10 => {
            headers.push(("impersonate-user", name.as_str()));
            (fixture.alice(), version, 403)
        }
        _ => return revoked_watches(fixture, &name, hub_account().await?).await.map(|()| 0),
    };
    // The VM's stack overflowed at about 300.
    let mut burst = client.burst(random.random_range(1..sized(700, 2500)), &target, &headers).await?;
    if random.random_ratio(1, 4) {
        return burst.first_status().await.map(|_| 0);
    }
    let mut statuses = burst.statuses().await?;
    // The API server has limits of its own, and on a busy machine a lookup may time out.
    let (_, _, failed) = (statuses.remove(&expected), statuses.remove(&429), statuses.remove(&503));
    ensure!(statuses.is_empty(), "callers of kind {kind} expected {expected}, and got {statuses:?}");
    Ok(failed.unwrap_or_default())
}

async fn revoked_watches(fixture: &Fixture, name: &str, client: Client) -> Result<()> {
    let user = format!("cluster:hub:system:serviceaccount:default:{name}");
    fixture.fleet.cluster("cluster1").api.bind(Some("demo"), "view", "User", &user).await?;
    let target = format!("/cluster1{CONFIG_MAPS}?watch=1&fieldSelector=metadata.name=none");
    let mut watches = client.burst(400, &target, &[]).await?;
    let open = watches.statuses().await?.get(&200).copied().unwrap_or_default();
    fixture.fleet.hub_api.delete(format!("/api/v1/namespaces/default/serviceaccounts/{name}")).await?;
    ensure!(watches.resets().await? == open);
    Ok(())
}

/// Gives the filters of hub and agent new configurations, until it is dropped.
async fn reconfigure(fixture: &Fixture) -> Result<usize> {
    let spoke =
        json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": "storm"}, "spec": {}});
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(500));
    loop {
        pace.tick().await;
        fixture.fleet.hub_api.apply(spoke.clone()).await?;
        fixture.fleet.expose(format!("{ECHO_ENTRY}\n- {{namespace: demo, service: storm}}")).await?;
        pace.tick().await;
        fixture.fleet.hub_api.delete(format!("{SPOKES}/storm")).await?;
        fixture.fleet.expose(ECHO_ENTRY).await?;
    }
}

#[tokio::test]
async fn concurrent_bursts_get_the_right_responses_and_end_no_unrelated_watch() -> Result<()> {
    let (fixture, _serial) = single().await?;
    fixture.fleet.passing_token("cluster1", "demo", "storm").await?;
    let (mut bystander, mut random, mut failed) = (watch(&fixture.alice(), "storm").stream().await?, random(), 0);
    for round in 0..sized(2, 20) {
        let kinds: Vec<usize> = (0..KINDS).chain((0..4).map(|_| random.random_range(0..KINDS))).collect();
        let bursts = try_join_all(kinds.into_iter().map(|kind| burst(fixture, kind, StdRng::from_rng(&mut random))));
        failed += tokio::select! {
            counts = bursts => counts?.into_iter().sum(),
            error = reconfigure(fixture) => error?,
        };
        touch(fixture, "storm", &round.to_string()).await?;
        assert_eq!(next_value(&mut bystander).await?, round.to_string());
    }
    check_limit("requests that got a 503", failed, 0);
    for pod in [fixture.fleet.hub.pod(0), fixture.agents().pod(0)] {
        assert_eq!(pod.metric("spokegate_filter_failures_total").await?, 0.0);
    }
    Ok(())
}
