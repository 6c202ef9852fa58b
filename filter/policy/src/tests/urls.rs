//! Cluster names and URL parsing.

use proptest::prelude::*;
use spokegate_types::{
    config::{Port, Scheme},
    names::{ClusterName, EnrolmentId, Role},
};

use super::*;
use crate::url::{ClusterUrl, ServiceUrl};

#[test]
fn the_service_proxy_host_is_cluster_proxys() {
    let host = "loopback".parse::<ClusterName>().unwrap().service_proxy_host();
    assert_eq!(host, "cluster-64edaa3fb9310e98cdb183cddbf156d9964a05c017fa7f8e.open-cluster-management.proxy");
}

#[test]
fn a_host_under_the_domain_names_the_cluster_and_takes_no_prefix() {
    let parse =
        |authority| ClusterUrl::parse("/api/v1", authority, Some("Fleet.example")).map_err(|denial| denial.code);
    let expected = Ok(ClusterUrl { cluster: "one".parse().unwrap(), prefix: "", rest: "/api/v1".into() });
    for authority in ["one.fleet.example", "ONE.fleet.EXAMPLE:443", "one.fleet.example.:443"] {
        assert_eq!(parse(authority), expected);
    }
    assert_eq!(parse("a.b.fleet.example"), Err(400));
    assert_eq!(parse("fleet.example"), Err(400));
    assert_eq!(parse("notfleet.example"), Err(400));
}

#[test]
fn an_unknown_or_refused_cluster_is_a_503_and_a_missing_name_a_400() {
    let mut gw = Gateway::new();
    assert_eq!(gw.code("/unknown/api/v1/pods/p", &[ALICE]), 503);
    assert_eq!(gw.code("/api/v1/pods/p", &[ALICE]), 400);
    gw.spoke().unavailable = Some("its agent is too old".into());
    assert_eq!(gw.code("/cluster1/api/v1/pods/p", &[ALICE]), 503);
}

#[test]
fn each_form_of_the_service_segment_has_one_meaning() {
    let read = |segment: &str| {
        let url = format!("/api/v1/namespaces/ns/services/{segment}/proxy-service");
        ServiceUrl::parse(&url).ok().flatten().map(|url| (url.scheme, url.name.to_owned(), url.port))
    };
    let web = |scheme, port| Some((scheme, "web".to_owned(), port));
    assert_eq!(read("web"), web(Scheme::Https, None));
    assert_eq!(read("web:80"), web(Scheme::Https, Some(Port::Number(80))));
    assert_eq!(read("http:web"), web(Scheme::Http, None));
    assert_eq!(read("http:web:"), web(Scheme::Http, None));
    assert_eq!(read("https:web:ui"), web(Scheme::Https, Some(Port::Name("ui".into()))));
    for bad in ["", "Web", "ftp:web:1", "web:0", "web:080", "web:65536", "a:b:c:d", "a@web", "web%2Fx", "..", "web:+1"]
    {
        assert_eq!(read(bad), None, "{bad}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn all_after_the_prefix_arrives_byte_for_byte(rest in r"/(\.\./|//|%2[Ff]|%2e|cluster2|[ -~]|é){0,20}") {
        let upstream = Gateway::new().call(&format!("/cluster1{rest}"), &[ALICE]).unwrap();
        prop_assert_eq!(upstream.text(":path"), Some(rest.as_str()));
    }

    #[test]
    fn only_the_exact_name_reaches_a_cluster(url in r"/(cluster1|CLUSTER1|\.\.?|%2f|[/?;#@:\\ ]|\PC){0,4}") {
        let exact = url.strip_prefix("/cluster1").is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
        prop_assert_eq!(Gateway::new().call(&url, &[ALICE]).is_ok(), exact);
    }

    #[test]
    fn no_url_gets_a_404_or_410_from_the_gateway(
        url in "(/(cluster1|gone|api|apis|v1|namespaces|n|services|s|proxy-service|_fleet|healthz|)){1,9}",
        is_known: bool,
    ) {
        let code = Gateway::new().code(&url, if is_known { &[ALICE] } else { &[] });
        prop_assert!(![404, 410].contains(&code));
        let is_for_the_api_server = url.starts_with("/cluster1/") && !url.contains("proxy-service");
        prop_assert!(code == 200 || !(is_known && is_for_the_api_server), "{code}");
    }

    #[test]
    fn a_service_url_splits_at_the_first_proxy_service(rest in r"([/?](\.\./|/services/b/proxy-service|[ -~]){0,8})?") {
        let url = format!("/api/v1/namespaces/ns/services/a/proxy-service{rest}");
        let parsed = ServiceUrl::parse(&url).unwrap().unwrap();
        prop_assert_eq!((parsed.namespace, parsed.name), ("ns", "a"));
        prop_assert_eq!(parsed.rest, if rest.starts_with('/') { rest } else { format!("/{rest}") });
    }

    #[test]
    fn no_cluster_name_gives_a_role_of_the_hub(name in "hub|data|control|[a-z/.-]{1,12}", id: [u8; 16]) {
        let name = accepted(name.parse::<ClusterName>())?;
        for role in [Role::Agent(name.clone(), EnrolmentId::from(id)), Role::Join(name, id.into())] {
            prop_assert_eq!(Role::from_uri(&role.uri()), Some(role));
        }
    }
}
