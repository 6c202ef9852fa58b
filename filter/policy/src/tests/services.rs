//! Which calls reach a Service, and with what.

use proptest::prelude::*;
use spokegate_types::config::{self, ResolvedService};

use super::*;

pub(super) const WEB: &str = "/cluster1/api/v1/namespaces/ns/services/http:web:80/proxy-service";

/// The Service `ns/web` has the ports 80, named `ui`, and 81.
pub(super) fn exposing(entries: &[Value]) -> Gateway {
    let mut gw = Gateway::new().with_pass_through_all();
    for fields in entries {
        let entry = merged(json!({"namespace": "ns", "service": "web"}), fields);
        let ports = json!([{"number": 80, "name": "ui", "http": "service/80"}, {"number": 81, "http": "service/81"}]);
        let resolved: ResolvedService =
            serde_json::from_value(json!({"entry": entry, "resolution": {"ports": ports}})).unwrap();
        gw.hub_servers.fleet.services.push(resolved.entry.clone());
        gw.agent.services.push(resolved);
    }
    gw
}

#[test]
fn a_port_exposed_by_name_opens_no_other_by_number() {
    let mut gw = exposing(&[json!({"port": "ui", "access": "authenticated"})]);
    assert_eq!(texts(&gw.call(WEB, &[ALICE]).unwrap(), "x-spokegate-upstream"), ["service/80"]);
    assert_eq!(gw.code(&WEB.replace(":80", ":81"), &[ALICE]), 403);
    assert_eq!(gw.code(&WEB.replace(":80", ""), &[ALICE]), 400);
    assert_eq!(gw.code(&WEB.replace("http:", "https:"), &[ALICE]), 403);
}

#[test]
fn hub_and_agent_each_check_on_their_own() {
    let mut gw = exposing(&[json!({"access": "open"})]);
    let listed = std::mem::take(&mut gw.hub_servers.fleet.services);
    assert_eq!(gw.code(WEB, &[ALICE]), 403);
    gw.hub_servers.fleet.services = listed;
    gw.agent.services[0].entry.access = config::Access::Rbac;
    assert_eq!(gw.code(WEB, &[]), 401);
    gw.agent.services.clear();
    assert_eq!(gw.code(WEB, &[ALICE]), 403);
}

#[test]
fn an_entry_grants_and_never_narrows_another() {
    let mut gw = exposing(&[json!({}), json!({"access": "open", "pathPrefixes": ["/public"], "methods": ["GET"]})]);
    assert_eq!(gw.code(&format!("{WEB}/public/a"), &[]), 200);
    assert_eq!(gw.code(&format!("{WEB}/publication"), &[]), 401);
    assert_eq!(gw.code(&format!("{WEB}/public"), &[(":method", "POST")]), 401);
    assert_eq!(gw.code(&format!("{WEB}/private"), &[ALICE]), 403);
    gw.agent_servers.allowed = vec!["get services web".into()];
    assert_eq!(gw.code(&format!("{WEB}/private"), &[ALICE]), 200);
    assert_eq!(gw.code(&format!("{WEB}/private"), &[ALICE, (":method", "DELETE")]), 403);
}

#[test]
fn a_clusters_own_token_reaches_a_service_only_where_the_entry_says() {
    let token = service_account("their-key");
    for (entry, forwarded) in [
        (json!({"access": "authenticated"}), false),
        (json!({"access": "authenticated", "forwardToken": true}), true),
        (json!({"access": "open"}), true),
    ] {
        let mut gw = exposing(&[entry]);
        gw.agent_servers.users.insert(token.clone(), json!({"username": "local"}));
        let upstream = gw.call(WEB, &bearer(&token)).unwrap();
        assert_eq!(upstream.has("authorization"), forwarded);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_encoding_of_dot_segments_escapes_a_path_prefix(
        dots in r"(\.|%2e|%2E|%252e){2}(;x|%20|%00)?",
        slash in r"/|\\|%2f|%5C|%252F",
    ) {
        let mut gw = exposing(&[json!({"access": "open", "pathPrefixes": ["/public"]})]);
        prop_assert_eq!(gw.code(&format!("{WEB}/public/a{slash}{dots}{slash}admin"), &[ALICE]), 403);
        prop_assert_eq!(gw.code(&format!("{WEB}/public/a{slash}b{dots}{slash}admin"), &[ALICE]), 200);
    }
}
