//! The API server's rules for OIDC tokens.

use proptest::prelude::*;
use spokegate_types::config::TrustedIssuer;

use super::*;

pub(super) fn gw(username_prefix: &str) -> Gateway {
    let rules = json!({
        "issuer": {"url": "https://issuer", "audiences": ["gateway"]},
        "claimMappings": {"username": {"claim": "email", "prefix": username_prefix}, "groups": {"claim": "teams", "prefix": ""}},
        "claimValidationRules": [{"claim": "org", "requiredValue": "us"}],
    });
    let mut gw = Gateway::new().with_pass_through_all();
    gw.hub.issuers = vec![TrustedIssuer {
        rules: serde_json::from_value(rules).unwrap(),
        keys: [("k".into(), "first".into())].into(),
    }];
    gw
}

pub(super) fn token(key_id: &str, changes: Value) -> String {
    let claims =
        json!({"iss": "https://issuer", "aud": "gateway", "exp": NOW.as_secs() + 1, "email": "o@x", "org": "us"});
    format!("Bearer {}", jwt(key_id, merged(claims, &changes)))
}

#[test]
fn groups_may_be_a_string_a_list_or_absent() {
    for (teams, groups) in [(json!("a,b"), vec!["a,b"]), (json!(["a", "b"]), vec!["a", "b"]), (Value::Null, vec![])] {
        let upstream = gw("").call(API, &[("authorization", token("k", json!({"teams": teams})))]).unwrap();
        assert_eq!(texts(&upstream, "impersonate-group"), [groups, vec!["system:authenticated"]].concat());
    }
}

#[test]
fn an_invalid_token_of_a_configured_issuer_is_a_401_with_no_token_review() {
    let changes = [
        json!({"exp": null}),
        json!({"exp": NOW.as_secs()}),
        json!({"aud": ["https://gateway/"]}),
        json!({"org": "them"}),
        json!({"email": ""}),
        json!({"email_verified": false}),
        json!({"email_verified": "true"}),
        json!({"teams": [1]}),
        json!({"teams": "system:masters"}),
        json!({"_claim_names": {"teams": "elsewhere"}, "_claim_sources": {"elsewhere": {}}}),
        json!({"nbf": NOW.as_secs() + 61}),
    ];
    for bad in changes.map(|change| token("k", change)).into_iter().chain([token("k", json!({})) + "x"]) {
        let mut gw = gw("");
        assert_eq!(gw.code(API, &[("authorization", &bad)]), 401, "{bad}");
        assert_eq!(gw.hub_servers.callouts, [("/issuers/0/verify".to_owned(), Value::Null)]);
    }
}

#[test]
fn an_unknown_kid_refreshes_the_jwks_first() {
    let mut gw = gw("");
    assert_eq!(gw.code(API, &[("authorization", &token("new", json!({})))]), 200);
    assert_eq!(gw.hub_servers.callouts[0].0, "/issuers/0/refresh");
}

fn signed(key_id: &str, nonce: u32) -> Request {
    request(API, &[("authorization", token(key_id, json!({"nonce": nonce.to_string()})))])
}

#[test]
fn unknown_kids_take_neither_the_rate_limit_nor_the_waiting_places_of_other_callers() {
    // The same `kid` shares one callout, and so passes the limits on callouts.
    for distinct_kids in [1, 2_000] {
        let mut gw = gw("");
        (gw.hub.limits.streams_per_cluster, gw.hub.limits.reviews_per_second) = (1_000, 10);
        let mut engine = gw.hub_engine();
        let flood = (2..1_200).map(|n| engine.on_request(n, signed(&format!("x{}", n % distinct_kids), n), NOW));
        let refusals: Vec<_> = flood.flatten().map(|decision| decision.outcome.err().unwrap().code).collect();
        assert_eq!(refusals, [429; 1_198 - 10]);
        assert!(engine.on_request(1_200, alice(), NOW).is_none());
        assert_eq!(gw.hub_servers.serve(&mut engine, NOW).len(), 11);
        assert!(gw.hub_servers.decide(&mut engine, signed("k", 0), NOW).outcome.is_ok());

        let later = NOW + Duration::from_secs(1);
        assert!(engine.on_request(1_201, signed("rotated", 0), later).is_none());
    }
}

#[test]
fn a_cached_result_lasts_as_long_as_the_keys_that_could_verify_its_token() {
    let mut gw = gw("");
    let mut other = gw.hub.issuers[0].clone();
    other.rules.issuer.url = "https://other".into();
    gw.hub.issuers.push(other);
    let mut engine = gw.hub_engine();
    let mut waits = |issuer: usize, keys: Value| {
        gw.hub.issuers[issuer].keys = serde_json::from_value(keys).unwrap();
        engine.configure(FilterConfig::Hub(gw.hub.clone()));
        [alice(), signed("k", 0), signed("", 0)].map(|sent| gw.hub_servers.decide(&mut engine, sent, NOW).waited)
    };
    assert_eq!(waits(0, json!({"k": "first"})), [true, true, true]);
    assert_eq!(waits(1, json!({"k": "changed"})), [false, false, false]);
    assert_eq!(waits(0, json!({"k": "first", "added": "second"})), [false, false, true]);
    assert_eq!(waits(0, json!({"k": "replaced", "added": "second"})), [false, true, true]);
    assert_eq!(waits(0, json!({"added": "second"})), [false, true, true]);
    assert_eq!(waits(0, json!({"": "no kid"})), [false, false, true]);
    assert_eq!(waits(0, json!({"": "another"})), [false, false, true]);
}

proptest! {
    #![proptest_config(Config { cases: 100, ..seeded() })]

    #[test]
    fn no_claim_gives_a_system_name(prefix in "|s|system|oidc:", email in "(system:|ystem:|:|a){1,2}") {
        let sent = [("authorization", token("k", json!({"email": email})))];
        let is_system = format!("{prefix}{email}").starts_with("system:");
        prop_assert_eq!(gw(&prefix).call(API, &sent).err(), is_system.then_some(401));
    }

    #[test]
    fn an_altered_token_never_skips_the_verifier(at in 7..400usize, text in "[ -~]{1,3}|(QUFB){1,2}") {
        // Base64 that lands in the padding leaves the claims valid, and the mock verifier accepts those.
        let mut sent = token("k", json!({"padding": "A".repeat(150)}));
        sent.insert_str(at.min(sent.len()), &text);
        let mut gw = gw("");
        gw.spoke().pass_through = None;
        let upstream = accepted(gw.call(API, &[("authorization", &sent)]))?;
        prop_assert!(gw.hub_servers.callouts.iter().any(|(url, _)| url == "/issuers/0/verify"));
        prop_assert!(!upstream.has("authorization"));
    }
}
