//! Adding, changing, corrupting and removing sources of the merged client CA.

use super::{
    certificates::{as_ca, sign},
    openssl::openssl,
    *,
};

#[tokio::test]
async fn every_kind_of_source_is_trusted_on_every_replica_until_it_is_removed() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub = &fleet.hub_api;
    for (kind, name, key) in
        [("Secret", "staff", "tls.crt"), ("ConfigMap", "partners", "ca.crt"), ("Secret", "comes-later", "ca.crt")]
    {
        let ca = Authority::new(name)?;
        let carol = ca.client("carol", &["dev", "ops"])?;
        wait_for_status_on_all(fleet, &carol, 401).await?;
        match name {
            "comes-later" => drop(hub.apply(object(kind, name, &[(key, ca.pem.as_bytes())])).await?),
            _ => label(fleet, kind, name, key, &ca.pem).await?,
        }
        wait_for_status_on_all(fleet, &carol, 200).await?;
        let user = fleet.client().certificate(&carol).whoami("/cluster1").send().await?.user()?;
        assert_eq!(
            (&user["username"], &user["groups"]),
            (&json!("carol"), &json!(["dev", "ops", "system:authenticated"]))
        );
        let expiry = format!("spokegate_client_ca_expiry_timestamp_seconds{{source=\"{kind} {name}\"}}");
        let seconds_left =
            fleet.hub.pod(0).metric(&expiry).await? as i64 - time::OffsetDateTime::now_utc().unix_timestamp();
        assert_eq!(seconds_left / 86_400 + i64::from(seconds_left % 86_400 > 0), 365);

        let mut open = Vec::new();
        for client in replicas(fleet, &carol).iter().flat_map(|client| [client.clone(), client.http2()]) {
            open.push((served_connection(&client, 200).await?, client));
        }
        match kind {
            "Secret" => hub.delete(path(kind, name)).await?,
            _ => drop(hub.patch(path(kind, name), json!({"metadata": {"labels": null}})).await?),
        }
        for (connection, client) in open {
            refusal_on(&client, connection, PROPAGATION_DEADLINE).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn removing_the_last_source_refuses_its_callers_on_open_connections_too() -> Result<()> {
    // With no cluster, an authenticated caller gets a 503, and any other a 401.
    let fleet = Fleet::builder().clusters(0).start().await?;
    let ca = Authority::new("only")?;
    let carol = ca.client("carol", &[])?;
    for _ in 0..2 {
        wait_for_status_on_all(&fleet, &carol, 401).await?;
        label(&fleet, "Secret", "only", "ca.crt", &ca.pem).await?;
        wait_for_status_on_all(&fleet, &carol, 503).await?;
        let client = fleet.client().http2().certificate(&carol);
        let connection = served_connection(&client, 503).await?;
        fleet.hub_api.delete(path("Secret", "only")).await?;
        refusal_on(&client, connection, PROPAGATION_DEADLINE).await?;
    }
    let is_empty = || async { merged(&fleet).await?.is_empty().then_some(()).ok_or(anyhow::anyhow!("it has a CA")) };
    eventually("the merged Secret is empty", is_empty).await?;
    fleet
        .client()
        .certificate(&carol)
        .token(fleet.alice())
        .get("/cluster1/version")
        .send()
        .await?
        .status_message(503)?;
    fleet.hub.wait_until_ready().await
}

#[tokio::test]
async fn an_emptied_source_withdraws_its_cas() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let ca = Authority::new("emptied")?;
    let carol = ca.client("carol", &[])?;
    for emptied in [json!(""), Value::Null] {
        label(fleet, "Secret", "emptied", "ca.crt", &ca.pem).await?;
        wait_for_status_on_all(fleet, &carol, 200).await?;
        let client = fleet.client().certificate(&carol);
        let connection = served_connection(&client, 200).await?;
        fleet.hub_api.patch(path("Secret", "emptied"), json!({"data": {"ca.crt": emptied}})).await?;
        refusal_on(&client, connection, PROPAGATION_DEADLINE).await?;
        wait_for_status_on_all(fleet, &carol, 401).await?;
    }
    fleet.hub_api.delete(path("Secret", "emptied")).await
}

async fn wait_until_published(fleet: &Fleet, ca: &Authority) -> Result<()> {
    let check = || async {
        ensure!(merged(fleet).await?.contains(&ca.pem), "it is not there");
        Ok(())
    };
    eventually("the merged Secret has the CA", check).await
}

#[tokio::test]
async fn pasted_pem_is_normalised_and_equal_input_causes_no_write() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub = &fleet.hub_api;
    let [first, second, last] = [Authority::new("first")?, Authority::new("second")?, Authority::new("last")?];
    label(fleet, "ConfigMap", "pasted", "ca.crt", first.pem.clone() + &second.pem).await?;
    wait_for_status_on_all(fleet, &second.client("carol", &[])?, 200).await?;
    wait_until_published(fleet, &second).await?;
    let version = hub.get(path("Secret", MERGED)).await?["metadata"]["resourceVersion"].take();
    let query = format!("watch&fieldSelector=metadata.name%3D{MERGED}&resourceVersion={}", version.as_str().unwrap());
    let mut writes = hub.admin().get(format!("/api/v1/namespaces/{NAMESPACE}/secrets?{query}")).stream().await?;

    let described = openssl()?.stdin(&first.pem).run(["x509", "-text"]).await?;
    let clean = [second.pem.as_str(), &first.pem, &second.pem].concat();
    for text in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("{}{}", second.pem.trim_end(), first.pem.trim_end()),
        format!("# Staff\n{described}\n\n# Partners\n    {}", second.pem.replace('\n', "\n    ")),
    ] {
        label(fleet, "ConfigMap", "pasted", "ca.crt", text).await?;
    }
    label(fleet, "ConfigMap", "pasted", "ca.crt", clean + &last.pem).await?;

    let written = writes.next_json().await?;
    let bundle = String::from_utf8(STANDARD.decode(written["object"]["data"]["tls.crt"].as_str().unwrap())?)?;
    assert_eq!([&first, &second, &last].map(|ca| bundle.matches(&ca.pem).count()), [1, 1, 1]);
    let events = hub.get(format!("/api/v1/namespaces/{NAMESPACE}/events")).await?;
    assert!(!events.to_string().contains("ConfigMap pasted"), "{events}");
    Ok(())
}

#[tokio::test]
async fn an_invalid_ca_is_never_published_and_an_event_names_source_and_block() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (good, unpublished) = (Authority::new("good")?, Authority::new("unpublished")?);
    let leaf = good.client("a leaf", &[])?;
    let expired = sign(&good, "bygone", |params| {
        as_ca(params);
        params.not_after = rcgen::date_time_ymd(2020, 2, 3);
    })?;
    let der = Credential { chain_pem: unpublished.pem.clone(), key_pem: leaf.key_pem.clone() }.der()?.0[0].to_vec();
    let after_good = |text: &str| [good.pem.as_bytes(), text.as_bytes()].concat();
    let second = format!("block 2 (line {})", good.pem.lines().count() + 1);
    let cases = [
        ("key", after_good(&leaf.key_pem), "CABlockLeftOut", format!("{second} is a private key")),
        ("leaf", after_good(&leaf.chain_pem), "CABlockLeftOut", format!("{second} is a leaf (\"CN=a leaf\")")),
        ("old", expired.pem.clone().into(), "CASourceInvalid", "(\"CN=bygone\") that expired on 2020-02-03".into()),
        ("cut", after_good(&unpublished.pem[..300]), "CASourceInvalid", format!("{second} is cut off")),
        ("der", der, "CASourceInvalid", "it is DER, not PEM".into()),
        ("twice", STANDARD.encode(&unpublished.pem).into(), "CASourceInvalid", "base64-encoded twice".into()),
    ];
    for (name, text, reason, fault) in cases {
        label(fleet, "Secret", name, "ca.crt", text).await?;
        let message = fleet.hub_api.event_about(NAMESPACE, reason, &format!("Secret {name}, key ca.crt")).await?;
        assert!(message.contains(&fault), "{message}");
    }
    wait_until_published(fleet, &good).await?;
    wait_for_status_on_all(fleet, &good.client("carol", &[])?, 200).await?;
    let seen = [merged(fleet).await?, fleet.hub.pod(0).sidecar.log(), fleet.hub.pod(0).sidecar.stdout()].concat();
    for pem in [&leaf.key_pem, &leaf.chain_pem, &expired.pem, &unpublished.pem] {
        assert!(!seen.contains(pem.lines().nth(2).unwrap()) || good.pem.contains(pem.lines().nth(2).unwrap()), "{pem}");
    }
    assert!(fleet.hub.pod(0).metric("spokegate_client_ca_problems").await? >= 5.0);
    Ok(())
}

#[tokio::test]
async fn a_source_that_becomes_invalid_keeps_its_last_valid_cas_across_a_restart() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (ca, next) = (Authority::new("fragile")?, Authority::new("mended")?);
    let carol = ca.client("carol", &[])?;
    label(fleet, "Secret", "fragile", "ca.crt", &ca.pem).await?;
    wait_until_published(fleet, &ca).await?;
    label(fleet, "Secret", "fragile", "ca.crt", &next.pem[..300]).await?;
    let message = fleet.hub_api.event_about(NAMESPACE, "CASourceInvalid", "Secret fragile").await?;
    assert!(message.contains("last good CAs stay trusted"), "{message}");
    wait_for_status_on_all(fleet, &carol, 200).await?;

    fleet.hub.install(json!({})).await?;
    fleet.hub.wait_until_ready().await?;
    fleet.wait_until_served("cluster1").await?;
    wait_for_status_on_all(fleet, &carol, 200).await?;
    // The replicas rewrite it from memory.
    fleet.hub_api.delete(path("Secret", MERGED)).await?;
    wait_until_published(fleet, &ca).await?;

    label(fleet, "Secret", "fragile", "ca.crt", &next.pem).await?;
    wait_for_status_on_all(fleet, &next.client("carol", &[])?, 200).await?;
    wait_for_status_on_all(fleet, &carol, 401).await
}

#[tokio::test]
async fn twenty_changes_of_the_bundle_fail_no_request_and_break_no_watch() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let alice = fleet.client().certificate(&fleet.hub_api.authority.client("alice", &[])?);
    let mut watch = alice
        .get("/cluster1/api/v1/namespaces/demo/configmaps?watch&fieldSelector=metadata.name%3Dafterwards")
        .stream()
        .await?;
    let processes = || fleet.hub.pods().iter().map(|pod| (pod.envoy.pid(), pod.sidecar.pid())).collect::<Vec<_>>();
    let before = processes();
    let changes = async {
        for round in 0..20 {
            let ca = Authority::new(&format!("round {round}"))?;
            label(fleet, "Secret", "restless", "ca.crt", &ca.pem).await?;
            wait_for_status_on_all(fleet, &ca.client("carol", &[])?, 200).await?;
        }
        anyhow::Ok(())
    };
    let load = async {
        let mut open = alice.connect().await?;
        loop {
            alice.get("/cluster1/version").send_on(&mut open).await?.success()?;
            alice.get("/cluster1/version").send().await?.success()?;
        }
    };
    tokio::select! {
        done = changes => done?,
        failed = load => return failed,
    }
    let api = &fleet.cluster("cluster1").api;
    api.create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "afterwards"}})).await?;
    assert_eq!(watch.next_json().await?["object"]["metadata"]["name"], "afterwards");
    assert_eq!(processes(), before);
    Ok(())
}

/// Envoy rejects a whole bundle for one certificate that it cannot parse.
#[tokio::test]
async fn envoy_loads_every_ca_with_one_corrupt_byte_that_we_accept() -> Result<()> {
    use spokegate_pki::bundle::{Bundle, read_chain};
    let der = read_chain(Authority::new("Büro")?.pem)?[0].der().to_vec();
    let (mut accepted, mut refused) = (Bundle::default(), 0);
    for (index, bit) in (0..der.len()).flat_map(|index| (0..8).map(move |bit| (index, bit))) {
        let mut damaged = der.clone();
        damaged[index] ^= 1 << bit;
        let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", STANDARD.encode(damaged));
        match Bundle::read(pem, time::OffsetDateTime::now_utc()) {
            Ok(reading) => accepted.merge(&reading.bundle),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0 && !accepted.is_empty());
    let tls = json!({
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {"validation_context": {"trusted_ca": {"inline_string": accepted.to_pem()}}},
    });
    let cluster = json!({"name": "any", "transport_socket": {"name": "tls", "typed_config": tls}});
    let files = Sandbox::new(None)?;
    let config = files.file("envoy.json", json!({"static_resources": {"clusters": [cluster]}}).to_string())?;
    Tool::new(tools::envoy()?).run(["--mode", "validate", "-c", &config.to_string_lossy()]).await.map(drop)
}
