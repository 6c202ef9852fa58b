//! The real fleet API between the two listeners: which clusters a URL selects, what a failure reveals, and the bound on
//! fan-out.

use std::time::SystemTime;

use super::*;

const ACCOUNTS: &str = "/api/v1/namespaces/demo/serviceaccounts";

/// The clusters of the ServiceAccount `selected` in a list, and the list's warnings.
async fn clusters_of(client: &Client, selection: &str) -> Result<(Vec<String>, String)> {
    let response = client.get(format!("/_fleet/{selection}{ACCOUNTS}")).send().await?;
    let list = response.ok()?;
    let names = list["items"].as_array().into_iter().flatten().filter_map(|item| item["metadata"]["name"].as_str());
    let mut clusters: Vec<String> = names.filter_map(|name| name.strip_prefix("selected@")).map(Into::into).collect();
    clusters.sort();
    Ok((clusters, format!("{:?}", response.headers.get_all("warning").iter().collect::<Vec<_>>())))
}

#[tokio::test]
async fn each_selection_reaches_its_clusters_and_no_name_is_dropped_in_silence() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (lister, _) = clusters::lister(fixture).await?;
    fixture.fleet.cluster("cluster1").api.service_account_token("demo", "selected", &[]).await?;
    let by_label = format!("labels/{}", BASE64_URL_SAFE_NO_PAD.encode("env=prod"));
    for selection in ["only/cluster1", "set/blue", &by_label] {
        assert_eq!(clusters_of(&lister, selection).await?, (vec!["cluster1".into()], "[]".into()), "{selection}");
    }
    for (name, cause) in [("typo", "not registered"), ("waiting", "not joined")] {
        let refusal =
            lister.get(format!("/_fleet/only/cluster1,{name}{ACCOUNTS}")).send().await?.status_message(503)?;
        let (clusters, warnings) = clusters_of(&lister, &format!("partial/only/cluster1,{name}")).await?;
        assert_eq!(clusters, ["cluster1"]);
        ensure!([refusal, warnings].iter().all(|text| text.contains(&format!("{name} ({cause})"))), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn rule_13_a_query_reveals_no_label_and_no_cause_to_a_caller_who_may_not_list_spokes() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    clusters::lister(fixture).await?;
    let user = fixture.user("otto")?;
    for selection in ["set/blue".into(), "set/none".into(), format!("labels/{}", BASE64_URL_SAFE_NO_PAD.encode("env"))]
    {
        let refusal = user.get(format!("/_fleet/{selection}{ACCOUNTS}")).send().await?.status_message(403)?;
        ensure!(refusal.contains("\"list\" on spokes") && !refusal.contains("cluster1"), "{refusal}");
    }
    let (_, warnings) = clusters_of(&user, "partial/only/cluster1,waiting").await?;
    ensure!(warnings.contains("waiting (offline)"), "{warnings}");
    Ok(())
}

#[tokio::test]
async fn rule_13_fan_out_has_a_bound_for_each_caller() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (user, target) = (fixture.user("fanny")?, format!("/_fleet/only/cluster1{CONFIG_MAPS}"));
    let mut watches = Vec::new();
    for _ in 0..4 {
        watches.push(user.get(format!("{target}?watch=1")).stream().await?);
    }
    assert!(watches.iter().all(|watch| watch.status == 200));
    eventually("the watches hold every permit", || async {
        let response = user.get(&target).send().await?;
        ensure!(response.status >= 429 && response.text().contains("fleet.streamsPerCaller"), "{response:?}");
        Ok(())
    })
    .await?;
    fixture.user("frugal")?.get(&target).send().await?.ok()?;
    drop(watches);
    eventually("the permits come back", || async { user.get(&target).send().await?.ok() }).await.map(drop)
}

#[tokio::test]
async fn a_fleet_watch_ends_cleanly_when_its_token_expires() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let expiry = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 8;
    let user = fixture.user("eve")?.token(fixture.issuer.sign("1", json!({"sub": "eve", "exp": expiry}))?);
    let watch = user.get(format!("/_fleet/only/cluster1{CONFIG_MAPS}?watch=1")).send().await?;
    ensure!(watch.status == 200 && !watch.text().contains("ERROR"), "{watch:?}");
    assert!(SystemTime::UNIX_EPOCH.elapsed()?.as_secs() >= expiry);
    Ok(())
}
