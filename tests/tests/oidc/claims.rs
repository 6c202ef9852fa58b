//! Validation of a token's claims, and their mapping to an identity.

use super::{
    issuer::{Key, now, unsigned},
    *,
};

#[tokio::test]
async fn every_token_is_validated_as_by_the_api_server() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let issuer = &fixture.steady;
    let good = [
        json!({}),
        json!({"email_verified": true, "jti": "t-1"}),
        json!({"groups": "one, not two"}),
        json!({"groups": ["dev", "größe", "system:masters"]}),
        json!({"groups": []}),
        json!({"groups": null}),
        json!({"groups": (0..500).map(|n| format!("group-{n}")).collect::<Vec<_>>()}),
        json!({"aud": ["other", "gateway"]}),
        json!({"aud": "https://gateway.example.com"}),
        json!({"exp": now() as f64 + 600.5}),
        json!({"nbf": now() + 20, "iat": now() + 20}),
        json!({"exp": (now() + 600).to_string(), "nbf": now().to_string(), "iat": format!("{}.5", now())}),
        json!({"exp": "4e9"}),
        json!({"iat": -1, "nbf": -1}),
        json!({"iat": now() + 3600}),
        json!({"nbf": null, "nonce": null, "at_hash": null, "jti": null}),
        json!({"jti": 7}),
        json!({"sub": null}),
        json!({"sub": ""}),
        json!({"email": null}),
        json!({"email": ""}),
        json!({"aud": [null, "gateway"]}),
        json!({"groups": ["dev", null, ""]}),
        json!({"groups": ""}),
        json!({"groups": "dev", "_claim_names": {"groups": "a"}, "_claim_sources": {"a": {}}}),
        json!({"_claim_names": {"other": "a"}, "_claim_sources": {"a": {}}}),
        json!({"padding": "x".repeat(70 * 1024)}),
    ];
    let bad = [
        json!({"email_verified": false}),
        json!({"email_verified": "true"}),
        json!({"email": "absent"}),
        json!({"email": 7}),
        json!({"sub": "absent"}),
        json!({"groups": 7}),
        json!({"groups": ["dev", 7]}),
        json!({"groups": {"dev": true}}),
        json!({"hd": "example.org"}),
        json!({"hd": "absent"}),
        json!({"aud": "other"}),
        json!({"aud": "absent"}),
        json!({"aud": "https://gateway"}),
        json!({"aud": "gateway.example.com/"}),
        json!({"exp": "absent"}),
        json!({"exp": 0}),
        json!({"exp": now() - 5}),
        json!({"nbf": now() + 3600}),
        json!({"nbf": (now() + 3600).to_string()}),
        json!({"nbf": "soon"}),
        json!({"nbf": true}),
        json!({"exp": (now() - 5).to_string()}),
        json!({"exp": format!(" {}", now() + 600)}),
        json!({"exp": format!("+{}", now() + 600)}),
        json!({"exp": null}),
        json!({"exp": -1}),
        json!({"iat": null}),
        json!({"iat": "today"}),
        json!({"sub": 7}),
        json!({"nonce": 7}),
        json!({"at_hash": []}),
        json!({"aud": ["gateway", 7]}),
        json!({"hd": null}),
        json!({"email_verified": null}),
        json!({"_claim_names": 7}),
        json!({"_claim_names": {}}),
        json!({"groups": "dev", "_claim_names": {"groups": "a"}}),
    ];
    let mut tokens = Vec::new();
    for (changes, is_good) in good.iter().map(|c| (c, true)).chain(bad.iter().map(|c| (c, false))) {
        tokens.push((format!("{:.100}", changes.to_string()), issuer.token(changes.clone())?, is_good));
    }
    for iss in [GOOGLE, "accounts.google.com"] {
        tokens.push((iss.into(), fixture.google.token(json!({ "iss": iss }))?, true));
    }
    let claims = issuer.claims(json!({}));
    for (header, is_good) in [
        (json!({"alg": "ES256"}), true),
        (json!({"alg": "ES256", "kid": null, "typ": 7}), true),
        (json!({"alg": "ES256", "kid": 7}), false),
        (json!({"alg": "ES256", "kid": "second"}), false),
        (json!({"alg": "ES384", "kid": "first"}), false),
        (json!({"alg": "ES256", "kid": "first", "crit": ["x"], "x": 1}), false),
    ] {
        tokens.push((header.to_string(), issuer.key.sign_text(&unsigned(&header, &claims))?, is_good));
    }
    let forged_body = issuer
        .token(json!({}))?
        .rsplit('.')
        .next()
        .map(|signature| format!("{}.{signature}", unsigned(&json!({"alg": "ES256", "kid": "first"}), &claims)));
    let secret = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, issuer.key.public().to_string().as_bytes());
    let symmetric = unsigned(&json!({"alg": "HS256", "kid": "first"}), &claims);
    let tag = base64::Engine::encode(
        &base64::prelude::BASE64_URL_SAFE_NO_PAD,
        aws_lc_rs::hmac::sign(&secret, symmetric.as_bytes()),
    );
    tokens.extend(
        [
            ("alg none", unsigned(&json!({"alg": "none"}), &claims) + "."),
            ("alg none with a kid", unsigned(&json!({"alg": "none", "kid": "first"}), &claims) + "."),
            ("the public key as a secret", format!("{symmetric}.{tag}")),
            ("another token's signature", forged_body.expect("a token has three parts")),
            ("base64 padding", issuer.token(json!({}))? + "=="),
            ("Google's iss with another key", issuer.token(json!({"iss": "accounts.google.com"}))?),
            ("another key of the same ID", Key::new("first")?.sign(&claims)?),
            ("another issuer's key", fixture.bare.key.sign(&claims)?),
        ]
        .map(|(what, token)| (what.into(), token, false)),
    );

    let hub = fixture.fleet.hub_api.client();
    for token in [issuer.token(json!({}))?, fixture.google.token(json!({ "iss": GOOGLE }))?] {
        let has_keys = || async { hub.token(&token).whoami("").send().await?.user() };
        eventually("the hub's API server has the keys", has_keys).await?;
    }
    let mut differences = Vec::new();
    for (what, token, is_good) in tokens {
        let (direct, through) = (hub.token(&token).whoami("").send().await?, fixture.whoami(&token).await?);
        let is_same = match (direct.user(), through.user()) {
            (Ok(mut expected), Ok(user)) if is_good => {
                expected["extra"]["spokegate.io/cluster"] = json!(["cluster1"]);
                user == expected
            }
            _ => !is_good && direct.status_message(401).is_ok() && through.status_message(401).is_ok(),
        };
        differences.extend((!is_same).then(|| format!("{what}: {:.600} and {:.600}", direct.text(), through.text())));
        assert!(!fixture.was_forwarded(&token), "{what} passed through");
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

#[tokio::test]
async fn no_claim_produces_a_system_name() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let user = fixture.whoami(&fixture.bare.token(json!({"sub": "fay", "groups": "systematic"}))?).await?.user()?;
    assert_eq!((&user["username"], &user["groups"]), (&json!("fay"), &json!(["systematic", "system:authenticated"])));
    for changes in [
        json!({"sub": "system:admin"}),
        json!({"sub": "system:serviceaccount:kube-system:default", "kubernetes.io": {}}),
        json!({"groups": "system:masters"}),
        json!({"groups": ["dev", "system:serviceaccounts"]}),
    ] {
        let token = fixture.bare.token(changes)?;
        let message = fixture.whoami(&token).await?.status_message(401)?;
        assert!(message.contains("system:") && !fixture.was_forwarded(&token), "{message}");
    }
    for name in [" system:admin", "fay\r\nImpersonate-Group: system:masters", "cluster:hub:system:admin"] {
        fixture.whoami(&fixture.bare.token(json!({ "sub": name }))?).await?.status_message(403).expect(name);
    }
    Ok(())
}

#[tokio::test]
async fn a_token_is_accepted_only_in_a_header_and_only_until_it_expires() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let expiry = now() + 5;
    let token = fixture.steady.token(json!({ "exp": expiry }))?;
    fixture.fleet.client().get(format!("/cluster1/version?access_token={token}")).send().await?.status_message(401)?;
    fixture.whoami(&token).await?.user()?;
    loop {
        let had_expired = now() >= expiry;
        let answer = fixture.whoami(&token).await?;
        if had_expired {
            return answer.status_message(401).map(drop);
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}
