//! Each stored format opens whole from its sample, on a real hub.
//!
//! The formats that only our programs write, such as join bundles and enrolments, have theirs beside their readers.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_tests::*;

use crate::SCENE;

pub struct Samples {
    /// The Service `demo/echo`.
    pub service: Recorder,
    /// The previous one, the one that signs, and the next.
    serving_cas: [Authority; 3],
    client_ca: Authority,
    revoked: [Credential; 2],
    placeholders: Vec<(&'static str, String)>,
}

/// How version 1 of the merged Secret names a revoked key.
fn mark(credential: &Credential) -> Result<String> {
    let key_id = hex::encode(Sha256::digest(KeyPair::from_pem(&credential.key_pem)?.public_key_raw()));
    Ok(hex::encode(&Sha256::digest(format!("key{key_id}"))[..16]))
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

impl Samples {
    pub fn new(fleet: &Fleet) -> Result<Self> {
        let [previous, signer, next] =
            [Authority::new("previous")?, Authority::new("signer")?, Authority::new("next")?];
        let client_ca = Authority::new("staff")?;
        let [carol, dave] = [client_ca.client("carol", &[])?, client_ca.client("dave", &[])?];
        let mut placeholders = vec![
            ("$PREVIOUS_CA", previous.pem.clone()),
            ("$SERVING_CA", signer.pem.clone()),
            ("$SERVING_CA_KEY", signer.issuer.key().serialize_pem()),
            ("$SERVING_CA_BASE64", BASE64_STANDARD.encode(&signer.pem)),
            ("$NEXT_CA", next.pem.clone()),
            ("$NEXT_CA_KEY", next.issuer.key().serialize_pem()),
            ("$CLIENT_CA", client_ca.pem.clone()),
            ("$CLIENT_CA_FINGERPRINT", hex::encode(Sha256::digest(&certificates(&client_ca.pem)?[0]))),
            ("$CAROL", carol.chain_pem.clone()),
            ("$CAROL_KEY", carol.key_pem.clone()),
            ("$CAROL_MARK", mark(&carol)?),
            ("$DAVE_MARK", mark(&dave)?),
            ("$PUBLIC_KEY", KeyPair::generate()?.public_key_pem()),
            ("$ADDRESS", fleet.free_address()?.to_string()),
            ("$SERVER", format!("{}/loopback", fleet.url())),
            ("$CLUSTER_ENTRY", format!("loopback@{}", fleet.users_address)),
            ("$USER_ENTRY", format!("hub@{}", fleet.users_address)),
            ("$TOKEN", fleet.hub_api.token("admin").into()),
        ];
        // One name may begin another.
        placeholders.sort_by_key(|(name, _)| Reverse(name.len()));
        let (service, serving_cas) = (Recorder::http()?, [previous, signer, next]);
        Ok(Self { service, serving_cas, client_ca, revoked: [carol, dave], placeholders })
    }

    pub fn fill(&self, sample: &str) -> String {
        self.placeholders
            .iter()
            .fold(sample.into(), |text, (name, value)| text.replace(name, &json!(value).to_string()))
    }
}

#[tokio::test]
async fn the_serving_ca_secret_opens_with_all_three_cas() -> Result<()> {
    let crate::Scene { fleet, samples } = SCENE.get().await?;
    let published = certificates(&fleet.refresh_ca().await?)?;
    for ca in &samples.serving_cas {
        ensure!(published.contains(&certificates(&ca.pem)?[0]), "this CA is not published: {}", ca.pem);
    }
    let trusting_the_signer = Client::tls(fleet.users_address, &samples.serving_cas[1].pem);
    trusting_the_signer.token(fleet.alice()).get("/loopback/version").send().await?.ok().map(drop)
}

#[tokio::test]
async fn the_merged_client_ca_secret_opens_with_its_sources_and_revocations() -> Result<()> {
    let crate::Scene { fleet, samples } = SCENE.get().await?;
    let erin = fleet.client().certificate(&samples.client_ca.client("erin", &[])?);
    assert_eq!(erin.whoami("/loopback").send().await?.user()?["username"], "erin");
    for credential in &samples.revoked {
        let message = fleet.client().certificate(credential).get("/loopback/version").send().await?.refusal(401)?;
        assert!(message.contains("revoked"), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn the_allowlist_opens_with_every_entry_and_restriction() -> Result<()> {
    let fleet = &SCENE.get().await?.fleet;
    let url = |path: &str| format!("/loopback/api/v1/namespaces/demo/services/http:echo:web/proxy-service{path}");
    let alice = fleet.client().token(fleet.alice());
    let answer = eventually("the Service answers", || async {
        let answer = alice.get(url("/allowed")).send().await?;
        answer.success()?;
        Ok(answer)
    });
    assert_eq!(answer.await?.header("content-security-policy"), None);
    alice.get(url("/other")).send().await?.refusal(403)?;
    alice.post(url("/allowed")).send().await?.refusal(403)?;
    fleet.client().get(url("/allowed")).send().await?.refusal(401)?;
    assert_eq!(fleet.hub.pod(0).metric("spokegate_allowlist_bad_entries").await?, 0.0);
    assert!(fleet.hub.pod(0).metric("spokegate_exposed_services").await? >= 4.0);
    Ok(())
}

#[tokio::test]
async fn spokes_and_resolvers_open_with_every_field() -> Result<()> {
    let crate::Scene { fleet, samples } = SCENE.get().await?;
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
    let crate::Scene { fleet, samples } = SCENE.get().await?;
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
