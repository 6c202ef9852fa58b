//! Which tokens that the hub rejects go on to a managed cluster.

use proptest::prelude::*;

use super::*;

fn code(path: &mut Path, token: &str) -> u16 {
    path.code("/cluster1/api", &[("authorization", &format!("Bearer {token}"))])
}

fn account(key_id: &str, name: &str, more: Value) -> String {
    let mut claims = json!({"sub": format!("system:serviceaccount:{}", name.replace('/', ":")), "kubernetes.io": {}});
    claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    jwt(key_id, claims)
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
            let mut path = Path::new().passing(setting.clone());
            assert_eq!(code(&mut path, &token), expected, "{setting} {token}");
            path.hub_servers.is_down = true;
            assert_eq!(code(&mut path, &token), 503);
        }
    }
}

#[test]
fn hub_and_agent_each_need_the_owners_consent() {
    let token = service_account("their-key");
    let mut path = Path::new().passing_all();
    path.agent.pass_through = PassThrough::default();
    assert_eq!(code(&mut path, &token), 401);
    let mut path = Path::new().passing_all();
    path.spoke().pass_through = None;
    assert_eq!(code(&mut path, &token), 401);
}

#[test]
fn a_hub_that_publishes_no_keys_still_keeps_its_own_tokens() {
    let hubs = account("hub-key", "ci/a", json!({"aud": ["vault"]}));
    let mut path = Path::new().passing_all();
    path.hub_servers.hides_keys = true;
    path.hub_servers.users.insert(hubs.clone(), json!({"username": "a", "audience": "vault"}));
    assert_eq!(code(&mut path, &hubs), 401);
    assert_eq!(code(&mut path, &service_account("their-key")), 200);
}

#[test]
fn a_hub_token_that_is_not_for_the_gateways_audience_does_not_pass_with_all() {
    let mut path = Path::new().passing_all().with_alice(json!({"username": "alice", "audience": null}));
    path.hub.token_audiences = vec!["gateway".into()];
    assert_eq!(code(&mut path, "hub-secret"), 401);
    assert_eq!(code(&mut path, "opaque"), 200);
}

#[test]
fn a_token_that_a_failing_webhook_could_not_judge_does_not_pass() {
    let mut path = Path::new().passing_all();
    path.hub_servers.review_error = Some("[invalid bearer token, Post \"https://webhook\": EOF]");
    assert_ne!(code(&mut path, "opaque"), 200);
    assert_eq!(code(&mut path, &service_account("their-key")), 200);
}

#[test]
fn a_refusal_and_its_lookups_are_the_same_for_every_cluster() {
    let answer = |cluster: &str, token: &str| {
        let mut path = Path::new().passing(json!({"serviceAccounts": ["ci/*"]}));
        path.hub.spokes.insert("closed".parse().unwrap(), SpokeRoute { suspended: true, ..SpokeRoute::default() });
        let sent = request(&format!("/{cluster}/api"), &[("authorization", format!("Bearer {token}"))]);
        let mut engine = path.hub_engine();
        let rejection = path.hub_servers.judge(&mut engine, sent, NOW).outcome.err().unwrap();
        (rejection.code, rejection.body, path.hub_servers.asked.len())
    };
    for token in [service_account("made-up"), "opaque".into()] {
        assert_eq!(answer("cluster1", &token).0, 401);
        assert_eq!(answer("cluster1", &token), answer("closed", &token));
        assert_eq!(answer("cluster1", &token), answer("unknown", &token));
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn an_account_passes_if_and_only_if_a_pattern_names_it(
        patterns in prop::collection::vec(("a|ab|a\\*|\\*", "a|ab|a\\*|\\*"), 0..3),
        namespace in "a|ab|b",
        name in "a|ab|b",
    ) {
        let fits = |pattern: &str, part: &str| pattern == "*" || pattern == part || (pattern == "a*" && part != "b");
        let is_named = patterns.iter().any(|(first, second)| fits(first, &namespace) && fits(second, &name));
        let patterns: Vec<String> = patterns.iter().map(|(first, second)| format!("{first}/{second}")).collect();
        let mut path = Path::new().passing(json!({"serviceAccounts": patterns}));
        let token = account("their-key", &format!("{namespace}/{name}"), json!({}));
        prop_assert_eq!(code(&mut path, &token), if is_named { 200 } else { 401 });
    }
}
