use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use proptest::prelude::*;
use serde_json::{Value, json};
use spokegate_api::fixtures::seeded_with;
use spokegate_storage::fixtures::new_key;
use spokegate_types::config::JwtAuthenticator;

use super::{
    keys::{KeySet, KeySetError},
    validation,
};

fn settings(change: impl FnOnce(&mut Value)) -> Vec<JwtAuthenticator> {
    let entry = |url: &str| {
        json!({
            "issuer": {"url": url, "discoveryURL": format!("{url}/discovery"), "audiences": ["gateway"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}},
        })
    };
    let mut second = entry("https://b.example/tenant");
    change(&mut second);
    serde_json::from_value(json!([entry("https://a.example"), second])).unwrap()
}

#[test]
fn invalid_settings_are_rejected_with_the_field_path() {
    assert!(validation::check(&settings(|_| ())).is_ok());
    let cases = [
        ("issuer.url", json!("http://b.example")),
        ("issuer.url", json!("https:b.example")),
        ("issuer.url", json!("https://b.example\n")),
        ("issuer.url", json!("https://me@b.example")),
        ("issuer.url", json!("https://b.example?tenant=1")),
        ("issuer.url", json!("https://b.example#top")),
        ("issuer.url", json!("https://a.example")),
        ("issuer.discoveryURL", json!("https://b.example/tenant/")),
        ("issuer.discoveryURL", json!("https://a.example/discovery")),
        ("issuer.discoveryURL", json!("http://b.example/discovery")),
        ("issuer.certificateAuthority", json!("/etc/ssl/ca.crt")),
        ("issuer.audiences", json!([])),
        ("issuer.audiences", json!([""])),
        ("issuer.audiences", json!(["a", "a"])),
        ("claimMappings.username.claim", json!("")),
        ("claimMappings.username.prefix", json!("system:oidc:")),
        ("claimMappings.username.prefix", Value::Null),
        ("claimMappings.username.expression", json!("claims.sub")),
        ("claimMappings.groups.prefix", json!("system:")),
        ("claimMappings.uid.expression", json!("claims.sub +")),
        ("claimMappings.extra", json!(vec![json!({"key": "a.example/b", "valueExpression": "''"}); 2])),
        ("claimValidationRules", json!([{"claim": "hd"}, {"claim": "hd"}])),
    ];
    for (field, value) in cases {
        let broken = settings(|entry| *field.split('.').fold(entry, |within, key| &mut within[key]) = value.clone());
        let message = validation::check(&broken).map(drop).expect_err(&format!("{field} = {value}")).to_string();
        assert!(message.starts_with(&format!("authentication.jwt[1].{field}: ")), "{message}");
    }
}

#[test]
fn an_extra_needs_a_key_in_a_domain_of_the_user() {
    let is_valid = |key: &str| {
        let extra = json!([{"key": key, "valueExpression": "claims.sub"}]);
        validation::check(&settings(|entry| entry["claimMappings"]["extra"] = extra)).is_ok()
    };
    assert!(is_valid("example.com/team") && is_valid("notk8s.io/a/b"));
    for key in
        ["team", "example.com/", "/team", "example.com/Team", "k8s.io/a", "x.kubernetes.io/a", "spokegate.io/cluster"]
    {
        assert!(!is_valid(key), "{key}");
    }
}

#[test]
fn a_validation_rule_is_either_a_claim_or_an_expression() {
    let is_valid = |rule: Value| validation::check(&settings(|it| it["claimValidationRules"] = json!([rule]))).is_ok();
    assert!(is_valid(json!({"expression": "true", "message": "m"})) && is_valid(json!({"claim": "a"})));
    for rule in [
        json!({}),
        json!({"claim": "a", "expression": "true"}),
        json!({"claim": "a", "message": "m"}),
        json!({"expression": "true", "requiredValue": "v"}),
    ] {
        assert!(!is_valid(rule.clone()), "{rule}");
    }
}

#[test]
fn several_audiences_need_the_match_policy() {
    let several = |policy: Value| {
        validation::check(&settings(|entry| {
            entry["issuer"]["audiences"] = json!(["a", "b"]);
            entry["issuer"]["audienceMatchPolicy"] = policy;
        }))
        .map(drop)
    };
    assert!(several(Value::Null).unwrap_err().to_string().contains("audienceMatchPolicy"));
    assert_eq!(several(json!("MatchAny")), Ok(()));
}

fn rsa(modulus: &[u8]) -> Value {
    json!({"kty": "RSA", "kid": "rsa", "alg": "RS256", "n": URL_SAFE_NO_PAD.encode(modulus), "e": "AQAB"})
}

fn ec() -> Value {
    let key = new_key();
    let [x, y] = [1..33, 33..65].map(|range| URL_SAFE_NO_PAD.encode(&key.public_key_raw()[range]));
    json!({"kty": "EC", "kid": "ec", "crv": "P-256", "x": x, "y": y})
}

fn with(mut key: Value, field: &str, value: Value) -> Value {
    key[field] = value;
    key
}

fn read(keys: &[Value]) -> KeySet {
    KeySet::read(json!({ "keys": keys }).to_string().as_bytes()).unwrap()
}

fn written(set: &KeySet) -> Value {
    json!(set.keys)
}

#[test]
fn only_unusable_keys_are_skipped() {
    let good = rsa(&[0xff; 256]);
    let bad = [
        json!("text"),
        json!({}),
        json!({"kty": "oct", "k": "c2VjcmV0"}),
        json!({"kty": "OKP", "crv": "Ed25519", "x": URL_SAFE_NO_PAD.encode([1; 32])}),
        rsa(&[]),
        rsa(&[0xff; 128]),
        rsa(&[0xfe; 256]),
        rsa(&[0xff; 4096]),
        with(good.clone(), "e", json!("EA")),
        with(good.clone(), "e", json!("AQ")),
        with(good.clone(), "n", json!("not base64!")),
        with(good.clone(), "n", json!(7)),
        with(good.clone(), "alg", json!("RSA-OAEP")),
        with(good.clone(), "alg", json!("none")),
        with(good.clone(), "kid", json!("a\u{0}b")),
        with(ec(), "alg", json!("ES384")),
        with(ec(), "crv", json!("secp256k1")),
        with(ec(), "y", ec()["y"].take()),
        with(ec(), "x", json!(URL_SAFE_NO_PAD.encode([1; 40]))),
    ];
    for key in bad {
        let set = read(&[good.clone(), key.clone()]);
        assert_eq!(written(&set), json!([good]), "{key}");
        assert!(set.skipped[0].starts_with("key 2 "), "{key}");
        assert_eq!(read(&[key]).key_count(), 0);
    }
}

#[test]
fn jwks_output_is_canonical() {
    let (first, second) = (rsa(&[0xff; 256]), ec());
    let signed_and_padded = base64::engine::general_purpose::STANDARD.encode([&[0][..], &[0xff; 256]].concat());
    let non_canonical = with(with(first.clone(), "n", json!(signed_and_padded)), "d", json!("private"));
    let for_encryption = with(with(first.clone(), "use", json!("enc")), "kid", json!("other"));
    let set = read(&[non_canonical, for_encryption, second.clone(), second.clone()]);
    assert_eq!(written(&set), json!([second, first]));
    assert_eq!(
        (Vec::from_iter(set.digests().into_keys()), set.skipped.len()),
        (vec!["ec".to_owned(), "rsa".to_owned()], 0)
    );
    assert_eq!(Vec::from_iter(read(&[with(second, "kid", Value::Null)]).digests().into_keys()), [""]);
}

#[test]
fn malformed_jwks_is_an_error_not_an_empty_set() {
    for body in ["", "<html>", "[]", "{}", r#"{"keys":{}}"#] {
        assert_eq!(KeySet::read(body.as_bytes()), Err(KeySetError::Malformed), "{body}");
    }
    let oversized = json!({"keys": vec![json!({}); 101]}).to_string();
    assert_eq!(KeySet::read(oversized.as_bytes()), Err(KeySetError::TooMany));
}

proptest! {
    #![proptest_config(seeded_with(4, 256))]

    #[test]
    fn jwks_normalization_is_idempotent(
        changes in prop::collection::vec((
            prop::sample::select(vec!["kty", "kid", "alg", "use", "n", "e", "crv", "x", "y"]),
            prop_oneof![
                Just(Value::Null),
                any::<i8>().prop_map(Value::from),
                "RSA|EC|ES256|PS512|P-384|Aw|AAEAAQ==|\\PC{0,4}".prop_map(Value::from),
                prop::collection::vec(any::<u8>(), 250..260).prop_map(|bytes| URL_SAFE_NO_PAD.encode(bytes).into()),
            ],
        ), 0..4),
    ) {
        let keys = [rsa(&[0xff; 256]), ec()]
            .map(|key| changes.iter().fold(key, |key, (field, value)| with(key, field, value.clone())));
        let set = read(&keys);
        prop_assume!(set.key_count() > 0);
        let again = read(written(&set).as_array().unwrap());
        prop_assert_eq!((written(&again), again.skipped), (written(&set), vec![]));
    }
}
