//! The mapping of identities, and `--as`.

use proptest::prelude::*;
use spokegate_types::config::{Mapping, is_built_in};

use super::*;
use crate::{
    agent::mapping::apply,
    identity::{HubIdentity, UserInfo},
    impersonation,
};

fn mapped_names(user: Value, mapping: Value) -> Result<Vec<String>, u16> {
    let mut gw = Gateway::new().with_alice(user);
    gw.agent.mapping = serde_json::from_value(mapping).unwrap();
    let upstream = gw.call(API, &[ALICE])?;
    Ok([texts(&upstream, "impersonate-user"), texts(&upstream, "impersonate-group")].concat())
}

#[test]
fn reserved_names_get_the_cluster_hub_prefix() {
    let user = json!({"username": "system:serviceaccount:ci:x", "groups": ["dev", "system:masters", "eks:a"]});
    let expected = ["cluster:hub:system:serviceaccount:ci:x", "dev", "cluster:hub:system:masters", "cluster:hub:eks:a"];
    assert_eq!(mapped_names(user, json!({})).unwrap(), [&expected[..], &["system:authenticated"]].concat());
}

#[test]
fn a_built_in_name_is_reserved_only_as_a_whole_and_whatever_the_values_say() {
    let mapped =
        |name: &str| mapped_names(json!({"username": name}), json!({"reservedPrefixes": []})).unwrap().remove(0);
    for name in ["clusterAdmin", "clusterUser", "kubelet", "kube-apiserver", "k3s:x", "u-b4qkhsnliz", "user-x7k2p"] {
        assert_eq!(mapped(name), format!("cluster:hub:{name}"));
    }
    for name in ["clusterAdmins", "clusteradmin", "kubelets", "user-alice", "u-turn"] {
        assert_eq!(mapped(name), name);
    }
}

#[test]
fn a_built_in_name_never_reaches_an_agent_that_would_not_map_it() {
    for user in [json!({"username": "clusterAdmin"}), json!({"username": "a", "groups": ["open-cluster-management:c"]})]
    {
        let mut gw = Gateway::new().with_alice(user);
        let forwarded = gw.through_hub(alice()).unwrap();
        assert!(forwarded.text("x-spokegate-identity").unwrap().contains(r#""requires":["builtInNames"]"#));
        gw.spoke().capabilities.clear();
        assert_eq!(gw.through_hub(alice()).err(), Some(403));
    }
    let mut gw = Gateway::new();
    gw.spoke().capabilities.clear();
    let forwarded = gw.through_hub(alice()).unwrap();
    assert!(!forwarded.text("x-spokegate-identity").unwrap().contains("requires"));
}

#[test]
fn the_agents_prefix_allowlists_and_denylists_apply() {
    let mapped = |mapping| mapped_names(json!({"username": "alice", "groups": ["dev", "ops"]}), mapping);
    assert_eq!(mapped(json!({"prefix": "hub:"})).unwrap(), ["hub:alice", "hub:dev", "hub:ops", "system:authenticated"]);
    assert_eq!(
        mapped(json!({"impersonateOnly": {"groups": ["ops"]}})).unwrap(),
        ["alice", "ops", "system:authenticated"]
    );
    assert!(mapped(json!({"allowedUsers": ["bob"], "allowedGroups": ["o*"]})).is_ok());
    for mapping in [
        json!({"allowedUsers": ["ali"]}),
        json!({"allowedUsers": ["alice"], "deniedGroups": ["ops"]}),
        json!({"deniedUsers": ["al*"]}),
        json!({"impersonateOnly": {"users": ["bob"]}}),
        json!({"prefix": "system:"}),
    ] {
        assert_eq!(mapped(mapping.clone()), Err(403), "{mapping}");
    }
}

#[test]
fn machine_groups_reserved_prefixes_and_header_unsafe_identities_are_denied() {
    for group in [
        "system:nodes",
        "system:bootstrappers:x",
        "system:open-cluster-management:c1",
        "open-cluster-management:c1",
        "cluster:hub:x",
        " a",
        "a\nb",
    ] {
        assert_eq!(mapped_names(json!({"username": "a", "groups": [group]}), json!({})), Err(403), "{group}");
    }
    assert_eq!(mapped_names(json!({"username": "a", "extra": {"Spokegate.io/cluster": ["x"]}}), json!({})), Err(403));
    assert_eq!(mapped_names(json!({"username": "a", "groups": vec!["g"; 5000]}), json!({})), Err(431));
    assert_eq!(mapped_names(json!({"username": "\"".repeat(150_000)}), json!({})), Err(431));
}

#[test]
fn an_agent_refuses_an_identity_with_a_field_that_it_does_not_know() {
    assert!(HubIdentity::from_header(br#"{"username":"a","uid":"1","groups":["g"],"extra":{"k":["v"]}}"#).is_ok());
    assert_eq!(HubIdentity::from_header(br#"{"username":"a","onlyOn":"sundays"}"#).unwrap_err().code, 403);
    assert_eq!(HubIdentity::from_header(br#"{"username":"a","requires":["later"]}"#).unwrap_err().code, 403);
}

#[test]
fn impersonation_needs_rbac_for_each_attribute_and_records_the_original_user() {
    let sent = [
        ALICE,
        ("impersonate-user", "system:serviceaccount:ci:x"),
        ("impersonate-group", "g"),
        ("impersonate-uid", "7"),
        ("impersonate-extra-a%2fb", "v"),
    ];
    let rights = ["serviceaccounts x", "groups g", "uids 7", "userextras v"].map(|what| format!("impersonate {what}"));
    let mut gw = Gateway::new().with_alice(json!({"username": "alice", "extra": {"scopes": ["read"]}}));
    for missing in &rights {
        gw.agent_servers.allowed = rights.iter().filter(|right| *right != missing).cloned().collect();
        assert_eq!(gw.code(API, &sent), 403, "{missing}");
    }
    gw.agent_servers.allowed = rights.into();
    let upstream = gw.call(API, &sent).unwrap();
    assert_eq!(texts(&upstream, "impersonate-user"), ["system:serviceaccount:ci:x"]);
    assert_eq!(texts(&upstream, "impersonate-extra-spokegate.io%2foriginal-user"), ["alice"]);
    assert!(gw.agent_servers.callouts.iter().all(|(_, review)| review["extra"]["scopes"] == json!(["read"])));
}

const NAME: &str = "(system:|cluster:hub:|cluster:|hub:|kube:|cluster-admins|kubelet|kube|let|a|:){1,3}";

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn two_hub_names_never_become_one_or_a_reserved_one(a in NAME, b in NAME, prefix in "|hub:|cluster:|sys|kube|cluster:hub:") {
        let mapping = Mapping { prefix, ..Mapping::default() };
        let map = |name: &str| apply(&mapping, UserInfo { username: name.into(), groups: vec![name.into()], ..UserInfo::default() }, &[]);
        let (x, y) = (accepted(map(&a))?, accepted(map(&b))?);
        prop_assert_eq!(x.username == y.username, a == b);
        prop_assert_eq!(&x.groups[0], &x.username);
        prop_assert!(!mapping.reserved_prefixes.iter().any(|reserved| x.username.starts_with(reserved)));
        prop_assert!(!is_built_in(&x.username));
    }

    #[test]
    fn a_scoped_token_goes_only_where_its_scopes_are_enforced(
        scopes in prop::collection::vec("user:full|user:info|user:full2|role:view:a", 0..3),
        is_enforced: bool,
        access in prop::option::of("rbac|authenticated|open"),
    ) {
        let extra = if scopes.is_empty() { json!({}) } else { json!({"scopes.authorization.openshift.io": scopes}) };
        let entry = json!({"access": access.as_deref().unwrap_or("rbac")});
        let mut gw = services::exposing(&[entry]).with_alice(json!({"username": "a", "extra": extra}));
        gw.agent_servers.allowed = vec!["*".into()];
        gw.spoke().capabilities.extend(is_enforced.then_some(Capability::TokenScopes));
        let is_full = scopes.is_empty() || scopes.contains(&"user:full".into());
        let passes = is_full || (is_enforced && access.as_ref().is_none_or(|access| access == "rbac"));
        let url = if access.is_some() { services::WEB } else { API };
        prop_assert_eq!(gw.code(url, &[ALICE]), if passes { 200 } else { 403 });
    }

    #[test]
    fn an_identity_is_carried_unchanged_or_refused(
        username in "\\PC{1,8}|.{0,3}",
        uid in "\\PC{0,4}",
        groups in prop::collection::vec("[a, %\té]{0,4}", 0..3),
        extra in prop::collection::btree_map("[aZ_%/. é]{1,6}", prop::collection::vec("\\PC{0,3}", 1..3), 0..3),
    ) {
        let identity = UserInfo { username, uid, groups, extra };
        let read = accepted(HubIdentity::from_header(&serde_json::to_vec(&identity).unwrap()))?;
        let mut edits = Edits::default();
        impersonation::write(&read.user, &mut edits);
        // What any HTTP parser does to a header.
        let mut wire = Headers::default();
        edited(Headers::default(), edits).iter().for_each(|(name, value)| wire.push(&name.to_lowercase(), value.trim_ascii()));
        prop_assert_eq!(impersonation::requested(&wire).unwrap(), Some(identity));
    }
}
