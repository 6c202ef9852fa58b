//! Redirects, cookies and CSP in responses from a managed cluster.

use proptest::prelude::*;

use super::*;
use crate::response::Scope;

fn scope(prefix: &str, is_service: bool) -> Scope {
    Scope {
        prefix: prefix.into(),
        authority: "gateway:443".into(),
        request_path: format!("{prefix}/a/b"),
        service_host: is_service.then(|| "web.ns.svc".into()),
        server_names: is_service.then(|| "web.example".into()).into_iter().collect(),
        is_authenticated: true,
        trusted_ui: false,
    }
}

fn confined(scope: &Scope, name: &str, value: &str) -> Result<String, u16> {
    let response = headers(&[(":status", "302"), (name, value)]);
    let edits = scope.confine(&response).map_err(|denial| denial.code)?;
    Ok(texts(&edited(response, edits), name).join("|"))
}

#[test]
fn a_redirect_stays_within_the_prefix_or_is_a_502() {
    let (api, service) = (scope("/c", false), scope("/c/s", true));
    let bare = Scope { request_path: "/c/s".into(), ..scope("/c/s", true) };
    for (scope, location, expected) in [
        (&api, "/api/v1?x=/../", Ok("/c/api/v1?x=/../")),
        (&api, "https://gateway:443/c/x", Ok("/c/x")),
        (&api, "../d", Ok("/c/d")),
        (&api, "/other/api", Err(502)),
        (&api, "/c/../other", Err(502)),
        (&api, "/cc", Err(502)),
        (&api, "../../other", Err(502)),
        (&api, "%2e%2e/.%2E/other", Err(502)),
        (&service, "/login", Ok("/c/s/login")),
        (&service, "/c/s/login", Ok("/c/s/login")),
        (&service, "?page=2", Ok("/c/s/a/b?page=2")),
        (&service, "http://web.ns.svc:80/x", Ok("/c/s/x")),
        (&service, "https://WEB.example/x", Ok("/c/s/x")),
        (&service, "https://gateway/x", Ok("/c/s/x")),
        (&service, "https://gateway:444/x", Err(502)),
        (&bare, "login", Ok("/c/s/login")),
        (&bare, "../other", Err(502)),
        (&service, "http://web.ns.svc:80@evil/x", Err(502)),
        (&service, "//evil/c/s", Err(502)),
        (&service, "/\\evil", Err(502)),
        (&service, "https:evil", Err(502)),
        (&scope("", false), "/.//evil", Err(502)),
    ] {
        assert_eq!(confined(scope, "location", location), expected.map(String::from), "{location}");
    }
    let anonymous = Scope { is_authenticated: false, ..service };
    assert_eq!(confined(&anonymous, "location", "https://login/").unwrap(), "https://login/");
}

#[test]
fn a_cookie_stays_within_the_prefix() {
    for (cookie, expected) in [
        ("a=b", "a=b; Path=/c/s/a"),
        ("a=b; Path=/; Domain=example; Secure", "a=b; Secure; Path=/c/s"),
        ("a=b; path=/c/s/x; PATH = /y", "a=b; Path=/c/s/y"),
        ("a=b; Path=/c/s/x", "a=b; Path=/c/s/x"),
        ("__Secure-a=b; Secure; Path=/", "__Secure-a=b; Secure; Path=/c/s"),
        ("__Host-a=b; Secure; Path=/", "__Secure-spokegate-__Host-a=b; Secure; Path=/c/s"),
        // A browser drops these two, as it would without the gateway.
        ("__Host-a=b; Secure; Path=/x", "__Host-a=b; Secure; Path=/c/s/x"),
        ("__Host-a=b; Secure; Path=/; Domain=example", "__Host-a=b; Secure; Path=/c/s"),
    ] {
        assert_eq!(confined(&scope("/c/s", true), "set-cookie", cookie).unwrap(), expected);
    }
}

#[test]
fn only_a_trusted_ui_gets_no_csp_sandbox() {
    for trusted_ui in [false, true] {
        let scope = Scope { trusted_ui, ..scope("/c/s", true) };
        let policies = confined(&scope, "content-security-policy", "img-src *").unwrap();
        assert_eq!(policies, if trusted_ui { "img-src *" } else { "img-src *|sandbox" });
        assert_eq!(confined(&scope, "service-worker-allowed", "/").unwrap(), if trusted_ui { "/" } else { "" });
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn every_redirect_that_passes_is_a_plain_path_within_the_prefix(
        location in r"(/|\.\.?|%2e|\\|\t| |c|s|api|evil|https?:|gateway:443|@|\?|#){0,9}",
        prefix in "|/c|/c/s",
        is_service: bool,
    ) {
        let passed = accepted(confined(&scope(&prefix, is_service), "location", &location))?;
        let path = passed.split(['?', '#']).next().unwrap().replace("%2e", ".");
        prop_assert!(format!("{path}/").starts_with(&format!("{prefix}/")), "{passed}");
        prop_assert!(path.starts_with('/') && !path.starts_with("//") && !path.contains(['\\', '\t']), "{passed}");
        prop_assert!(!path.split('/').any(|segment| segment == ".."), "{passed}");
    }

    #[test]
    fn only_a_name_of_the_service_itself_leads_under_its_prefix(
        host in r"(web|WEB|webs|a\.web)(\.(ns|nss)(\.svc(\.cluster\.local|\.k8s\.internal|\.evil\.com|x\.local)?)?)?",
        end in r"\.?(:80)?",
    ) {
        let own = ["web", "web.ns", "web.ns.svc", "web.ns.svc.cluster.local", "web.ns.svc.k8s.internal"];
        let expected = if own.contains(&host.to_lowercase().as_str()) { Ok("/c/s/x".into()) } else { Err(502) };
        prop_assert_eq!(confined(&scope("/c/s", true), "location", &format!("http://{host}{end}/x")), expected);
        prop_assert_eq!(confined(&scope("/c", false), "location", &format!("http://{host}{end}/api")), Err(502));
    }

    #[test]
    fn only_a_services_own_host_cookie_gets_an_alias(
        start in "( |=|= )?",
        name in "(__[Ss]ecure-spokegate-)?__[Hh]ost-a",
        is_service: bool,
    ) {
        let cookie = confined(&scope("/c/s", is_service), "set-cookie", &format!("{start}{name}=b; Secure; Path=/")).unwrap();
        let is_own = is_service && !start.contains('=') && !name.contains("spokegate");
        prop_assert_eq!(cookie.contains("spokegate"), is_own, "{}", cookie);
    }

    #[test]
    fn every_cookie_has_one_path_within_the_prefix(attributes in r"(;| |=|[Pp]ath|[Dd]omain|/|c|\.\.){0,12}") {
        let cookie = confined(&scope("/c", false), "set-cookie", &format!("a=b;{attributes}")).unwrap().to_lowercase();
        let named = |name| cookie.split(';').filter(move |part| part.split('=').next().unwrap().trim() == name);
        prop_assert_eq!((named("path").count(), named("domain").count()), (1, 0));
        prop_assert!(named("path").all(|path| path == " path=/c" || path.starts_with(" path=/c/")), "{cookie}");
    }
}
