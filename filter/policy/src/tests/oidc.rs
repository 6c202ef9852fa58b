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
    gw.hub.issuers = vec![TrustedIssuer { rules: serde_json::from_value(rules).unwrap(), key_ids: vec!["k".into()] }];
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
        json!({"_claim_names": {"teams": "elsewhere"}}),
    ];
    for bad in changes.map(|change| token("k", change)).into_iter().chain([token("k", json!({})) + "x"]) {
        let mut gw = gw("");
        assert_eq!(gw.code(API, &[("authorization", &bad)]), 401, "{bad}");
        assert_eq!(gw.hub_servers.callouts, [("/issuers/0".to_owned(), Value::Null)]);
    }
}

#[test]
fn an_unknown_kid_refreshes_the_jwks_first() {
    let mut gw = gw("");
    assert_eq!(gw.code(API, &[("authorization", &token("new", json!({})))]), 200);
    assert_eq!(gw.hub_servers.callouts[0].0, "/issuers/0/refresh");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_claim_gives_a_system_name(prefix in "|s|system|oidc:", email in "(system:|ystem:|:|a){1,2}") {
        let sent = [("authorization", token("k", json!({"email": email})))];
        let is_system = format!("{prefix}{email}").starts_with("system:");
        prop_assert_eq!(gw(&prefix).call(API, &sent).err(), is_system.then_some(401));
    }

    #[test]
    fn an_altered_token_never_skips_the_verifier(at in 7..200usize, text in "[ -~]{1,3}") {
        let mut sent = token("k", json!({}));
        sent.insert_str(at.min(sent.len()), &text);
        let mut gw = gw("");
        gw.spoke().pass_through = None;
        if let Ok(upstream) = gw.call(API, &[("authorization", &sent)]) {
            prop_assert!(gw.hub_servers.callouts.iter().any(|(url, _)| url == "/issuers/0"));
            prop_assert!(!upstream.has("authorization"));
        }
    }
}
