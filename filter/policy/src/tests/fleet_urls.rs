//! The URLs under `/_fleet/`, and which calls of the Kubernetes API they take.

use proptest::{collection::vec, prelude::*, sample::select};
use spokegate_types::fleet_url::{FleetUrl, Selection, is_fleet_url};

use super::{tickets::Workers, *};

/// Each path with the methods that a query takes for it. No other method is taken.
const PATHS: &[(&str, &str)] = &[
    ("/version", "GET"),
    ("/api", "GET"),
    ("/api/v1/", "GET"),
    ("/apis/apps", "GET"),
    ("/apis/apps/v1", "GET"),
    ("/openapi/v3/apis/apps/v1", "GET"),
    ("/api/v1/pods", "GET"),
    ("/api/v1/nodes/n@cluster1", "GET"),
    ("/api/v1/namespaces/status", "GET"),
    ("/api/v1/namespaces/a/pods/exec", "GET"),
    ("/apis/apps/v1/namespaces/a/deployments", "GET"),
    ("/apis/authentication.k8s.io/v1/selfsubjectreviews", "GET POST"),
    ("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "GET POST"),
    ("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "GET POST"),
    ("/apis/authorization.k8s.io/v1/subjectaccessreviews", "GET"),
    ("/apis/example.com/v1/selfsubjectreviews", "GET"),
    ("/apis/authentication.k8s.io/v1/namespaces/a/selfsubjectreviews", "GET"),
    ("/", ""),
    ("/metrics", ""),
    ("/logs/kube-apiserver.log", ""),
    ("/version/x", ""),
    ("/openapi/../metrics", ""),
    ("/api/v1//pods", ""),
    ("/api/v1/watch/pods", ""),
    ("/api/v1/proxy/nodes", ""),
    ("/api/v1/nodes/n/proxy", ""),
    ("/api/v1/namespaces/a/status", ""),
    ("/api/v1/namespaces/a/finalize", ""),
    ("/api/v1/namespaces/a/pods/..", ""),
    ("/api/v1/namespaces/a/pods/p/log", ""),
    ("/api/v1/namespaces/a/services/s/proxy-service", ""),
    ("/apis/apps/v1/namespaces/a/deployments/d/scale", ""),
];

/// Percent-encodes the bytes that `mask` picks, but for the first slash.
fn encoded(path: &str, mask: u64) -> String {
    let encode = |(at, byte): (usize, u8)| match at > 0 && mask >> (at % 64) & 1 == 1 {
        true => format!("%{byte:02x}"),
        false => char::from(byte).into(),
    };
    path.bytes().enumerate().map(encode).collect()
}

proptest! {
    #![proptest_config(Config { cases: 1000, ..seeded() })]

    #[test]
    fn a_call_is_judged_on_its_decoded_path(
        (path, methods) in select(PATHS),
        method in select(&["GET", "GET", "GET", "POST", "POST", "PUT", "PATCH", "DELETE", "HEAD", "get"][..]),
        prefix in "/_fleet(/partial)?/(all|set/blue|only/a,b|labels/ZW52)",
        mask in prop_oneof![Just(0), any::<u64>()],
        is_upgrade in prop::bool::weighted(0.1),
    ) {
        let mut sent = vec![ALICE, (":method", method)];
        sent.extend(is_upgrade.then_some(("upgrade", "websocket")));
        let code = Workers::new(1).send(0, request(&format!("{prefix}{}", encoded(path, mask)), &sent)).1.err();
        let is_taken = methods.split(' ').any(|taken| taken == method) && !is_upgrade;
        prop_assert_eq!(code, (!is_taken).then_some(405));
    }

    #[test]
    fn a_path_that_is_encoded_twice_or_badly_is_refused(name in "[a-z]{1,4}", escape in "%25[0-9a-f]{2}|%[g-z]|%ff") {
        let code = |name: &str| {
            Workers::new(1).send(0, request(&format!("/_fleet/all/api/v1/nodes/{name}"), &[ALICE])).1.err()
        };
        prop_assert_eq!((code(&name), code(&format!("{name}{escape}"))), (None, Some(405)));
    }

    #[test]
    fn a_query_url_is_split_where_it_was_joined(
        partial: bool,
        kind in 0..4,
        names in vec("c[a-z0-9]{0,5}", 1..4),
        api_path in "(/(all|partial|only|login|_fleet|[a-z%@,]{0,3})){1,4}",
    ) {
        let (text, selection) = match kind {
            0 => ("all".into(), Selection::All),
            1 => (format!("set/{}", names[0]), Selection::Set(&names[0])),
            2 => (format!("labels/{}", names[0]), Selection::Labels(&names[0])),
            _ => (format!("only/{}", names.join(",")), Selection::Only(names.iter().flat_map(|it| it.parse()).collect())),
        };
        let path = format!("/_fleet{}/{text}{api_path}", if partial { "/partial" } else { "" });
        let Ok(FleetUrl::Query(url)) = FleetUrl::parse(&path) else { return Err(TestCaseError::fail(path)) };
        prop_assert_eq!((url.partial, url.selection, url.api_path), (partial, selection, &*api_path));
    }

    #[test]
    fn no_url_under_the_prefix_is_routed_to_an_agent_on_any_host(
        url in "/_fleet(/(all|partial|only|cluster1|clusters|spokes|gate|api|\\.\\.|))*(\\?a)?",
        authority in "gateway|cluster1\\.gate\\.test",
    ) {
        let mut workers = Workers::new(1);
        prop_assert!(is_fleet_url(url.as_bytes()));
        if let Ok(headers) = workers.send(0, request(&url, &[ALICE, (":authority", &authority)])).1 {
            prop_assert_eq!(texts(&headers, ROUTE), ["fleet-api"]);
        }
        let ordinary = workers.send(0, request("/_fleets", &[ALICE, (":authority", "cluster1.gate.test")])).1;
        prop_assert_eq!(ordinary.map(|headers| texts(&headers, ROUTE)), Ok(vec!["agent".to_owned()]));
    }
}
