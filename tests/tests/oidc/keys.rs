//! Issuers whose keys rotate, are invalid, or cannot be fetched.

use futures::future::try_join_all;
use tokio::time::Instant;

use super::{issuer::Key, *};

#[tokio::test]
async fn a_new_key_works_at_once_and_unknown_keys_do_not_flood_the_issuer() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let issuer = &fixture.rotating;
    fixture.whoami(&issuer.token(json!({}))?).await?.user()?;
    for round in 0..3 {
        let key = Key::new(&format!("round-{round}"))?;
        issuer.publish(&[issuer.key.public(), key.public()]);
        fixture.whoami(&key.sign(&issuer.claims(json!({})))?).await?.user()?;
    }

    let (before, began) = (issuer.fetches(), Instant::now());
    let with_unknown_key = async |number: usize| {
        fixture
            .whoami(&Key::new(&format!("unknown-{number}"))?.sign(&issuer.claims(json!({})))?)
            .await?
            .status_message(401)
    };
    try_join_all((0..50).map(with_unknown_key)).await?;
    let fetches = issuer.fetches() - before;
    assert!(fetches as u64 <= began.elapsed().as_secs() + 2, "{fetches} fetches in {:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn unusable_keys_affect_nothing_else() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let issuer = &fixture.spoiled;
    let (good, mut off_curve) = (Key::new("good")?, Key::new("off")?.public());
    off_curve["y"] = good.public()["x"].take();
    // Of the largest size that is accepted; whether anyone holds its factors does not matter.
    let modulus = "_".repeat(1365) + "w";
    issuer.publish(&[
        json!({"kty": "RSA", "kid": "large", "n": modulus, "e": "Aw"}),
        json!({"kty": "RSA", "kid": "exponent", "n": modulus, "e": "EA"}),
        json!({"kty": "RSA", "kid": "oaep", "alg": "RSA-OAEP", "n": modulus, "e": "AQAB"}),
        json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"}),
        json!({"kid": "typeless"}),
        off_curve,
        good.public(),
    ]);
    fixture.whoami(&good.sign(&issuer.claims(json!({})))?).await?.user()?;
    let message = fixture.fleet.hub_api.event_about(NAMESPACE, "IssuerKeyLeftOut", &issuer.url).await?;
    assert!(message.contains("key 2 has an exponent") && message.contains("key 6 is not a point"), "{message}");

    issuer.publish(&[]);
    let refused = fixture.whoami(&Key::new("gone")?.sign(&issuer.claims(json!({})))?).await?;
    assert!(matches!(refused.status, 401 | 503), "{refused:?}");
    fixture.whoami(&good.sign(&issuer.claims(json!({})))?).await?.status_message(503)?;
    fixture.whoami(&fixture.steady.token(json!({}))?).await?.user()?;
    Ok(())
}

#[tokio::test]
async fn an_issuer_that_is_down_affects_its_own_users_only() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, issuer) = (&fixture.fleet, &fixture.flaky);
    let token = issuer.token(json!({}))?;
    let message = fixture.whoami(&token).await?.status_message(503)?;
    assert!(message.contains(&issuer.url) && !fixture.was_forwarded(&token), "{message}");
    fixture.whoami(&fixture.steady.token(json!({}))?).await?.user()?;
    fixture.whoami(fleet.alice()).await?.user()?;
    fleet.hub.pod(0).readiness().await?;
    let up = format!("spokegate_oidc_issuer_up{{issuer=\"{}\"}}", issuer.url);
    assert_eq!(fleet.hub.pod(0).metric(&up).await?, 0.0);

    issuer.publish(&[issuer.key.public()]);
    eventually("the issuer's users get in", || async { fixture.whoami(&token).await?.user() }).await?;
    assert_eq!(fleet.hub.pod(0).metric(&up).await?, 1.0);

    for (status, body, fault) in [
        (500, String::new(), "it answered 500"),
        (200, "<html>".into(), "not a JSON key set"),
        (200, " ".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        issuer.answer_for_keys(status, body);
        fixture.whoami(&Key::new(fault)?.sign(&issuer.claims(json!({})))?).await?.status_message(503)?;
        fleet.hub_api.event_about(NAMESPACE, "IssuerUnavailable", fault).await?;
        fixture.whoami(&issuer.token(json!({}))?).await?.user()?;
    }
    Ok(())
}

#[tokio::test]
async fn keys_are_taken_only_from_the_issuer_that_was_named_over_verified_tls() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    for (issuer, fault) in [(&fixture.misnamed, "url must be exactly that"), (&fixture.unverified, "certificate")] {
        let message = fixture.fleet.hub_api.event_about(NAMESPACE, "IssuerUnavailable", &issuer.url).await?;
        assert!(message.contains(fault), "{message}");
        fixture.whoami(&issuer.token(json!({}))?).await?.status_message(503)?;
        assert_eq!(issuer.fetches(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_self_signed_issuer_needs_its_name_and_serves_on_with_the_hub_api_server_down() -> Result<()> {
    let self_signed = |name: &str| {
        let (mut params, key) = (rcgen::CertificateParams::new([name.into()])?, rcgen::KeyPair::generate()?);
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let credential = Credential { chain_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() };
        let issuer = Issuer::serving(&credential)?;
        let rules = json!({
            "issuer": {"url": issuer.url, "certificateAuthority": credential.chain_pem, "audiences": ["gateway"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
        });
        anyhow::Ok((issuer, rules))
    };
    let ((issuer, rules), (misnamed, other_rules)) = (self_signed("127.0.0.1")?, self_signed("other.test")?);
    let values = json!({"authentication": {"jwt": [rules, other_rules]}});
    let fleet = Fleet::builder().clusters(0).hub_values(values).start().await?;
    // With no cluster, an authenticated caller gets the error for an unknown cluster.
    let is_known = |answer: HttpResponse| anyhow::Ok(answer.status_message(503)?.contains("is not registered"));
    let call = |token: String| fleet.client().token(token).get("/cluster1/version").send();
    assert!(is_known(call(issuer.token(json!({}))?).await?)?);
    assert!(!is_known(call(misnamed.token(json!({}))?).await?)?);

    fleet.hub_api.process.kill();
    let key = Key::new("during-the-outage")?;
    issuer.publish(&[key.public()]);
    assert!(is_known(call(key.sign(&issuer.claims(json!({})))?).await?)?);
    Ok(())
}
