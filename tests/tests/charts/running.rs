//! The values for TLS and logs, and the command of `helm test`, on a running hub.

use std::{fs, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore, SupportedCipherSuite,
    crypto::{CryptoProvider, aws_lc_rs, aws_lc_rs::cipher_suite::*},
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Credential, Fleet, Pod, Tool, eventually, tools};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::of_kind;

/// A handshake that offers one cipher suite, and so one version of TLS.
async fn handshake(address: SocketAddr, ca: &str, client: &Credential, suite: SupportedCipherSuite) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let provider = CryptoProvider { cipher_suites: vec![suite], ..aws_lc_rs::default_provider() };
    let (chain, key) = client.der()?;
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[suite.version()])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    let name = ServerName::from(address.ip());
    TlsConnector::from(Arc::new(config)).connect(name, TcpStream::connect(address).await?).await?;
    Ok(())
}

fn check_json_lines(log: &str) -> Result<()> {
    ensure!(!log.is_empty(), "nothing was logged");
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        ensure!(["timestamp", "level", "target", "message"].iter().all(|key| entry[key].is_string()), "{line}");
    }
    Ok(())
}

/// The harness gives Envoy flags of its own, so this one gets the chart's. It loads the pod's bootstrap, and exits.
async fn envoy_log(fleet: &Fleet, pod: &Pod) -> Result<String> {
    let manifests = fleet.hub.manifests();
    let command = &of_kind(&manifests, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["command"];
    let flags = command.as_array().context("no command")?.iter().skip(1).filter_map(Value::as_str);
    let flags = flags.map(|flag| flag.replace("/run/spokegate", &pod.state_dir.to_string_lossy()));
    Ok(Tool::new(tools::envoy()?).args(flags).output(["--mode", "validate"]).await?.stderr)
}

#[tokio::test]
async fn tls_limits_json_logs_and_the_check_of_helm_test_take_effect() -> Result<()> {
    let values = json!({
        "tlsConfig": {"cipherSuites": ["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"]},
        "konnectivity": {"enabled": true, "clientCASecret": "clients"},
        "logging": {"format": "json"},
        "envoy": {"logLevel": "info"},
    });
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let (authority, metadata) =
        (Authority::new("clients")?, json!({"name": "clients", "namespace": fleet.hub.namespace}));
    let data = json!({"ca.crt": authority.pem});
    fleet
        .hub_api
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
        .await?;
    fleet.install_hub().await?;
    let (pod, client, ca) = (fleet.hub.pod(0), authority.client("client", &[])?, fs::read_to_string(fleet.ca_file())?);

    let expect = async |accepted: &[SupportedCipherSuite], refused: SupportedCipherSuite| {
        for address in [pod.addresses.users, pod.addresses.konnectivity] {
            for suite in accepted {
                eventually("a handshake succeeds", || handshake(address, &ca, &client, *suite)).await?;
            }
            let refusal = handshake(address, &ca, &client, refused).await.err().context("it was accepted")?;
            ensure!(refusal.to_string().contains("received fatal alert"), "{address}: {refusal:#}");
        }
        anyhow::Ok(())
    };
    let listed = TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384;
    expect(&[listed, TLS13_AES_128_GCM_SHA256], TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256).await?;
    fleet.hub.upgrade(json!({"tlsConfig": {"minTLSVersion": "VersionTLS13"}})).await?;
    expect(&[TLS13_AES_128_GCM_SHA256], listed).await?;

    // Only whole lines, since the sidecar may be writing one.
    check_json_lines(pod.sidecar.log().rsplit_once('\n').unwrap_or_default().0)?;
    check_json_lines(&envoy_log(&fleet, &pod).await?)?;
    let sidecar = Tool::new(tools::sidecar()?).env("SPOKEGATE_LOG_FORMAT", "json");
    check_json_lines(
        &sidecar.output(["integrations", "--replica-name=a", "--config", "no \"such\"\nfile"]).await?.stderr,
    )?;

    let check = sidecar.args(["check", &pod.addresses.health.to_string()]);
    assert_eq!(check.run([""; 0]).await?, "127.0.0.1 is ready\n");
    assert!(check.fails(["--ready=2", "--timeout=0"]).await?.contains("of 2 pods are ready"));
    pod.envoy.kill();
    eventually("the check gives the pod's reason", || async {
        let output = check.output(["--timeout=0"]).await?;
        ensure!(output.code == 1 && output.stdout.contains("is not ready: Envoy"), "{output:?}");
        Ok(())
    })
    .await
}
