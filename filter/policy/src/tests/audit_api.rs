//! Who may read audit records, recordings and streams, and what the ticket of such a call is good for.

use proptest::{collection::vec, prelude::*, sample::select};

use super::{tickets::Workers, *};

/// Each URL, with its verb and its resource.
const CALLS: &[(&str, &str)] = &[
    ("/_fleet/audit?user=bob", "list auditrecords"),
    ("/_fleet/recordings", "get recordings"),
    ("/_fleet/recordings/1-00000000000000ff", "get recordings"),
    ("/_fleet/streams", "list streams"),
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_the_right_of_the_call_counts_and_only_on_its_clusters(
        (url, right) in select(CALLS),
        others in vec("(list|get) (auditrecords|recordings|streams|spokes) (|cluster1|gone)", 0..4),
    ) {
        let mut gw = Gateway::new();
        gw.hub_servers.allowed = others.iter().cloned().chain([format!("{right} cluster2")]).collect();
        let has = |name: &str| name == "cluster2" || others.contains(&format!("{right} {name}"));
        let mut workers = Workers::of(gw, 1);
        let ticket = workers.open(0, url).1;
        for name in ["", "cluster1", "cluster2", "gone"] {
            let code = workers.inner(0, &ticket, &format!("/_fleet/right/{name}")).err();
            prop_assert_eq!(code, Some(if has("") || has(name) { 200 } else { 403 }), "{}", name);
        }
    }
}

#[test]
fn rule_13_such_a_ticket_reaches_no_cluster_and_no_other_lists_streams() {
    let mut gw = Gateway::new();
    gw.hub_servers.allowed = vec!["*".into()];
    let mut workers = Workers::of(gw, 1);
    for (url, _) in CALLS {
        let ticket = workers.open(0, url).1;
        for inner in ["/cluster1/version", "/cluster1/apis/spokegate.io/v1/auditrecords", "/cluster1/api/v1/pods"] {
            assert_eq!(workers.inner(0, &ticket, inner).err(), Some(403), "{url} {inner}");
        }
        assert_eq!(workers.inner(0, &ticket, "/_fleet/streams").is_ok(), *url == "/_fleet/streams");
    }
    let ticket = workers.open(0, "/_fleet/all/version").1;
    for inner in ["/_fleet/streams", "/_fleet/right/", "/_fleet/right/cluster1"] {
        assert_eq!(workers.inner(0, &ticket, inner).err(), Some(403), "{inner}");
    }
}

#[test]
fn a_call_is_a_get_in_ones_own_name_with_terms_that_its_record_can_hold() {
    let mut workers = Workers::new(1);
    let mut code = |url: &str, more: &[(&str, &str)]| workers.send(0, request(url, &[&[ALICE], more].concat())).1.err();
    for (url, _) in CALLS {
        assert_eq!(code(url, &[]), None);
        assert_eq!(code(url, &[("impersonate-user", "bob")]), Some(403));
        assert_eq!(code(url, &[(":method", "DELETE")]), Some(405));
        assert_eq!(code(url, &[("upgrade", "websocket")]), Some(405));
    }
    assert_eq!(code(&format!("/_fleet/audit?user={}", "a".repeat(1019)), &[]), None);
    assert_eq!(code(&format!("/_fleet/audit?user={}", "a".repeat(1020)), &[]), Some(414));
    for url in ["/_fleet/recordings/", "/_fleet/recordings/..", "/_fleet/recordings/a%2fb", "/_fleet/right/"] {
        assert_eq!(code(url, &[]), Some(400), "{url}");
    }
}
