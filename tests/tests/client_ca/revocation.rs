//! Certificate revocation by the ConfigMap and by `spokegate revoke`, and undoing it.

use rcgen::{CertificateRevocationListParams, KeyIdMethod, RevokedCertParams, date_time_ymd};

use super::{
    certificates::{credential, sign},
    *,
};

const LIST: &str = "spokegate-revoked-certificates";
const RECORD: &str = "spokegate-revocations";

/// A caller of this serial number, and a CRL in DER that lists it.
fn listed(ca: &Authority, serial: u64) -> Result<(Credential, Vec<u8>)> {
    let at = date_time_ymd(2020, 1, 1);
    let entry = RevokedCertParams {
        serial_number: serial.into(),
        revocation_time: at,
        reason_code: None,
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update: at,
        next_update: date_time_ymd(2020, 2, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![entry],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    let caller = credential(&sign(ca, "listed", |params| params.serial_number = Some(serial.into()))?);
    Ok((caller, list.signed_by(&ca.issuer)?.der().to_vec()))
}

/// Checks once, without waiting.
async fn assert_answers(fleet: &Fleet, credential: &Credential, status: u16) -> Result<()> {
    for client in replicas(fleet, credential) {
        let answer = client.get("/cluster1/version").send().await?;
        ensure!(answer.status == status, "{answer:?}");
    }
    Ok(())
}

async fn restart(fleet: &Fleet) -> Result<()> {
    fleet.hub.install(json!({})).await?;
    fleet.hub.wait_until_ready().await?;
    fleet.wait_until_served("cluster1").await
}

#[tokio::test]
async fn a_revocation_outlasts_its_key_its_config_map_its_record_and_a_restart_until_it_is_undone() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub = &fleet.hub_api;
    let (stolen, other) = (hub.authority.client("carol", &[])?, hub.authority.client("carol", &[])?);
    let (numbered, crl) = listed(&hub.authority, 7001)?;
    let client = fleet.client().certificate(&stolen);
    let connection = served_connection(&client, 200).await?;
    wait_for_status_on_all(fleet, &numbered, 200).await?;

    let files = [fleet.file("carol.crt", &stolen.chain_pem)?, fleet.file("staff.crl", crl)?];
    let files = files.map(|file| format!("--from-file={}", file.display()));
    hub.kubectl().run(["-n", NAMESPACE, "create", "configmap", LIST, &files[0], &files[1]]).await?;
    assert!(hub.get(path("ConfigMap", LIST)).await?["binaryData"]["staff.crl"].is_string());
    let message = refusal_on(&client, connection, PROPAGATION_DEADLINE).await?;
    assert!(message.contains("is revoked"), "{message}");
    refusal_is_audited(fleet, "CN=carol", "is revoked").await?;
    wait_for_status_on_all(fleet, &numbered, 401).await?;

    hub.patch(path("ConfigMap", LIST), json!({"data": {"carol.crt": stolen.chain_pem[..200]}})).await?;
    hub.event_about(NAMESPACE, "RevocationInvalid", "key carol.crt: block 1 (line 1) is cut off").await?;
    hub.patch(path("ConfigMap", LIST), json!({"data": null})).await?;
    hub.event_about(NAMESPACE, "RevocationKept", "revoke --undo carol.crt").await?;
    hub.delete(path("ConfigMap", LIST)).await?;
    hub.delete(path("Secret", RECORD)).await?;
    eventually("the replicas write the record again", || hub.get(path("Secret", RECORD))).await?;
    restart(fleet).await?;
    assert_answers(fleet, &other, 200).await?;
    assert_answers(fleet, &stolen, 401).await?;
    assert_answers(fleet, &numbered, 401).await?;

    fleet.spokegate().run(["revoke", "--undo", "carol.crt"]).await?;
    assert_answers(fleet, &stolen, 200).await?;
    assert_answers(fleet, &numbered, 401).await?;

    // An undo also removes the key, and the same key can revoke again.
    for _ in 0..2 {
        hub.apply(object("ConfigMap", LIST, &[("carol.crt", stolen.chain_pem.as_bytes())])).await?;
        wait_for_status_on_all(fleet, &stolen, 401).await?;
        fleet.spokegate().run(["revoke", "--undo", "carol.crt"]).await?;
        assert_answers(fleet, &stolen, 200).await?;
    }
    hub.delete(path("ConfigMap", LIST)).await
}

#[tokio::test]
async fn revoke_returns_when_every_replica_refuses_and_not_before() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (ca, cli) = (&fleet.hub_api.authority, fleet.spokegate());
    let (dave, erin, (numbered, crl)) = (ca.client("dave", &[])?, ca.client("erin", &[])?, listed(ca, 7002)?);
    let file = |name: &str, bytes: &[u8]| anyhow::Ok(fleet.file(name, bytes)?.display().to_string());
    let with_key_and_chain = [dave.key_pem.as_str(), &dave.chain_pem, &ca.pem].concat();
    let files = [file("dave/tls.crt", with_key_and_chain.as_bytes())?, file("erin/tls.crt", &erin.der()?.0[0])?];
    for caller in [&dave, &erin, &numbered] {
        wait_for_status_on_all(fleet, caller, 200).await?;
    }

    let error = cli.fails(["revoke", &files[0], &file("cut.crl", &crl[..crl.len() - 1])?]).await?;
    assert!(error.contains("nothing was revoked") && error.contains("cut.crl: its DER is cut off"), "{error}");
    assert_answers(fleet, &dave, 200).await?;

    let said = cli.run(["revoke", &files[0], &files[1], &file("der.crl", &crl)?]).await?;
    for caller in [&dave, &erin, &numbered] {
        assert_answers(fleet, caller, 401).await?;
    }
    for part in ["as tls.crt: CN=dave", "as tls.crt-2: CN=erin", "as der.crl: 1 serial number", "hub-0, hub-1"] {
        assert!(said.contains(part), "{said}");
    }
    assert_answers(fleet, &ca.client("dave", &[])?, 200).await?;
    assert!(cli.run(["revoke", "--list"]).await?.contains("tls.crt-2: CN=erin"));
    assert!(cli.fails(["revoke", "--undo", "nobody"]).await?.contains("no revocation is named nobody"));
    cli.run(["revoke", "--undo", &files[1]]).await?;
    assert_answers(fleet, &erin, 200).await?;
    assert_answers(fleet, &dave, 401).await?;

    let frozen = fleet.hub.pod(1);
    frozen.sidecar.signal(Signal::SIGSTOP)?;
    let error = cli.fails(["revoke", "--timeout=1s", &files[1]]).await;
    frozen.sidecar.signal(Signal::SIGCONT)?;
    let error = error?;
    assert!(error.contains("may not be in force yet: no confirmation came from") && error.contains("hub-1"), "{error}");
    wait_for_status_on_all(fleet, &erin, 401).await
}

#[tokio::test]
async fn a_hub_that_starts_with_a_damaged_or_deleted_record_accepts_no_certificate_until_it_is_restored() -> Result<()>
{
    let (fleet, _serial) = fleet().await?;
    let (hub, cli) = (&fleet.hub_api, fleet.spokegate());
    let (stolen, other) = (hub.authority.client("frank", &[])?, hub.authority.client("grace", &[])?);
    cli.clone().stdin(&stolen.chain_pem).run(["revoke", "-", "--name", "frank"]).await?;
    let backup = cli.run(["backup"]).await?;

    fleet.hub.pods().iter().for_each(|pod| pod.kill());
    hub.patch(path("Secret", RECORD), json!({"stringData": {"revocations.json": "{\"version\":1,\"rev"}})).await?;
    restart(fleet).await?;
    let message = fleet.client().certificate(&other).get("/cluster1/version").send().await?.status_message(401)?;
    assert!(message.contains("cannot read its record of revocations"), "{message}");
    hub.event_about(NAMESPACE, "RevocationInvalid", "No client certificate is accepted").await?;

    cli.clone().stdin(&backup).run(["restore", "-"]).await?;
    wait_for_status_on_all(fleet, &other, 200).await?;
    assert_answers(fleet, &stolen, 401).await?;

    fleet.hub.pods().iter().for_each(|pod| pod.kill());
    hub.delete(path("Secret", RECORD)).await?;
    restart(fleet).await?;
    assert_answers(fleet, &stolen, 401).await?;
    assert_answers(fleet, &other, 401).await?;
    hub.event_about(NAMESPACE, "RevocationInvalid", "has been deleted").await?;
    let plan = cli.clone().stdin(backup).run(["restore", "--dry-run", "-"]).await?;
    assert!(plan.contains("create  Secret spokegate-revocations"), "{plan}");
    let cli = cli.stdin(&stolen.chain_pem);
    assert!(cli.fails(["revoke", "-", "--name", "frank"]).await?.contains("--new-record"));
    cli.run(["revoke", "-", "--name", "frank", "--new-record"]).await?;
    wait_for_status_on_all(fleet, &other, 200).await?;
    assert_answers(fleet, &stolen, 401).await
}
