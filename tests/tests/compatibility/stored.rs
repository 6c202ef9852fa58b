//! A real hub reads every field of each stored format's sample.
//!
//! Formats that only our programs write, such as join bundles and enrolments, have samples beside their parsers.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::*;

use crate::{
    fixture::{FIXTURE, Fixture},
    samples::certificates,
};

#[tokio::test]
async fn the_serving_ca_secret_loads_with_all_three_cas() -> Result<()> {
    let Fixture { fleet, samples } = FIXTURE.get().await?;
    let published = certificates(&fleet.refresh_ca().await?)?;
    for ca in &samples.serving_cas {
        ensure!(published.contains(&certificates(&ca.pem)?[0]), "this CA is not published: {}", ca.pem);
    }
    let trusting_the_signer = Client::tls(fleet.users_address, &samples.serving_cas[1].pem);
    trusting_the_signer.token(fleet.alice()).get("/loopback/version").send().await?.ok().map(drop)
}

#[tokio::test]
async fn the_merged_client_ca_secret_loads_with_its_sources_and_revocations() -> Result<()> {
    let Fixture { fleet, samples } = FIXTURE.get().await?;
    let erin = fleet.client().certificate(&samples.client_ca.client("erin", &[])?);
    assert_eq!(erin.whoami("/loopback").send().await?.user()?["username"], "erin");
    for credential in &samples.revoked {
        let message =
            fleet.client().certificate(credential).get("/loopback/version").send().await?.status_message(401)?;
        assert!(message.contains("revoked"), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn the_allowlist_loads_with_every_entry_and_restriction() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let url = |path: &str| format!("/loopback/api/v1/namespaces/demo/services/http:echo:web/proxy-service{path}");
    let alice = fleet.client().token(fleet.alice());
    let answer = eventually("the Service answers", || async {
        let answer = alice.get(url("/allowed")).send().await?;
        answer.success()?;
        Ok(answer)
    });
    assert_eq!(answer.await?.header("content-security-policy"), None);
    alice.get(url("/other")).send().await?.status_message(403)?;
    alice.post(url("/allowed")).send().await?.status_message(403)?;
    fleet.client().get(url("/allowed")).send().await?.status_message(401)?;
    assert_eq!(fleet.hub.pod(0).metric("spokegate_allowlist_bad_entries").await?, 0.0);
    assert!(fleet.hub.pod(0).metric("spokegate_exposed_services").await? >= 4.0);
    Ok(())
}

#[tokio::test]
async fn spokes_and_resolvers_load_with_every_field() -> Result<()> {
    let Fixture { fleet, samples } = FIXTURE.get().await?;
    let objects = serde_saphyr::from_multiple::<Value>(&samples.fill(include_str!("samples/resources-v1alpha1.yaml")))?;
    for object in objects.iter().filter(|object| object.is_object()) {
        let stored = fleet.hub_api.apply(object.clone()).await?;
        for (field, value) in object["spec"].as_object().into_iter().flatten() {
            assert_eq!(stored["spec"][field], *value, "{field} of {}", object["metadata"]["name"]);
        }
    }
    fleet.wait_for_reason("by-bundle", "Connected", "Suspended").await?;
    fleet.wait_for_reason("by-key", "Joined", "AwaitingAgent").await?;
    fleet.wait_for_reason("by-konnectivity", "Joined", "AwaitingAgent").await?;
    eventually("the resolver is in force", || async {
        let path = "/apis/proxy.open-cluster-management.io/v1alpha1/managedproxyserviceresolvers/prometheus";
        let status = fleet.hub_api.get(path).await?["status"].take();
        ensure!(status["conditions"][0]["reason"] == "ManagedProxyServiceResolverAvaliable", "{status}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_kubeconfig_works_and_a_merge_finds_its_entries() -> Result<()> {
    let Fixture { fleet, samples } = FIXTURE.get().await?;
    let file = fleet.file("v1.kubeconfig", samples.fill(include_str!("samples/kubeconfig-v1.yaml")))?;
    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &file);
    let whoami = || kubectl.run(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]);
    assert_eq!(whoami().await?, "admin");

    fleet.spokegate().run(["kubeconfig", "loopback", &format!("--merge={}", file.display())]).await?;
    assert_eq!(whoami().await?, "admin");
    let merged: Value = serde_json::from_str(&kubectl.run(["config", "view", "-o", "json"]).await?)?;
    for list in ["clusters", "contexts", "users"] {
        assert_eq!(merged[list].as_array().context("no list")?.len(), 1, "{merged}");
    }
    Ok(())
}
