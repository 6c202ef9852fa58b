//! Which credential authenticates a request, and which the hub may forward.

use proptest::prelude::*;

use super::*;

fn subprotocol(token: &str) -> String {
    format!("base64url.bearer.authorization.k8s.io.{}", BASE64_URL_SAFE_NO_PAD.encode(token))
}

#[test]
fn a_pass_through_token_is_forwarded_with_no_identity_and_no_other_token() {
    let bearer = format!("Bearer {}", service_account("their-key"));
    let offered = format!("v5.channel.k8s.io, {}", subprotocol("hub-secret"));
    let sent = [("authorization", bearer.as_str()), ("sec-websocket-protocol", &offered)];
    let upstream = Gateway::new().with_pass_through_all().call(API, &sent).unwrap();
    assert_eq!(texts(&upstream, "authorization"), [bearer]);
    assert_eq!(texts(&upstream, "sec-websocket-protocol"), ["v5.channel.k8s.io"]);
    assert_eq!(texts(&upstream, ROUTE), ["api-own-token"]);
    assert!(!upstream.has("impersonate-user"));
}

#[test]
fn ambiguous_credentials_or_impersonation_headers_are_a_400() {
    let twice = format!("{}, {}", subprotocol("a"), subprotocol("b"));
    for sent in [
        vec![ALICE, ALICE],
        vec![("authorization", "Basic eDp5,Bearer hub-secret")],
        vec![("sec-websocket-protocol", &twice)],
        vec![ALICE, ("impersonate-group", "dev")],
        vec![ALICE, ("impersonate-user", "a"), ("impersonate-user", "b")],
        vec![ALICE, ("impersonate-user", "a"), ("impersonate-extra-100%", "b")],
    ] {
        assert_eq!(Gateway::new().code(API, &sent), 400, "{sent:?}");
    }
}

#[test]
fn a_client_certificate_authenticates_if_presented_unexpired_and_same_origin() {
    let mut gw = Gateway::new();
    gw.hub.client_trust = Some("digest".into());
    let mut engine = gw.hub_engine();
    let mut user = |has_certificate, more: Option<(&str, &str)>, now| {
        let mut sent = vec![ALICE, ("x-forwarded-client-cert", "Hash=ab;Chain=\"pem\"")];
        sent.extend(more);
        let request = Request { has_certificate, ..request(API, &sent) };
        let line = gw.hub_servers.decide(&mut engine, request, now).audit.unwrap();
        ["carol", "alice"].into_iter().find(|name| line.contains(name)).unwrap()
    };
    assert_eq!(user(true, None, NOW), "carol");
    assert_eq!(user(true, Some(("origin", "https://gateway:443")), NOW), "carol");
    assert_eq!(user(false, None, NOW), "alice");
    assert_eq!(user(true, Some(("origin", "https://elsewhere")), NOW), "alice");
    assert_eq!(user(true, Some(("origin", "null")), NOW), "alice");
    for (site, name) in [("same-origin", "carol"), ("none", "carol"), ("same-site", "alice"), ("cross-site", "alice")] {
        assert_eq!(user(true, Some(("sec-fetch-site", site)), NOW), name, "{site}");
    }
    assert_eq!(user(true, None, NOW + Duration::from_secs(5)), "alice");
}

#[test]
fn a_certificates_result_is_cached_for_its_whole_chain() {
    let mut gw = Gateway::new();
    gw.hub.client_trust = Some("digest".into());
    let mut engine = gw.hub_engine();
    let waited = ["leaf-----END", "leaf-----END", "leaf-----END ca", "leaf-----END other ca"].map(|chain| {
        let sent = [("x-forwarded-client-cert", format!("Hash=ab;Chain=\"{chain}\""))];
        gw.hub_servers.decide(&mut engine, Request { has_certificate: true, ..request(API, &sent) }, NOW).waited
    });
    assert_eq!(waited, [true, false, true, true]);
}

#[test]
fn the_gate_needs_connect_on_the_spoke() {
    let mut gw = Gateway::new().with_pass_through_all();
    gw.hub.gate = true;
    assert_eq!(gw.code(API, &[ALICE]), 403);
    gw.hub_servers.allowed = vec!["connect spokes cluster1".into()];
    assert_eq!(gw.code(API, &[ALICE]), 200);
    assert_eq!(gw.code("/unknown/api", &[ALICE]), 403);
    assert_eq!(gw.token_code(&service_account("their-key")), 401);
}

#[test]
fn a_google_account_needs_connect_even_with_the_gate_off() {
    let mut gw =
        Gateway::new().with_alice(json!({"username": "a@gmail.test", "extra": {"iam.gke.io/user-assertion": ["x"]}}));
    assert_eq!(gw.code(API, &[ALICE]), 403);
    gw.hub_servers.allowed = vec!["connect spokes cluster1".into()];
    assert_eq!(gw.code(API, &[ALICE]), 200);
}

const SPOOFED_NAMES: &[&str] = &[
    "authorization",
    "proxy-authorization",
    "sec-websocket-protocol",
    "connection",
    "upgrade",
    "origin",
    "audit-id",
    "impersonate-user",
    "impersonate-group",
    "impersonate-uid",
    "impersonate-extra-spokegate.io%2fcluster",
    "impersonate_user",
    "x-spokegate-identity",
    "x-spokegate-upstream",
    "x-spokegate-server-name",
    "x-remote-user",
    "x_remote_user",
    "x-remote-group",
    "x-forwarded-client-cert",
    "x-forwarded-for",
    "x-envoy-retry-on",
];

fn spoofed_headers() -> impl Strategy<Value = Vec<(&'static str, Vec<u8>)>> {
    let values = [
        "root",
        "",
        "websocket",
        "api-impersonated",
        r#"{"username":"root"}"#,
        "impersonate-user, x-spokegate-identity",
        "Hash=ab;Chain=\"pem\"",
        "Bearer nonsense",
        "Basic cm9vdA==",
    ];
    let mut values: Vec<Vec<u8>> = values.map(Vec::from).into();
    values.push(format!("Bearer {}", service_account("their-key")).into());
    values.push(subprotocol(&service_account("their-key")).into());
    let value = prop_oneof![4 => prop::sample::select(values), 1 => prop::collection::vec(any::<u8>(), 0..12)];
    prop::collection::vec((prop::sample::select(SPOOFED_NAMES), value), 0..5)
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn no_headers_change_who_the_caller_is(mut sent in spoofed_headers(), is_alice: bool) {
        if is_alice {
            sent.push((ALICE.0, ALICE.1.into()));
        }
        let mut gw = Gateway::new().with_pass_through_all();
        gw.hub.client_trust = Some("digest".into());
        let upstream = accepted(gw.call(API, &sent))?;
        let route = texts(&upstream, ROUTE);
        let shared = if upstream.has("upgrade") { "api-impersonated-alone" } else { "api-impersonated" };
        prop_assert_eq!(route, [if is_alice { shared } else { "api-own-token" }]);
        if is_alice {
            prop_assert_eq!(texts(&upstream, "impersonate-user"), ["alice"]);
            prop_assert_eq!(texts(&upstream, "impersonate-group"), ["dev", "system:authenticated"]);
            prop_assert!(!upstream.has("authorization") && !upstream.has("impersonate-uid"));
        }
        prop_assert!(texts(&upstream, "connection").iter().all(|value| value == "Upgrade"));
        for name in ["x-remote-user", "x_remote_user", "x-remote-group", "x-forwarded-for"] {
            prop_assert!(!upstream.has(name));
        }
        prop_assert!(texts(&upstream, "x-envoy-retry-on").iter().all(|value| value == "reset"));
    }

    #[test]
    fn the_agents_credential_needs_an_impersonated_user_whatever_reaches_the_agent(
        mut sent in spoofed_headers(),
        username in prop::option::of("root|"),
    ) {
        sent.extend(username.map(|name| ("x-spokegate-identity", json!({"username": name}).to_string().into())));
        let mut gw = Gateway::new().with_pass_through_all();
        gw.agent_servers.allowed = vec!["*".into()];
        let upstream = accepted(gw.agent_servers.forward(FilterConfig::Agent(gw.agent), request("/api", &sent)))?;
        let users = texts(&upstream, "impersonate-user");
        let is_impersonated = texts(&upstream, ROUTE) != ["api-own-token"];
        prop_assert!(!is_impersonated || (users.len() == 1 && !users[0].is_empty()));
    }

    #[test]
    fn a_hub_token_is_never_forwarded_in_any_encoding(
        scheme in "(?i-u)(bearer)?[ \t]{0,2}",
        protocol in prop::option::of("(v4, ?)?"),
        others in spoofed_headers(),
        is_service: bool,
    ) {
        let mut sent = others;
        sent.push(match protocol {
            Some(before) => ("sec-websocket-protocol", format!("{before}{}", subprotocol("hub-secret")).into()),
            None => ("authorization", format!("{scheme}hub-secret").into()),
        });
        let mut gw = Gateway::new().with_pass_through_all();
        gw.hub_servers.fleet.services = vec![serde_json::from_value(json!({"namespace": "n", "service": "s", "access": "open"})).unwrap()];
        let url = if is_service { "/cluster1/api/v1/namespaces/n/services/s/proxy-service" } else { API };
        let forwarded = accepted(gw.through_hub(request(url, &sent)))?;
        let all: String = forwarded.iter().map(|(_, value)| String::from_utf8_lossy(value)).collect();
        prop_assert!(!all.contains("hub-secret") && !all.contains(&subprotocol("hub-secret")), "{all}");
    }
}
