//! The groups of AccessPolicies, from the identity header to the managed cluster.

use proptest::prelude::*;
use spokegate_types::{access, config::Mapping};

use super::*;

const REQUEST_EXTRA: &str = "impersonate-extra-spokegate.io%2faccess-request";

fn agent(mapping: Value) -> Gateway {
    let mut gw = Gateway::new().with_pass_through_all();
    (gw.agent.mapping, gw.agent_servers.allowed) = (serde_json::from_value(mapping).unwrap(), vec!["*".into()]);
    gw
}

fn send(gw: &mut Gateway, url: &str, more: &[(&str, &str)]) -> Result<Headers, u16> {
    gw.agent_servers.forward(FilterConfig::Agent(gw.agent.clone()), request(url, more))
}

fn groups(mapping: Value, identity: Value) -> Result<Vec<String>, u16> {
    let sent = send(&mut agent(mapping), "/api", &[("x-spokegate-identity", &identity.to_string())])?;
    Ok(texts(&sent, "impersonate-group").into_iter().filter(|group| group != "system:authenticated").collect())
}

#[test]
fn a_policys_group_is_mapped_like_any_other_but_never_counts_as_allowed() {
    let mapped = |mapping| groups(mapping, json!({"username": "a", "groups": ["dev"], "access": ["p", "q"]}));
    assert_eq!(mapped(json!({})).unwrap(), ["dev", "spokegate:access:p", "spokegate:access:q"]);
    let narrowed = json!({"prefix": "hub:", "impersonateOnly": {"groups": ["hub:spokegate:access:q"]}});
    assert_eq!(mapped(narrowed).unwrap(), ["hub:spokegate:access:q"]);
    assert!(mapped(json!({"allowedGroups": ["dev"]})).is_ok());
    assert_eq!(mapped(json!({"allowedGroups": ["spokegate:*"]})), Err(403));
    assert_eq!(mapped(json!({"deniedGroups": ["spokegate:access:q"]})), Err(403));
}

#[test]
fn a_header_with_a_reserved_group_or_a_malformed_or_oversized_list_is_refused() {
    let code = |fields: Value| groups(json!({}), merged(json!({"username": "a"}), &fields)).err();
    assert_eq!(code(json!({"access": ["a.b"], "requests": ["r-1"]})), None);
    assert_eq!(code(json!({"groups": ["spokegate:access:p"], "access": ["p"]})), Some(403));
    assert_eq!(code(json!({"access": ["a\nb"]})), Some(403));
    assert_eq!(code(json!({"requests": [" "]})), Some(403));
    assert_eq!(code(json!({"access": vec!["p"; 5000]})), Some(431));
    assert_eq!(code(json!({"requests": vec!["r"; 5000]})), Some(431));
}

#[test]
fn requests_reach_the_audit_log_with_and_without_impersonation() {
    let identity = json!({"username": "a", "access": ["p"], "requests": ["r-1", "r-2"]}).to_string();
    let headers = [("x-spokegate-identity", identity.as_str()), ("impersonate-user", "b")];
    for count in [1, 2] {
        let sent = send(&mut agent(json!({})), "/api", &headers[..count]).unwrap();
        assert_eq!(texts(&sent, REQUEST_EXTRA), ["r-1", "r-2"]);
        assert_eq!(texts(&sent, "impersonate-group").contains(&access::group("p")), count == 1);
    }
}

#[test]
fn a_service_is_authorized_with_the_policys_group_and_never_with_a_tokens_own() {
    let mut gw = services::exposing(&[json!({"access": "rbac"})]).with_pass_through_all();
    gw.agent_servers.allowed = vec!["*".into()];
    let url = services::WEB.strip_prefix("/cluster1").unwrap();
    send(&mut gw, url, &[("x-spokegate-identity", r#"{"username":"a","access":["p"]}"#)]).unwrap();
    assert_eq!(gw.agent_servers.callouts[0].1["groups"][0], "spokegate:access:p");
    for (group, code) in [("dev", None), ("spokegate:access:p", Some(403))] {
        gw.agent_servers.users.insert("local".into(), json!({"username": "b", "groups": [group]}));
        assert_eq!(send(&mut gw, url, &[("authorization", "Bearer local")]).err(), code);
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, ..seeded() })]

    #[test]
    fn no_other_source_gives_a_policys_group(
        group in "(hub:|spoke|spokegate:)?(cluster:hub:)?(spokegate:|gate:)?(access:p|dev)",
        prefix in "|hub:|spokegate:|spoke",
        reserved in prop::option::of("spokegate:"),
        source in 0..3,
    ) {
        let mapping = Mapping { prefix, reserved_prefixes: reserved.into_iter().collect(), ..Mapping::default() };
        let of_policy = [access::group("p")].into_iter().chain(mapping.rename(access::group("p"))).collect::<Vec<_>>();
        let own = json!({"username": "a", "groups": if source == 0 { vec![&group] } else { vec![] }}).to_string();
        let credential = if source == 2 { ("authorization", "Bearer local") } else { ("x-spokegate-identity", &*own) };
        let headers = [credential, ("impersonate-user", "b"), ("impersonate-group", &group)];
        let sent = accepted(send(&mut agent(json!(mapping)), "/api", &headers[..if source == 0 { 1 } else { 3 }]))?;
        prop_assert!(texts(&sent, "impersonate-group").iter().all(|group| !of_policy.contains(group)));
    }
}
