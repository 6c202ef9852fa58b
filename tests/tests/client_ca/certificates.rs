//! Client certificate authentication.

use anyhow::Context;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use time::OffsetDateTime;

use super::{openssl::caller_flags, *};

/// A certificate of `ca` and its key.
pub fn sign(ca: &Authority, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Result<Authority> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    params.distinguished_name.push(DnType::CommonName, name);
    change(&mut params);
    Ok(Authority { pem: params.signed_by(&key, &ca.issuer)?.pem(), issuer: Issuer::new(params, key) })
}

pub fn as_ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

pub fn credential(holder: &Authority) -> Credential {
    Credential { chain_pem: holder.pem.clone(), key_pem: holder.issuer.key().serialize_pem() }
}

#[tokio::test]
async fn a_hub_kubeconfigs_certificate_keeps_its_hub_identity() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub = &fleet.hub_api;
    for (subject, version_one) in [
        ("/O=dev+O=ops+O=qa/CN=carol", true),
        ("/O=büro, 2. OG/O=a\\+b/CN=first/CN=Zoë 100%/1.3.6.1.4.1.57683.2=uid-7", false),
    ] {
        let flags = caller_flags(fleet, &hub.authority, subject, version_one).await?;
        let whoami = |server: String, ca_file: std::path::PathBuf| {
            let place = [format!("--server={server}"), format!("--certificate-authority={}", ca_file.display())];
            let args = [&flags[..], &place].concat();
            async move {
                let kubectl = Tool::new(tools::pinned("kubectl")?).args(args);
                let review: Value = serde_json::from_str(&kubectl.run(["auth", "whoami", "-ojson"]).await?)?;
                anyhow::Ok(review["status"]["userInfo"].clone())
            }
        };
        let mut expected = whoami(hub.url(), hub.ca_file.clone()).await?;
        expected["extra"]["spokegate.io/cluster"] = json!(["cluster1"]);
        let user = whoami(format!("{}/cluster1", fleet.url()), fleet.ca_file()).await?;
        assert_eq!(crate::with_extras_of(&expected, user), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_trusted_certificate_takes_precedence_over_the_token_and_any_other_is_ignored() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub_ca = &fleet.hub_api.authority;
    let trusted = hub_ca.client("carol", &[])?;
    let name = async |call: Call| anyhow::Ok(call.send().await?.user()?["username"].clone());
    for client in [fleet.client(), fleet.client().http2()] {
        assert_eq!(name(client.certificate(&trusted).token(fleet.alice()).whoami("/cluster1")).await?, "carol");
        assert_eq!(name(client.certificate(&trusted).token("wrong").whoami("/cluster1")).await?, "carol");
        for other in [
            // Its issuer has the name of the trusted one.
            Authority::new("hub-ca")?.client("carol", &["system:masters"])?,
            hub_ca.server(&["carol"])?,
            credential(&sign(hub_ca, "carol", |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1))?),
        ] {
            let client = client.certificate(&other);
            assert_eq!(name(client.token(fleet.alice()).whoami("/cluster1")).await?, "alice");
            client.whoami("/cluster1").send().await?.status_message(401)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_copied_into_a_header_does_not_authenticate() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let hub_ca = &fleet.hub_api.authority;
    let encoded: String = hub_ca.client("carol", &[])?.chain_pem.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let with_copy = |client: Client| {
        client.whoami("/cluster1").header("x-forwarded-client-cert", format!("Hash=00;Chain=\"{encoded}\"")).send()
    };
    with_copy(fleet.client()).await?.status_message(401)?;
    assert_eq!(with_copy(fleet.client().certificate(&hub_ca.client("dave", &[])?)).await?.user()?["username"], "dave");
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_expires_on_an_open_connection_is_refused_from_then_on() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let expiry = (OffsetDateTime::now_utc() + Duration::from_secs(5)).replace_nanosecond(0)?;
    let brief = credential(&sign(&fleet.hub_api.authority, "brief", |params| params.not_after = expiry)?);
    let client = fleet.client().http2().certificate(&brief);
    let mut connection = served_connection(&client, 200).await?;
    tokio::time::sleep((expiry - OffsetDateTime::now_utc()).try_into().unwrap_or_default()).await;
    let message = client.get("/cluster1/version").send_on(&mut connection).await?.status_message(401)?;
    assert!(message.contains("expired"), "{message}");
    refusal_is_audited(fleet, "CN=brief", "has expired").await
}

#[tokio::test]
async fn an_intermediate_may_come_from_the_caller_or_from_the_source() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let root = Authority::new("company")?;
    let (team, other_team) = (sign(&root, "team", as_ca)?, sign(&root, "other team", as_ca)?);
    let with_chain =
        |ca: &Authority| ca.client("carol", &[]).map(|leaf| Credential { chain_pem: leaf.chain_pem + &ca.pem, ..leaf });
    let (alone, chained, cousin) = (team.client("carol", &[])?, with_chain(&team)?, with_chain(&other_team)?);

    label(fleet, "Secret", "chain", "ca.crt", &root.pem).await?;
    wait_for_status_on_all(fleet, &chained, 200).await?;
    wait_for_status_on_all(fleet, &alone, 401).await?;
    label(fleet, "Secret", "chain", "ca.crt", team.pem.clone() + &root.pem).await?;
    wait_for_status_on_all(fleet, &alone, 200).await?;
    wait_for_status_on_all(fleet, &cousin, 200).await?;
    label(fleet, "Secret", "chain", "ca.crt", &team.pem).await?;
    wait_for_status_on_all(fleet, &cousin, 401).await?;
    wait_for_status_on_all(fleet, &alone, 200).await?;
    wait_for_status_on_all(fleet, &chained, 200).await
}

fn identity_secret(cluster: &Cluster) -> String {
    format!("/api/v1/namespaces/{}/secrets/spokegate-agent-identity", cluster.agent.namespace)
}

async fn identity_of(cluster: &Cluster) -> Result<(Value, Credential)> {
    let read = |key| cluster.api.secret_text(identity_secret(cluster), key);
    let identity: Value = serde_json::from_str(&read("identity.json").await?)?;
    let chain_pem = identity["certificate"].as_str().context("the identity has no certificate")?.into();
    Ok((identity, Credential { chain_pem, key_pem: read("tls.key").await? }))
}

#[tokio::test]
async fn rule_9_an_agent_never_authenticates_as_a_user_even_if_the_fleet_ca_is_labelled() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (identity, agent) = identity_of(&fleet.cluster("cluster1")).await?;
    let fleet_ca = identity["orders"]["trust"][0].as_str().context("the identity has no trust")?;
    let (serving_ca, beside) = (fleet.refresh_ca().await?, Authority::new("beside")?);
    label(fleet, "ConfigMap", "everything", "ca.crt", [fleet_ca, &serving_ca, &beside.pem].concat()).await?;

    wait_for_status_on_all(fleet, &beside.client("carol", &[])?, 200).await?;
    wait_for_status_on_all(fleet, &agent, 401).await?;
    fleet.hub_api.event_about(NAMESPACE, "CABlockLeftOut", "is the fleet CA or the serving CA").await?;
    let bundle = merged(fleet).await?;
    assert!(bundle.contains(&beside.pem) && !bundle.contains(fleet_ca) && !bundle.contains(&serving_ca));
    fleet.hub_api.delete(path("ConfigMap", "everything")).await
}

#[tokio::test]
async fn rule_9_a_client_ca_opens_no_tunnel_and_reaches_no_agent_or_api_server() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let ca = Authority::new("callers only")?;
    let carol = ca.client("carol", &[])?;
    label(fleet, "Secret", "callers-only", "ca.crt", &ca.pem).await?;
    wait_for_status_on_all(fleet, &carol, 200).await?;
    let cluster = fleet.add_cluster_on("edge", &fleet.cluster("cluster1").api).await?;
    fleet.join("edge").await?;
    for api in [&fleet.hub_api, &cluster.api] {
        api.client().certificate(&carol).whoami("").send().await?.status_message(401)?;
    }
    let (mut identity, agent) = identity_of(&cluster).await?;
    assert!(!identity.to_string().contains(ca.pem.lines().nth(3).context("a short CA")?));

    // The agent's own key and names, signed by the client CA in place of the fleet's.
    let pod = cluster.agent.pod(0);
    pod.kill();
    let described =
        openssl::openssl()?.stdin(&agent.chain_pem).run(["x509", "-noout", "-ext", "subjectAltName"]).await?;
    let role = described.split_once("URI:").context("the agent has no role")?.1.trim();
    let mut params = CertificateParams::default();
    params.subject_alt_names = vec![rcgen::SanType::URI(role.try_into()?)];
    identity["certificate"] = params.signed_by(&KeyPair::from_pem(&agent.key_pem)?, &ca.issuer)?.pem().into();
    cluster
        .api
        .patch(identity_secret(&cluster), json!({"stringData": {"identity.json": identity.to_string()}}))
        .await?;
    pod.start().await?;
    pod.wait_until_unready("not signed by").await?;
    fleet.client().token(fleet.alice()).get("/edge/version").send().await?.status_message(503)?;
    pod.kill();
    Ok(())
}
