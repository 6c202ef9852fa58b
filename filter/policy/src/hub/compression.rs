//! Which answers the agent may compress. The length of a compressed answer tells an observer of the link about its
//! content, so only those of a stated list are.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use spokegate_types::{
    config::HubConfig,
    header_names,
    upstreams::{AGENT_COMPRESSING_ROUTE, AGENT_ROUTE, INNER_COMPRESSING_ROUTE, INNER_ROUTE},
};

use crate::{
    headers::Edits,
    request::{Request, split_query},
};

/// By API group. ConfigMaps, custom resources and logs often hold credentials, and are left out.
const RESOURCES: &[(&str, &[&str])] = &[
    ("", &["endpoints", "events", "namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods"]),
    ("", &["services"]),
    ("apiextensions.k8s.io", &["customresourcedefinitions"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("autoscaling", &["horizontalpodautoscalers"]),
    ("batch", &["cronjobs", "jobs"]),
    ("coordination.k8s.io", &["leases"]),
    ("discovery.k8s.io", &["endpointslices"]),
    ("events.k8s.io", &["events"]),
    ("metrics.k8s.io", &["nodes", "pods"]),
    ("networking.k8s.io", &["ingresses", "networkpolicies"]),
];

/// Routes a request to a cluster that has compression on, in place of `route`. All its requests take that route, so
/// that they share connections. `url` names no cluster.
pub(super) fn route(config: &HubConfig, request: &Request, url: &str, route: &'static str, edits: &mut Edits) {
    let compressing = match route {
        AGENT_ROUTE if !request.is_upgrade() => AGENT_COMPRESSING_ROUTE,
        INNER_ROUTE if !request.is_upgrade() => INNER_COMPRESSING_ROUTE,
        _ => return edits.route(route),
    };
    if request.method() == "GET" && is_listed(url, &config.extra_compressed_resources) {
        edits.add(header_names::COMPRESS, "deflate");
    }
    edits.route(compressing);
}

/// Discovery, OpenAPI, or a listed resource without a subresource. A Service's URL has a subresource.
fn is_listed(url: &str, extra: &BTreeSet<String>) -> bool {
    let Ok(path) = percent_decode_str(split_query(url).0).decode_utf8() else { return false };
    // The longest listed path has eight segments.
    let segments: Vec<&str> = path.strip_suffix('/').unwrap_or(&path).split('/').skip(1).take(9).collect();
    // A proxy in front of the API server may resolve these.
    if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
        return false;
    }
    let (group, rest) = match segments.as_slice() {
        ["api"] | ["api", _] | ["apis"] | ["apis", _] | ["apis", _, _] => return true,
        ["openapi", "v2"] => return true,
        ["openapi", "v3", rest @ ..] => return rest.len() <= 3,
        ["api", _, rest @ ..] => ("", rest),
        ["apis", group, _, rest @ ..] => (*group, rest),
        _ => return false,
    };
    let resource = match rest.strip_prefix(&["watch"]).unwrap_or(rest) {
        ["namespaces", _, resource] | ["namespaces", _, resource, _] | [resource] | [resource, _] => *resource,
        _ => return false,
    };
    let is_extra = |name: &String| name.split_once('.').unwrap_or((name, "")) == (resource, group);
    RESOURCES.iter().any(|(listed, resources)| *listed == group && resources.contains(&resource))
        || ((resource, group) != ("secrets", "") && extra.iter().any(is_extra))
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        sample::select,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    const LISTED: [&str; 14] = [
        "/api",
        "/apis/",
        "/api/v1",
        "/apis/example.com/v1",
        "/openapi/v2",
        "/openapi/v3/apis/apps/v1",
        "/api/v1/pods",
        "/api/v1/namespaces",
        "/api/v1/namespaces/secrets",
        "/api/v1/namespaces/demo/pods/secrets",
        "/api/v1/watch/namespaces/demo/pods/web",
        "/apis/apps/v1/watch/namespaces/demo/deployments/web",
        "/apis/example.com/v1/namespaces/demo/widgets",
        "/api/v1/limitranges",
    ];
    const UNLISTED: [&str; 20] = [
        "/",
        "/logs/kube-apiserver.log",
        "/api/v1/secrets",
        "/api/v1/watch/secrets",
        "/api/v1/namespaces/pods/secrets",
        "/api/v1/namespaces/pods/secrets/pods",
        "/api/v1/namespaces/demo/configmaps",
        "/api/v1/namespaces/demo/pods/web/log",
        "/api/v1/namespaces/demo/services/web/proxy",
        "/api/v1/namespaces/demo/services/web/proxy-service",
        "/api/v1/nodes/a/proxy",
        "/api/v1/proxy/nodes",
        "/api/v1/pods/../secrets",
        "/api/v1/namespaces/../pods",
        "/api//v1",
        "/openapi/v3/../../api/v1/secrets",
        "/apis/example.com/v1/pods",
        "/apis/example.org/v1/widgets",
        "/api/v1/widgets",
        "/apis/apps/v1/watch/namespaces/demo/deployments/web/scale",
    ];

    fn extra() -> BTreeSet<String> {
        ["widgets.example.com", "limitranges", "secrets", "secrets."].map(String::from).into()
    }

    #[test]
    fn only_the_value_extends_the_list() {
        for path in ["/apis/example.com/v1/widgets", "/api/v1/limitranges"] {
            assert!(is_listed(path, &extra()) && !is_listed(path, &BTreeSet::new()));
        }
        assert!(!is_listed("/api/v1/pods/%ff", &extra()));
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1951), failure_persistence: None, cases: 1000, ..Config::default()
        })]

        #[test]
        fn neither_percent_encoding_nor_a_query_changes_the_verdict(
            path in select([&LISTED[..], &UNLISTED[..]].concat()),
            encoded: u64,
            query in select(vec!["", "?watch=1", "?a=/api/v1/pods", "?/../secrets"]),
        ) {
            let encode = |(at, byte): (usize, u8)| match at > 0 && (encoded >> at) & 1 == 1 {
                true => format!("%{byte:02x}"),
                false => char::from(byte).to_string(),
            };
            let url = path.bytes().enumerate().map(encode).collect::<String>() + query;
            prop_assert_eq!(is_listed(&url, &extra()), LISTED.contains(&path), "{}", url);
        }
    }
}
