//! With the gate on, a caller learns only of the clusters that they may reach, at a bounded cost in reviews.

use super::*;

/// Twice what the rate limit lets through in a second.
const UNJOINED: usize = 40;

/// One test, since it counts the hub's reviews.
#[tokio::test]
async fn rule_13_one_review_without_a_name_comes_before_any_for_a_single_cluster() -> Result<()> {
    let issuer = TokenIssuer::start()?;
    let values = json!({
        "gate": {"enabled": true},
        "authentication": {"jwt": [issuer.authenticator], "cacheSeconds": 600},
        "limits": {"reviewsPerSecond": UNJOINED / 2},
    });
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let hub = &fleet.hub_api;
    fleet.hub.configure(json!({})).await?;
    hub.bind(None, "spokegate-connect", "User", "oidc:everywhere").await?;
    hub.bind(None, "view", "Group", "dev").await?;
    grant(hub, "oidc:few", "connect", &["loopback", "s7", "gone"]).await?;
    for number in 0..UNJOINED {
        let name = format!("s{number}");
        eventually("the CRD is served", || label(&fleet, &name, json!({"env": "lab"}))).await?;
    }
    fleet.install_hub().await?;
    fleet.add_cluster_on("loopback", hub).await?;
    fleet.join("loopback").await?;

    let (pod, user) =
        (fleet.hub.pod(0), |name| anyhow::Ok(fleet.client().token(issuer.sign("1", json!({"sub": name}))?)));
    let counted = async |client: &Client, target: &str| {
        let before = pod.metric("spokegate_reviews_total").await?;
        let response = client.get(target).send().await?;
        anyhow::Ok((response, (pod.metric("spokegate_reviews_total").await? - before) as usize))
    };
    let (everywhere, few) = (user("everywhere")?, user("few")?);
    let (list, reviews) = counted(&everywhere, "/_fleet/clusters").await?;
    assert_eq!((names(&list.ok()?).len(), reviews), (UNJOINED + 1, 1));

    let (list, reviews) = counted(&few, "/_fleet/clusters").await?;
    assert_eq!((names(&list.ok()?), reviews), (vec!["loopback", "s7"], 1 + UNJOINED + 1));
    let (list, reviews) = counted(&few, "/_fleet/clusters?labelSelector=env").await?;
    let s7 = json!({"name": "s7", "ready": false, "labels": {"env": "lab"}, "reason": "it has not joined yet"});
    assert_eq!((&list.ok()?["clusters"], reviews), (&json!([s7]), 0));
    assert_eq!(user("nobody")?.get("/_fleet/clusters").send().await?.ok()?["clusters"], json!([]));

    // A query on all of them costs no further review.
    let (list, reviews) = counted(&everywhere, "/_fleet/partial/all/api/v1/namespaces").await?;
    assert_eq!((list.status, reviews), (200, 0));
    // The gate's refusal is the same whether a Spoke has the name or not, and says nothing of its state.
    let warnings = async |selection: &str| {
        let response = few.get(format!("/_fleet/partial/{selection}/api/v1/namespaces")).send().await?;
        anyhow::Ok(response.success()?.header("warning").context("no warning")?.to_owned())
    };
    let (of_all, of_named) = (warnings("all").await?, warnings("only/loopback,gone,s8,s99").await?);
    ensure!(of_all.contains("s7 (not joined)") && !of_all.contains("s8"), "{of_all}");
    ensure!(
        ["gone (not registered)", "s8 (forbidden)", "s99 (forbidden)"].iter().all(|it| of_named.contains(it)),
        "{of_named}"
    );
    Ok(())
}
