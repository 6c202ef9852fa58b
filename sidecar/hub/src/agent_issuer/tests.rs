use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use spokegate_api::fixtures::seeded;

use super::{AgentIssuer, Expected, TokenError, spec::SpecError, verify};

const URL: &str = "https://issuer.example/id/1";
const NOW: i64 = 1_800_000_000;

fn read(spec: Value) -> Result<Option<AgentIssuer>, SpecError> {
    AgentIssuer::read(&serde_json::from_value(spec).unwrap())
}

fn check(changes: Value) -> Result<(), TokenError> {
    let mut claims = json!({
        "iss": URL,
        "sub": "system:serviceaccount:spokegate-agent:spokegate-agent",
        "aud": ["spokegate:join:h:c:k"],
        "iat": NOW,
        "exp": NOW + 600,
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let token = format!("header.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let issuer = read(json!({"agentIssuer": {"url": URL}})).unwrap().unwrap();
    let expected = Expected { issuer: &issuer, hubs: &["old".into(), "h".into()], cluster: "c", key: "k" };
    verify(&token, &expected, SystemTime::UNIX_EPOCH + Duration::from_secs(NOW.cast_unsigned()))
}

#[test]
fn each_wrong_claim_has_its_own_reason() {
    assert_eq!(check(json!({})), Ok(()));
    let other = "system:serviceaccount:default:spokegate-agent";
    for (changes, error) in [
        (json!({"exp": null}), TokenError::Malformed),
        (json!({"iss": "https://other"}), TokenError::Issuer("https://other".into())),
        (json!({"sub": other}), TokenError::Account(other.into())),
        (json!({"aud": ["https://kubernetes.default.svc"]}), TokenError::Audience),
        (json!({"aud": ["spokegate:join:x:c:k"]}), TokenError::Hub),
        (json!({"aud": ["spokegate:join:h:x:k"]}), TokenError::Cluster),
        (json!({"aud": ["spokegate:join:h:c:k:"]}), TokenError::Key),
        (json!({"exp": NOW + 601}), TokenError::Lifetime),
        (json!({"iat": i64::MIN}), TokenError::Lifetime),
        (json!({"nbf": NOW + 61}), TokenError::Time),
    ] {
        assert_eq!(check(changes.clone()), Err(error), "{changes}");
    }
}

#[test]
fn a_spec_that_cannot_be_used_says_why() {
    assert_eq!(read(json!({})), Ok(None));
    for (issuer, cause) in [
        (json!({}), "needs url or jwks"),
        (json!({"url": "http://issuer.example"}), "https://"),
        (json!({"url": "https://user:secret@issuer.example"}), "no user"),
        (json!({"url": URL, "certificateAuthority": "text"}), "certificateAuthority"),
        (json!({"jwks": "{}"}), "not a JSON key set"),
        (json!({"jwks": r#"{"keys": []}"#}), "no key"),
        (json!({"jwks": r#"{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}"#}), "neither an RSA nor an EC key"),
        (json!({"url": URL, "serviceAccount": "a:b/c"}), "namespace/name"),
    ] {
        let error = read(json!({"agentIssuer": issuer})).unwrap_err().to_string();
        assert!(error.contains(cause), "{issuer}: {error}");
    }
    assert_eq!(read(json!({"agentIssuer": {"url": URL}, "agentPublicKey": "k"})), Err(SpecError::HasKeyToo));
    let saved_on_windows = read(json!({"agentIssuer": {"url": format!("\u{feff}{URL}\r\n")}}));
    assert_eq!(saved_on_windows.unwrap().unwrap().url.as_deref(), Some(URL));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_token_passes_exactly_if_one_audience_is_all_right_and_it_is_short_and_current(
        audiences in vec(("[hx]", "[cx]", "[kx]"), 0..6), age in -100..800i64, lifetime in 500..700i64,
    ) {
        let aud: Vec<_> = audiences.iter().map(|(hub, name, key)| format!("spokegate:join:{hub}:{name}:{key}")).collect();
        let is_valid = aud.contains(&"spokegate:join:h:c:k".into()) && lifetime <= 600 && (-60..lifetime + 60).contains(&age);
        let verdict = check(json!({"aud": aud, "iat": NOW - age, "exp": NOW - age + lifetime}));
        prop_assert_eq!(verdict.is_ok(), is_valid);
    }

    #[test]
    fn arbitrary_text_is_no_token(text in "[A-Za-z0-9._=-]{0,80}") {
        let issuer = read(json!({"agentIssuer": {"url": URL}})).unwrap().unwrap();
        let expected = Expected { issuer: &issuer, hubs: &[], cluster: "c", key: "k" };
        prop_assert_eq!(verify(&text, &expected, SystemTime::now()), Err(TokenError::Malformed));
        prop_assert_eq!(check(json!({"jti": text})), Ok(()));
    }
}
