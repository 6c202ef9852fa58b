//! Objects that pass the sidecar's checks, and that Envoy rejects.

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};

use super::*;

const REJECTED: &str = "spokegate_envoy_config_rejected";

/// A CA whose name has an empty RDN, which BoringSSL does not parse.
fn unloadable_ca() -> Result<String> {
    let pem = Authority::new("12345678")?.pem;
    let mut der = STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>())?;
    let name = b"\x31\x11\x30\x0f\x06\x03\x55\x04\x03\x0c\x0812345678";
    let at = der.windows(name.len()).position(|bytes| bytes == name).context("no such name")?;
    der[at..at + name.len()].copy_from_slice(b"\x31\x00\x31\x0f\x30\x0d\x06\x03\x55\x04\x03\x0c\x06123456");
    Ok(format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der)))
}

#[tokio::test]
async fn a_client_ca_that_envoy_rejects_is_left_out_and_delays_no_removal() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (pod, old, new) = (fleet.hub.pod(0), Authority::new("old")?, Authority::new("new")?);
    let client = |ca: &Authority| anyhow::Ok(fleet.client().certificate(&ca.client("carol", &[])?));
    let source = fleet.trust_callers_of(&old).await?;
    wait_for_status(&client(&old)?, "/cluster1/version", 200).await?;
    for pod in [&pod, &fleet.cluster("cluster1").agent.pod(0)] {
        assert_eq!(pod.metric(REJECTED).await?, 0.0);
    }

    fleet.hub_api.patch(&source, json!({"data": {"ca.crt": unloadable_ca()? + &new.pem}})).await?;
    fleet.hub_api.event_about(NAMESPACE, "EnvoyConfigRejected", "the latest trust").await?;
    for is_new_pod in [false, true] {
        if is_new_pod {
            pod.kill();
            pod.start().await?;
        }
        wait_for_status(&client(&new)?, "/cluster1/version", 200).await?;
        wait_for_status(&client(&old)?, "/cluster1/version", 401).await?;
        pod.wait_until_ready().await?;
        assert_eq!(pod.metric(REJECTED).await?, 1.0);
        assert!(!json!(pod.xds("trust")?).to_string().contains(old.pem.lines().nth(4).context("too short")?));
    }
    fleet.hub_api.delete(source).await?;
    wait_for_metric(&pod, REJECTED, 0.0).await
}

#[tokio::test]
async fn a_ca_of_the_allowlist_that_envoy_rejects_leaves_the_agent_serving() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (cluster, ca) = (fleet.cluster("cluster1"), Authority::new("services")?);
    let (pod, server) = (cluster.agent.pod(0), Recorder::https(&ca.server(&["web.demo.svc"])?)?);
    cluster.api.external_service("demo", "web", server.port()).await?;
    let expose = async |cas: String| {
        let entry = json!({"namespace": "demo", "service": "web", "access": "authenticated", "ca": cas});
        fleet.expose(json!([entry]).to_string()).await
    };
    let url = "/cluster1/api/v1/namespaces/demo/services/https:web:web/proxy-service/";

    expose(unloadable_ca()? + &ca.pem).await?;
    cluster.api.event_about(&cluster.agent.namespace, "EnvoyConfigRejected", "the latest clusters").await?;
    wait_for_status(&alice(fleet), url, 200).await?;
    pod.kill();
    pod.start().await?;
    wait_until_served(fleet).await?;
    wait_for_status(&alice(fleet), url, 200).await?;

    // With no CA left, no server is trusted.
    expose(unloadable_ca()?).await?;
    wait_for_status(&alice(fleet), url, 503).await?;
    wait_until_served(fleet).await?;
    assert_eq!(pod.metric(REJECTED).await?, 1.0);
    alice(fleet).get(url).send().await?.status_message(503)?;
    fleet.expose("").await?;
    wait_for_metric(&pod, REJECTED, 0.0).await
}

#[tokio::test]
async fn the_last_good_serving_certificate_stays_in_use_on_a_new_replica_too() -> Result<()> {
    let values = json!({"userServer": {"existingSecret": "serving"}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let (hub, ca) = (&fleet.hub_api, Authority::new("public")?);
    let write = async |pair: &Credential| {
        let data = json!({"ca.crt": ca.pem, "tls.crt": pair.chain_pem, "tls.key": pair.key_pem});
        let metadata = json!({"name": "serving", "namespace": NAMESPACE});
        hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await
    };
    let issue = |params: CertificateParams| {
        let key = KeyPair::generate()?;
        anyhow::Ok(Credential { chain_pem: params.signed_by(&key, &ca.issuer)?.pem(), key_pem: key.serialize_pem() })
    };
    let good = ca.server(&["good.test"])?;
    write(&good).await?;
    fleet.install_hub().await?;
    let pod = fleet.hub.pod(0);
    let serves = async |name| {
        pod.wait_until_ready().await?;
        wait_for_status(&Client::tls(fleet.users_address, &ca.pem).server_name(name), "/cluster1", 401).await
    };
    let copy = || hub.secret_text(fleet.secret_path("spokegate-last-good-serving-cert"), "tls.crt");
    eventually("the certificate is copied", copy).await?;

    let mut must_staple = CertificateParams::new(["bad.test".into()])?;
    must_staple
        .custom_extensions
        .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 24], vec![48, 3, 2, 1, 5]));
    let mut nameless = CertificateParams::default();
    nameless.distinguished_name = DistinguishedName::new();
    for (params, cause) in [(must_staple, "Must-Staple"), (nameless, "Envoy has rejected it")] {
        write(&issue(params)?).await?;
        hub.event_about(NAMESPACE, "ServingSecretInvalid", cause).await?;
        serves("good.test").await?;
        pod.kill();
        pod.start().await?;
        serves("good.test").await?;
        wait_for_metric(&pod, "spokegate_serving_certificate_problems", 1.0).await?;
        assert_eq!(copy().await?, good.chain_pem);
    }
    write(&ca.server(&["next.test"])?).await?;
    serves("next.test").await?;
    wait_for_metric(&pod, "spokegate_serving_certificate_problems", 0.0).await
}
