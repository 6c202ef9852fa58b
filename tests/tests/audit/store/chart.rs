//! What a store changes in the hub chart.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::Chart;

use crate::FLEET;

async fn workload(values: Value) -> Result<Value> {
    let objects = Chart::Hub.render("store-chart", &values).await?.objects;
    let is_workload = |object: &Value| object["kind"] == "Deployment" || object["kind"] == "StatefulSet";
    objects.into_iter().find(is_workload).context("no workload")
}

fn names<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|item| item.pointer(pointer)?.as_str()).collect()
}

#[tokio::test]
async fn the_spool_is_on_a_claim_unless_a_value_says_otherwise() -> Result<()> {
    let claims = async |values| {
        let workload = workload(values).await?;
        let claims = names(&workload["spec"]["volumeClaimTemplates"], "/metadata/name").join(",");
        anyhow::Ok(format!("{} {claims}", workload["kind"].as_str().unwrap_or_default()))
    };
    assert_eq!(
        claims(json!({"audit": {"store": "s3://a"}, "recording": {"mode": false}})).await?,
        "StatefulSet audit-spool"
    );
    assert_eq!(claims(json!({"audit": {"store": "s3://a", "spool": {"persistent": false}}})).await?, "Deployment ");
    assert_eq!(
        claims(json!({"audit": {"store": "file:///a"}, "replicas": 1})).await?,
        "StatefulSet audit-spool,audit-store"
    );
    let without = workload(json!({})).await?;
    ensure!(without["kind"] == "Deployment" && !without.to_string().contains("audit"), "{without}");
    Ok(())
}

#[tokio::test]
async fn rule_17_only_the_fleet_api_gets_the_stores_credentials_and_the_recordings() -> Result<()> {
    let api = &FLEET.get().await?.hub_api;
    api.create_namespace("store-chart").await?;
    api.service_account_token("store-chart", "spokegate-hub", &[]).await?;
    let audit =
        json!({"store": "s3://a", "credentialsSecret": "store-keys", "s3": {"roleARN": "arn:aws:iam::1:role/a"}});
    let set = workload(json!({"audit": audit})).await?;
    let sets = "/apis/apps/v1/namespaces/store-chart/statefulsets?dryRun=All&fieldValidation=Strict";
    api.admin().post(sets).json(&set).send().await?.ok()?;

    let mut spec = set["spec"]["template"]["spec"].clone();
    let claim = json!({"name": "audit-spool", "persistentVolumeClaim": {"claimName": "a"}});
    spec["volumes"].as_array_mut().context("no volumes")?.push(claim);
    let pod = json!({"metadata": {"name": "pod"}, "spec": spec});
    // The API server's admission adds the volume of its own token.
    let pod = api.admin().post("/api/v1/namespaces/store-chart/pods?dryRun=All").json(&pod).send().await?.ok()?;
    let fleet_api = &pod["spec"]["initContainers"][1];
    let mounts = names(&fleet_api["volumeMounts"], "/name");
    assert_eq!(mounts, ["fleet-sockets", "config", "no-token", "audit-spool", "audit-identity"]);
    assert_eq!(names(&fleet_api["envFrom"], "/secretRef/name"), ["store-keys"]);
    ensure!(names(&fleet_api["env"], "/name").contains(&"AWS_WEB_IDENTITY_TOKEN_FILE"), "{fleet_api}");
    let audiences = names(&pod["spec"]["volumes"], "/projected/sources/0/serviceAccountToken/audience");
    assert_eq!(audiences, ["sts.amazonaws.com"]);
    for other in [&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][0]] {
        ensure!(["store-keys", "audit-identity", "AWS_"].iter().all(|it| !other.to_string().contains(it)), "{other}");
        assert_eq!(names(&other["volumeMounts"], "/subPath"), ["records"]);
    }
    Ok(())
}

#[tokio::test]
async fn values_that_would_lose_records_are_refused() -> Result<()> {
    let folder = |volume: Value| json!({"audit": {"store": "file:///audit", "folder": {"volume": volume}}});
    workload(folder(json!({"nfs": {"server": "nfs.example", "path": "/"}}))).await?;
    for (values, cause) in [
        (folder(json!({})), "needs a volume that they share"),
        (folder(json!({"emptyDir": {}})), "needs a volume that they share"),
        (
            json!({"audit": {"store": "file:///a", "spool": {"persistent": false}}, "replicas": 1}),
            "audit.folder.volume",
        ),
        (json!({"audit": {"store": "file:///var/spool/spokegate/a"}, "replicas": 1}), "would hide files"),
        (json!({"audit": {"store": "s3://a", "enabled": false}}), "needs audit.enabled"),
        (json!({"audit": {"store": "s3://a"}, "fleet": {"enabled": false}}), "needs fleet.enabled"),
        (json!({"audit": {"store": "s3://a?key=b"}}), "store"),
        (json!({"audit": {"store": "s3://a", "retention": "6m"}}), "retention"),
        (json!({"audit": {"store": "az://a"}}), "audit.azure.account"),
        (json!({"recording": {"mode": "required"}}), "needs audit.store"),
    ] {
        let refusal =
            workload(values.clone()).await.err().with_context(|| format!("{values} was rendered"))?.to_string();
        ensure!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}
