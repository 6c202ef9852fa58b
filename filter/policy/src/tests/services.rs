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

#[test]
fn only_a_browser_is_sent_from_the_bare_prefix_to_its_slash() {
    let (mut gw, page) = (exposing(&[json!({"access": "authenticated"})]), ("accept", "text/html,*/*"));
    assert_eq!(gw.code(&format!("{WEB}?a"), &[ALICE, page]), 301);
    assert_eq!(gw.code(WEB, &[page]), 401);
    assert_eq!(gw.code(&format!("{WEB}/"), &[ALICE, page]), 200);
    assert_eq!(gw.code(WEB, &[ALICE, page, (":method", "POST")]), 200);
    assert_eq!(gw.code(WEB, &[ALICE, ("accept", "*/*")]), 200);
}

#[test]
fn only_a_request_that_is_safe_to_repeat_is_retried_after_a_reset() {
    let mut gw = exposing(&[json!({"access": "authenticated"})]);
    for (header, expected) in [
        ((":method", "GET"), true),
        ((":method", "HEAD"), true),
        ((":method", "PUT"), false),
        (("upgrade", "websocket"), false),
    ] {
        let upstream = gw.call(WEB, &[ALICE, header, ("x-envoy-retry-on", "5xx")]).unwrap();
        assert_eq!(texts(&upstream, "x-envoy-retry-on"), Vec::from_iter(expected.then_some("reset")), "{header:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_a_trusted_uis_own_origin_is_changed(
        origin in r"https://gateway:443|(https?://(gateway|evil|gateway:443\.evil)(:443)?|null)",
        site in "same-origin|same-site|cross-site",
        trusted: bool,
        upgrade: bool,
    ) {
        let mut gw = exposing(&[json!({"access": "authenticated", "trustedUI": trusted})]);
        let kind = if upgrade { ("upgrade", "websocket") } else { (":method", "POST") };
        let upstream = gw.call(WEB, &[ALICE, kind, ("origin", &origin), ("sec-fetch-site", &site)]).unwrap();
        let is_own = trusted && origin == "https://gateway:443" && site == "same-origin";
        let expected = if is_own { upgrade.then_some("http://web.ns.svc:80") } else { Some(origin.as_str()) };
        prop_assert_eq!(texts(&upstream, "origin"), Vec::from_iter(expected));
    }

    #[test]
    fn a_service_gets_its_host_cookies_under_their_own_names(
        pairs in prop::collection::vec("(__Host-|__Secure-|__Secure-spokegate-)?[a-z]=[a-z]{0,3}", 1..5),
    ) {
        let alias = |pair: &String| if pair.starts_with("__Host-") { format!("__Secure-spokegate-{pair}") } else { pair.clone() };
        let stored = pairs.iter().map(alias).collect::<Vec<_>>().join("; ");
        let mut gw = exposing(&[json!({"access": "authenticated"})]);
        prop_assert_eq!(texts(&gw.call(WEB, &[ALICE, ("cookie", &stored)]).unwrap(), "cookie"), [pairs.join("; ")]);
    }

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
