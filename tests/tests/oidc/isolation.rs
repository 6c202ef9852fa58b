//! Unknown `kid`s and key rotations affect no other caller.

use std::time::Duration;

use futures::future::try_join_all;

use super::{issuer::Key, *};

/// A hub with no cluster and two issuers.
async fn start(mut values: Value) -> Result<(Fleet, Issuer, Issuer)> {
    let ca = Authority::new("issuers")?;
    let issuers = [Issuer::start(&ca)?, Issuer::start(&ca)?];
    let rules = |issuer: &Issuer| {
        json!({
            "issuer": {"url": issuer.url, "certificateAuthority": ca.pem, "audiences": ["gateway"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
        })
    };
    values["authentication"]["jwt"] = issuers.iter().map(rules).collect();
    let [one, other] = issuers;
    Ok((Fleet::builder().clusters(0).hub_values(values).start().await?, one, other))
}

/// With no cluster, an authenticated caller gets the error for an unknown cluster.
async fn authenticates(fleet: &Fleet, token: &str) -> Result<()> {
    let message = fleet.client().token(token).get("/cluster1/version").send().await?.status_message(503)?;
    ensure!(message.contains("is not registered"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_flood_of_unknown_kids_refuses_no_other_caller_and_a_rotation_is_picked_up() -> Result<()> {
    let limits = json!({"streamsPerCluster": 200, "pendingReviews": 50, "reviewsPerSecond": 50});
    let (fleet, flooded, other) = start(json!({"limits": limits})).await?;
    let client = fleet.client().http2();
    let connections = [client.connect().await?, client.connect().await?];
    // More clients than may wait for lookups. Many share a `kid`, and so a callout.
    let send = async |number: usize| -> Result<()> {
        let mut connection = connections[number % 2].share().expect("it is HTTP/2");
        for round in 0.. {
            let header = json!({"alg": "ES256", "kid": format!("unknown-{round}-{}", number % 20)});
            let token = format!("{}.AAAA", issuer::unsigned(&header, &flooded.claims(json!({}))));
            let response = client.token(token).get("/cluster1/version").send_on(&mut connection).await?;
            ensure!(matches!(response.status, 401 | 429 | 503), "{response:?}");
            if response.status == 429 {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        Ok(())
    };
    // Every token is new, so none is exempt from a limit.
    let others_get_in = async |round: usize| {
        for number in 0..10 {
            let account = fleet.hub_api.service_account_token("default", &format!("a{round}-{number}"), &[]).await?;
            for token in [account, flooded.token(json!({}))?, other.token(json!({}))?] {
                authenticates(&fleet, &token).await?;
                tokio::time::sleep(Duration::from_millis(40)).await;
            }
        }
        anyhow::Ok(())
    };
    let callers = async {
        others_get_in(0).await?;
        for (issuer, id) in [(&other, "first-try"), (&flooded, "retried")] {
            let key = Key::new(id)?;
            issuer.publish(&[issuer.key.public(), key.public()]);
            let token = key.sign(&issuer.claims(json!({})))?;
            match id {
                "first-try" => authenticates(&fleet, &token).await?,
                _ => eventually_within(Duration::from_secs(20), id, || authenticates(&fleet, &token)).await?,
            }
        }
        flooded.hang();
        others_get_in(1).await
    };
    for issuer in [&flooded, &other] {
        authenticates(&fleet, &issuer.token(json!({}))?).await?;
    }
    tokio::select! {
        outcome = try_join_all((0..260).map(send)) => outcome.map(drop),
        outcome = callers => outcome,
    }
}

#[tokio::test]
async fn a_key_change_stops_that_keys_tokens_at_once_and_keeps_all_other_cached_results() -> Result<()> {
    let (fleet, rotating, other) = start(json!({"authentication": {"cacheSeconds": 300}})).await?;
    let (removed, replaced, added) = (Key::new("removed")?, Key::new("replaced")?, Key::new("added")?);
    rotating.publish(&[rotating.key.public(), removed.public(), replaced.public()]);
    let withdrawn = [removed.sign(&rotating.claims(json!({})))?, replaced.sign(&rotating.claims(json!({})))?];
    let kept = [rotating.token(json!({}))?, other.token(json!({}))?, fleet.alice().into()];
    for token in withdrawn.iter().chain(&kept) {
        authenticates(&fleet, token).await?;
    }

    rotating.publish(&[rotating.key.public(), Key::new("replaced")?.public(), added.public()]);
    authenticates(&fleet, &added.sign(&rotating.claims(json!({})))?).await?;
    for token in &withdrawn {
        fleet.client().token(token).get("/cluster1/version").send().await?.status_message(401)?;
    }
    let misses = async || fleet.hub.pod(0).envoy_admin("/stats?filter=authentications.*miss").await;
    let before = misses().await?;
    for token in &kept {
        authenticates(&fleet, token).await?;
    }
    assert!(!before.is_empty());
    assert_eq!(misses().await?, before);
    Ok(())
}
