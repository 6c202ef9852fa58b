//! The certificate that callers verify. Each test has a hub of its own, with no cluster.

use std::collections::{BTreeSet, VecDeque};

use nix::sys::signal::Signal;
use tokio::time::Instant;

use super::*;

const CA_SECRET: &str = "spokegate-serving-ca";

/// Waits until every replica presents a certificate that `ca_pem` verifies for `name`.
async fn all_serve(fleet: &Fleet, ca_pem: &str, name: &str) -> Result<()> {
    let check = || async {
        for pod in fleet.hub.pods() {
            Client::tls(pod.addresses.users, ca_pem)
                .server_name(name)
                .get("/cluster1")
                .send()
                .await?
                .status_message(401)?;
        }
        Ok(())
    };
    eventually(&format!("every replica serves {name}"), check).await
}

#[tokio::test]
async fn replicas_share_one_ca_and_reissue_as_soon_as_the_names_change() -> Result<()> {
    let user_server =
        json!({"domain": "fleet.test", "additionalSANs": ["Old.test"], "service": {"type": "LoadBalancer"}});
    let fleet =
        Fleet::builder().clusters(0).hub_replicas(2).hub_values(json!({"userServer": user_server})).start().await?;
    let (hub, ca) = (&fleet.hub_api, fleet.refresh_ca().await?);
    assert_eq!(ca.matches("BEGIN CERTIFICATE").count(), 1);
    for name in ["127.0.0.1", "spokegate.spokegate.svc", "cluster1.fleet.test", "old.test"] {
        all_serve(&fleet, &ca, name).await?;
    }
    let published = hub.get(path("ConfigMap", "spokegate-ca")).await?;
    assert_eq!((&published["data"]["url"], &published["data"]["domain"]), (&json!(fleet.url()), &json!("fleet.test")));

    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}}});
    hub.patch(path("Service", "spokegate/status"), balancer).await?;
    all_serve(&fleet, &ca, "lb.test").await?;

    // Half-way through a rolling upgrade, old and new replicas want different names.
    fleet.hub.configure(json!({"userServer": {"additionalSANs": ["new.test"]}})).await?;
    let [old, new] = [fleet.hub.pod(0), fleet.hub.pod(1)];
    new.kill();
    new.start().await?;
    new.wait_until_ready().await?;
    let stored = hub.secret_text(path("Secret", "spokegate-serving-cert"), "tls.crt").await?;
    let reach = |pod: &Pod, name| Client::tls(pod.addresses.users, &ca).server_name(name).get("/").send();
    reach(&new, "new.test").await?;
    reach(&old, "old.test").await?;
    assert!(reach(&new, "old.test").await.is_err());
    old.kill();
    old.start().await?;
    all_serve(&fleet, &ca, "new.test").await?;
    assert_eq!(hub.secret_text(path("Secret", "spokegate-serving-cert"), "tls.crt").await?, stored, "they took turns");
    assert_eq!(fleet.refresh_ca().await?, ca);
    Ok(())
}

#[tokio::test]
async fn a_stale_kubeconfig_works_through_leaf_renewals_and_ca_rotations() -> Result<()> {
    // The overlap is two fifths of the CA's life: 16 s.
    const LAG: Duration = Duration::from_secs(8);
    let lifetimes = json!({"certificates": {"servingCaLifetime": "40s", "servingLifetime": "9s"}});
    let fleet = Fleet::builder().clusters(0).hub_replicas(2).hub_values(lifetimes).start().await?;
    let first = fleet.refresh_ca().await?;
    let client = fleet.client().http2();
    let mut connection = eventually("the load balancer has a backend", || client.connect()).await?;
    let (mut fetched, mut leaves) = (VecDeque::new(), BTreeSet::new());
    let began = Instant::now();
    loop {
        fetched.push_back((Instant::now(), fleet.refresh_ca().await?));
        while fetched.len() > 1 && fetched[0].0.elapsed() > LAG {
            fetched.pop_front();
        }
        for pod in fleet.hub.pods() {
            Client::tls(pod.addresses.users, &fetched[0].1).get("/cluster1").send().await?.status_message(401)?;
        }
        client.get("/cluster1").send_on(&mut connection).await?.status_message(401)?;
        leaves.insert(
            fleet
                .hub
                .pod(0)
                .metric("spokegate_serving_certificate_expiry_timestamp_seconds{certificate=\"leaf\"}")
                .await? as u64,
        );
        let first_ca = &first[..first.find("-----END").unwrap()];
        if !fetched.back().unwrap().1.contains(first_ca) {
            break;
        }
        ensure!(began.elapsed() < WAIT_TIMEOUT, "the first CA is still published");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert!(leaves.len() >= 4, "{leaves:?}");
    fleet.hub_api.event_about(NAMESPACE, "ServingCAChanged", "A new serving CA signs from").await?;
    fleet.hub_api.event_about(NAMESPACE, "ServingCAChanged", "signs from now on").await.map(drop)
}

#[tokio::test]
async fn a_lost_serving_ca_is_reported_and_replaced_only_on_request() -> Result<()> {
    let fleet = Fleet::builder().clusters(0).start().await?;
    let (hub, ca) = (&fleet.hub_api, fleet.refresh_ca().await?);
    let backup = hub.get(path("Secret", CA_SECRET)).await?;

    hub.patch(path("Secret", CA_SECRET), json!({"stringData": {"tls.key": "oops"}})).await?;
    hub.event_about(NAMESPACE, "ServingCALost", "is damaged (tls.crt and tls.key").await?;
    assert_eq!(hub.secret_text(path("Secret", CA_SECRET), "tls.key").await?, "oops");
    hub.delete(path("Secret", CA_SECRET)).await?;
    hub.event_about(NAMESPACE, "ServingCALost", "is missing").await?;
    fleet.hub.install(json!({})).await?;
    all_serve(&fleet, &ca, "127.0.0.1").await?;
    assert_eq!(fleet.hub.pod(0).metric("spokegate_serving_certificate_problems").await?, 1.0);
    hub.admin().get(path("Secret", CA_SECRET)).send().await?.status_message(404)?;

    let restored = json!({"metadata": {"name": CA_SECRET}, "type": backup["type"], "data": backup["data"]});
    hub.create(format!("/api/v1/namespaces/{NAMESPACE}/secrets"), restored).await?;
    let is_mended = || async {
        ensure!(fleet.hub.pod(0).metric("spokegate_serving_certificate_problems").await? == 0.0, "a problem stands");
        Ok(())
    };
    eventually("the restored CA is taken", is_mended).await?;
    assert_eq!(fleet.refresh_ca().await?, ca);

    // A backlog on the Secret's watch lets the ConfigMap's deletion be seen first.
    fleet.hub.pod(0).sidecar.signal(Signal::SIGSTOP)?;
    for letter in ["a", "b", "c", "d"] {
        let annotations = json!({"backlog": letter.repeat(200_000)});
        hub.patch(path("Secret", CA_SECRET), json!({"metadata": {"annotations": annotations}})).await?;
    }
    let delete = ["-n", NAMESPACE, "delete", "secret/spokegate-serving-ca", "configmap/spokegate-ca"];
    hub.kubectl().run(delete).await?;
    fleet.hub.pod(0).sidecar.signal(Signal::SIGCONT)?;
    let new_ca = || async {
        let new = fleet.refresh_ca().await?;
        ensure!(!new.contains(&ca), "the old CA is published");
        Ok(new)
    };
    all_serve(&fleet, &eventually("a new CA is published", new_ca).await?, "127.0.0.1").await
}

#[tokio::test]
async fn a_given_secret_is_reloaded_live_and_a_key_that_does_not_match_is_never_served() -> Result<()> {
    let values = json!({"userServer": {"existingSecret": "from-cert-manager"}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start_api_servers().await?;
    let hub = &fleet.hub_api;
    fleet.hub.install(json!({})).await?;
    fleet.hub.pod(0).wait_until_unready("Secret from-cert-manager does not exist").await?;

    let write = async |ca: &Authority, chain: &Credential, key: &Credential| {
        let pairs = [("ca.crt", &ca.pem), ("tls.crt", &chain.chain_pem), ("tls.key", &key.key_pem)];
        hub.apply(object("Secret", "from-cert-manager", &pairs.map(|(key, text)| (key, text.as_bytes())))).await
    };
    let (first_ca, second_ca) = (Authority::new("first")?, Authority::new("second")?);
    let (first, second) = (first_ca.server(&["first.test"])?, second_ca.server(&["second.test"])?);
    write(&first_ca, &first, &first).await?;
    all_serve(&fleet, &first_ca.pem, "first.test").await?;
    let client = Client::tls(fleet.users_address, &first_ca.pem).server_name("first.test");
    let mut open = served_connection(&client, 401).await?;

    write(&second_ca, &second, &first).await?;
    hub.event_about(NAMESPACE, "ServingSecretInvalid", "tls.key is not the key").await?;
    all_serve(&fleet, &first_ca.pem, "first.test").await?;
    assert_eq!(fleet.refresh_ca().await?, first_ca.pem);

    write(&second_ca, &second, &second).await?;
    all_serve(&fleet, &second_ca.pem, "second.test").await?;
    assert_eq!(fleet.refresh_ca().await?, second_ca.pem);
    client.get("/cluster1").send_on(&mut open).await?.status_message(401)?;
    hub.admin().get(path("Secret", CA_SECRET)).send().await?.status_message(404)?;
    fleet.hub.wait_until_ready().await
}
