//! Which tokens that the hub rejects pass through to a managed cluster.

use proptest::prelude::*;

use super::*;

fn account(key_id: &str, name: &str, more: Value) -> String {
    let claims = json!({"sub": format!("system:serviceaccount:{}", name.replace('/', ":")), "kubernetes.io": {}});
    jwt(key_id, merged(claims, &more))
}

#[test]
fn a_service_accounts_token_needs_the_clusters_signature_and_other_tokens_need_all() {
    let other = |key| jwt(key, json!({"sub": "bob"}));
    let settings = [json!({"serviceAccounts": ["ci/*"]}), json!({"all": true}), json!({})];
    for (token, codes) in [
        (service_account("their-key"), [200, 200, 401]),
        (account("their-key", "prod/deployer", json!({})), [401, 200, 401]),
        (account("their-key", "ci/deployer", json!({"exp": NOW.as_secs()})), [401, 401, 401]),
        (service_account("another-clusters-key"), [401, 401, 401]),
        (service_account("hub-key"), [401, 401, 401]),
        (other("their-key"), [401, 200, 401]),
        (other("hub-key"), [401, 401, 401]),
        ("opaque".into(), [401, 200, 401]),
    ] {
        for (setting, expected) in settings.iter().zip(codes) {
            let mut gw = Gateway::new().with_pass_through(setting.clone());
            assert_eq!(gw.token_code(&token), expected, "{setting} {token}");
            gw.hub_servers.is_down = true;
            assert_eq!(gw.token_code(&token), 503);
        }
    }
}

#[test]
fn hub_and_agent_must_both_allow_pass_through() {
    let token = service_account("their-key");
    let mut gw = Gateway::new().with_pass_through_all();
    gw.agent.pass_through = PassThrough::default();
    assert_eq!(gw.token_code(&token), 401);
    let mut gw = Gateway::new().with_pass_through_all();
    gw.spoke().pass_through = None;
    assert_eq!(gw.token_code(&token), 401);
}

#[test]
fn a_hub_token_does_not_pass_through_when_the_hub_publishes_no_jwks() {
    let hub_token = account("hub-key", "ci/a", json!({"aud": ["vault"]}));
    let mut gw = Gateway::new().with_pass_through_all();
    gw.hub_servers.hides_jwks = true;
    gw.hub_servers.users.insert(hub_token.clone(), json!({"username": "a", "audience": "vault"}));
    assert_eq!(gw.token_code(&hub_token), 401);
    assert_eq!(gw.token_code(&service_account("their-key")), 200);
}

#[test]
fn a_hub_token_that_is_not_for_the_gateways_audience_does_not_pass_with_all() {
    let mut gw = Gateway::new().with_pass_through_all().with_alice(json!({"username": "alice", "audience": null}));
    gw.hub.token_audiences = vec!["gateway".into()];
    assert_eq!(gw.token_code("hub-secret"), 401);
    assert_eq!(gw.token_code("opaque"), 200);
}

#[test]
fn an_opaque_token_does_not_pass_through_while_a_webhook_authenticator_fails() {
    let mut gw = Gateway::new().with_pass_through_all();
    gw.hub_servers.status_error = Some("[invalid bearer token, Post \"https://webhook\": EOF]");
    assert_ne!(gw.token_code("opaque"), 200);
    assert_eq!(gw.token_code(&service_account("their-key")), 200);
}

#[test]
fn a_denial_and_its_lookups_are_the_same_for_every_cluster() {
    let denial = |cluster: &str, token: &str| {
        let mut gw = Gateway::new().with_pass_through(json!({"serviceAccounts": ["ci/*"]}));
        gw.hub_servers
            .fleet
            .spokes
            .insert("closed".parse().unwrap(), SpokeRoute { suspended: true, ..SpokeRoute::default() });
        let sent = request(&format!("/{cluster}/api"), &bearer(token));
        let mut engine = gw.hub_engine();
        let local_reply = gw.hub_servers.decide(&mut engine, sent, NOW).outcome.err().unwrap();
        (local_reply.code, local_reply.body, gw.hub_servers.callouts.len())
    };
    for token in [service_account("made-up"), "opaque".into()] {
        assert_eq!(denial("cluster1", &token).0, 401);
        assert_eq!(denial("cluster1", &token), denial("closed", &token));
        assert_eq!(denial("cluster1", &token), denial("unknown", &token));
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn a_service_account_passes_through_if_and_only_if_a_pattern_matches(
        patterns in prop::collection::vec(("a|ab|a\\*|\\*", "a|ab|a\\*|\\*"), 0..3),
        namespace in "a|ab|b",
        name in "a|ab|b",
    ) {
        let fits = |pattern: &str, part: &str| pattern == "*" || pattern == part || (pattern == "a*" && part != "b");
        let is_named = patterns.iter().any(|(first, second)| fits(first, &namespace) && fits(second, &name));
        let patterns: Vec<String> = patterns.iter().map(|(first, second)| format!("{first}/{second}")).collect();
        let mut gw = Gateway::new().with_pass_through(json!({"serviceAccounts": patterns}));
        let token = account("their-key", &format!("{namespace}/{name}"), json!({}));
        prop_assert_eq!(gw.token_code(&token), if is_named { 200 } else { 401 });
    }
}
