//! A hub whose CRD comes late, and a paced rollout of its AddOnDeploymentConfig.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{ApiServer, Fleet, eventually, ocm::*};

use crate::fixture::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// The clusters whose agent is to run on this pool.
async fn on_pool(api: &ApiServer, pool: &str) -> Result<Vec<&'static str>> {
    let mut found = Vec::new();
    for name in NAMES {
        let work = api.get(work_path(name)).await.unwrap_or_default();
        let selector = manifest(&work, "Deployment").map(|it| &it["spec"]["template"]["spec"]["nodeSelector"]);
        found.extend(selector.is_ok_and(|it| it["pool"] == pool).then_some(name));
    }
    Ok(found)
}

/// Each cluster gets the change only after the one before has applied it.
async fn roll_out(api: &ApiServer, pool: &str, key: &str) -> Result<()> {
    let mut done = Vec::new();
    while done.len() < NAMES.len() {
        let next = eventually("the next cluster gets the change", || async {
            on_pool(api, pool).await?.into_iter().find(|name| !done.contains(name)).context("none has")
        })
        .await?;
        done.push(next);
        wait_for_condition(api, next, "ManifestApplied", "False", "WorkNotApplied").await?;
        assert_eq!(on_pool(api, pool).await?.len(), done.len());
        report(api, next, key).await?;
    }
    for name in NAMES {
        wait_for_condition(api, name, "Progressing", "False", "Completed").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_crd_is_reported_and_then_a_paced_rollout_completes() -> Result<()> {
    let ocm = json!({
        "enabled": true,
        "defaultConfig": {"namespace": "default", "name": "fleet"},
        "rolloutStrategy": {"type": "Progressive", "progressive": {"maxConcurrency": 1}},
    });
    let builder = Fleet::builder().name("ocm-rollout").clusters(0).hub_values(json!({"ocm": ocm}));
    let fleet = builder.start_api_servers().await?;
    let api = &*fleet.hub_api;
    install_crds(api, |kind| kind != "ManifestWork").await?;
    fleet.install_hub().await?;
    let controller = fleet.start_integrations().await?;
    let message = fleet.wait_for_event(&controller.name, "CRDMissing").await?;
    ensure!(message.contains("manifestworks.work.open-cluster-management.io is not installed"), "{message}");
    let unready = controller.readiness().await.err().context("it is ready")?.to_string();
    ensure!(unready.contains(&message), "{unready}");
    controller.probe("/healthz").await?;
    install_crds(api, |kind| kind == "ManifestWork").await?;
    controller.wait_until_ready().await?;

    let config = |pool: &str| -> Value { json!({"nodePlacement": {"nodeSelector": {"pool": pool}}}) };
    apply_config(api, "fleet", config("old")).await?;
    for name in NAMES {
        register(api, name, true, json!({})).await?;
    }
    let (_ocm, key) = (start_hub_controllers(&fleet)?, new_key()?);
    eventually("each cluster has the first config", || async {
        for name in on_pool(api, "old").await? {
            report(api, name, &key).await?;
        }
        for name in NAMES {
            let addon = api.get(addon_path(name)).await?;
            ensure!(condition(&addon, "Progressing")["reason"] == "Completed", "{}", addon["status"]);
        }
        ensure!(on_pool(api, "old").await? == NAMES, "not yet");
        Ok(())
    })
    .await?;

    // A config that cannot be used stops at the first cluster, and changes no agent.
    apply_config(api, "fleet", json!({"customizedVariables": [{"name": "hostNetwork", "value": "true"}]})).await?;
    eventually("a cluster reports the config", || async {
        let addons = api.get(format!("{ADDON_API}/managedclusteraddons")).await?;
        let says = |addon: &&Value| condition(addon, "ManifestApplied")["message"].to_string().contains("hostNetwork");
        ensure!(items(&addons["items"]).filter(says).count() == 1, "{addons}");
        Ok(())
    })
    .await?;
    assert_eq!(on_pool(api, "old").await?, NAMES);

    apply_config(api, "fleet", config("new")).await?;
    roll_out(api, "new", &key).await
}
