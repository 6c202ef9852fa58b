use std::net::IpAddr;

use ipnet::IpNet;
use proptest::prelude::*;
use spokegate_api::settings::HubSettings;
use spokegate_types::{config::ExposedService, names::ClusterName};

use super::{
    query::{Identifier, Identifiers},
    table::{DialKind, IdentifierTable, SpokeIdentifiers},
};
use crate::service_policy::ExposedServices;

const LOOPBACK: &str = "host=cluster-64edaa3fb9310e98cdb183cddbf156d9964a05c017fa7f8e.open-cluster-management.proxy\
                        &host=loopback&host=loopback.open-cluster-management-cluster-proxy";

fn name(text: &str) -> ClusterName {
    text.parse().unwrap()
}

/// Each Spoke is its name, its extra identifiers and those it holds. The first is the oldest.
fn table(spokes: &[(&str, &str, &str)]) -> IdentifierTable {
    let names: Vec<_> = spokes.iter().map(|spoke| name(spoke.0)).collect();
    let claims = (spokes.iter().zip(&names).zip(0..)).map(|(((_, extra, assigned), cluster), created)| {
        (cluster, Some(SpokeIdentifiers { created, cluster_sets: &[], extra, assigned }))
    });
    let mut table = IdentifierTable::default();
    table.update(&HubSettings::default(), &ExposedServices::default(), claims);
    table
}

fn owner<'a>(table: &'a IdentifierTable, host: &str) -> Option<&'a str> {
    table.lookup(host, 443).map(|(cluster, _)| cluster.as_str())
}

#[test]
fn a_cluster_gets_the_identifiers_that_cluster_proxy_gives_it() {
    let table = table(&[("loopback", "", "")]);
    assert_eq!(table.identifiers(&name("loopback")).to_string(), LOOPBACK);
    let envoy = name("loopback").service_proxy_host();
    assert_eq!(table.lookup(&envoy, 7443), Some((&name("loopback"), DialKind::Envoy)));
    assert_eq!(table.lookup(&envoy, 9090), None);
    assert_eq!(table.lookup("Loopback.", 443), Some((&name("loopback"), DialKind::Raw)));
    assert_eq!(table.lookup("other", 443), None);
}

#[test]
fn resolvers_past_the_limit_get_no_identifier() {
    let resolver = |number: usize| ExposedService {
        namespace: "apps".into(),
        service: format!("web-{number}"),
        cluster_set: Some("global".into()),
        ..Default::default()
    };
    let (cluster, claim) = (&name("one"), SpokeIdentifiers { created: 0, cluster_sets: &[], extra: "", assigned: "" });
    for (count, problems) in [(100, 0), (101, 1), (1000, 1)] {
        let (mut table, services) = (IdentifierTable::default(), (0..count).map(resolver).collect());
        table.update(&HubSettings::default(), &ExposedServices { services }, [(cluster, Some(claim))]);
        let owners = ["web-99", "web-100"].map(|service| owner(&table, &cluster.resolver_host("apps", service)));
        assert_eq!((owners, table.problems(cluster).len()), ([Some("one"), None], problems));
    }
}

#[test]
fn identifiers_depend_on_settings_and_resolvers() {
    let resolver = |service: &str, set: &str| ExposedService {
        namespace: "apps".into(),
        service: service.into(),
        cluster_set: (!set.is_empty()).then(|| set.into()),
        ..Default::default()
    };
    let services =
        vec![resolver("listed", ""), resolver("all", "global"), resolver("in", "prod"), resolver("out", "test")];
    let settings = HubSettings { enable_kube_api_proxy: false, ..Default::default() };
    let cluster = &name("one");
    let sets = ["edge".to_owned(), "prod".to_owned()];
    let claim = SpokeIdentifiers { created: 0, cluster_sets: &sets, extra: "", assigned: "" };
    let (mut table, exposed) = (IdentifierTable::default(), ExposedServices { services });
    table.update(&settings, &exposed, [(cluster, Some(claim))]);

    let hosts =
        [cluster.service_proxy_host(), cluster.resolver_host("apps", "all"), cluster.resolver_host("apps", "in")];
    assert_eq!(table.identifiers(cluster), hosts.into_iter().map(Identifier::Host).collect());
    let service_policy = table.service_policy(cluster);
    let exposed: Vec<_> = exposed.for_cluster_sets(&sets).map(|entry| &entry.service).collect();
    assert_eq!(exposed, ["listed", "all", "in"]);
    assert_eq!((service_policy.api_server_hosts.len(), service_policy.service_hosts.len()), (0, 2));
}

#[test]
fn identifiers_are_normalized() {
    let query =
        "host=DB.Example.&&cidr=10.1.2.3%2F8&\n ipv6=::ffff:10.0.0.1&host=10.0.0.1&default-route=false&uid=a+b\n";
    let identifiers: Identifiers = query.parse().unwrap();
    assert_eq!(identifiers.to_string(), "host=db.example&cidr=10.0.0.0/8&ipv4=10.0.0.1&uid=a+b");
}

#[test]
fn a_malformed_identifier_is_reported_and_does_not_affect_others() {
    for bad in ["hots=a", "host=", "host=a:80", "ipv4=::1", "ipv6=1.2.3.4", "cidr=10.0.0.0/33", "default-route=2", "db"]
    {
        assert!(bad.parse::<Identifiers>().is_err(), "{bad}");
        let table = table(&[("one", &format!("{bad}&host=db"), "")]);
        assert_eq!((table.problems(&name("one")).len(), owner(&table, "db")), (1, Some("one")), "{bad}");
    }
}

#[test]
fn of_two_claims_the_later_is_reported_and_left_out() {
    for (first, second, host) in [
        ("host=db", "host=DB", "db"),
        ("cidr=10.0.0.0/8", "cidr=10.1.0.0/16", "10.1.0.1"),
        ("cidr=10.0.0.0/8", "ipv4=10.1.0.1", "10.1.0.1"),
        ("ipv4=10.1.0.1", "cidr=10.0.0.0/8", "10.1.0.1"),
        ("default-route=true", "default-route=1", "anything"),
        ("", "host=old", "old"),
    ] {
        let table = table(&[("old", first, ""), ("new", second, "")]);
        assert_eq!(owner(&table, host), Some("old"), "{second}");
        assert!(table.problems(&name("old")).is_empty());
        assert!(table.problems(&name("new"))[0].contains("Spoke old holds"), "{second}");
        assert_eq!(table.identifiers(&name("new")).iter().count(), 3);
        assert!(table.service_policy(&name("new")).extra_identifiers.is_empty());
    }
}

#[test]
fn an_assigned_identifier_is_kept_against_an_older_spoke() {
    let table = table(&[("old", "host=db", ""), ("new", "host=db", "host=db")]);
    assert_eq!(owner(&table, "db"), Some("new"));
    assert_eq!(table.problems(&name("old")).len(), 1);
}

#[test]
fn no_spoke_can_take_the_envoy_host_of_another() {
    let host = name("new").service_proxy_host();
    let claim = format!("host={host}");
    let table = table(&[("old", &claim, &claim), ("new", "", "")]);
    assert_eq!(table.lookup(&host, 7443), Some((&name("new"), DialKind::Envoy)));
}

#[test]
fn the_default_route_takes_only_what_nothing_else_matches() {
    let table = table(&[("one", "default-route=true", ""), ("two", "cidr=fd00::/8&uid=db", "")]);
    let owners = ["two", "fd00::1", "db", "10.0.0.1"].map(|host| owner(&table, host).unwrap());
    assert_eq!(owners, ["two", "two", "one", "one"]);
    assert_eq!(owner(&table, "no host"), None);
}

#[test]
fn extra_identifiers_past_the_limit_are_reported() {
    let extra: String = (0..5_000).map(|n| format!("host=h{n}&")).collect();
    let table = table(&[("one", &extra, "")]);
    assert_eq!((owner(&table, "h99"), owner(&table, "h100")), (Some("one"), None));
    assert!(table.problems(&name("one"))[0].contains("first 100"));
}

fn identifier() -> impl Strategy<Value = Identifier> {
    prop_oneof![
        "[a-c]{1,2}(\\.[a-z][a-z0-9]{0,3})?".prop_map(Identifier::Host),
        any::<IpAddr>().prop_map(|address| Identifier::Address(address.to_canonical())),
        (any::<IpAddr>(), 0..=32u8)
            .prop_map(|(address, bits)| Identifier::Cidr(IpNet::new(address, bits).unwrap().trunc())),
        ".{1,20}".prop_map(Identifier::Uid),
        Just(Identifier::DefaultRoute),
    ]
}

fn identifiers() -> impl Strategy<Value = Identifiers> {
    prop::collection::vec(identifier(), 0..6).prop_map(Identifiers::from_iter)
}

proptest! {
    #![proptest_config(spokegate_api::fixtures::seeded_with(6, 256))]

    #[test]
    fn display_and_parse_round_trip(identifiers in identifiers()) {
        prop_assert_eq!(identifiers.to_string().parse(), Ok(identifiers));
    }

    #[test]
    fn any_accepted_query_round_trips(query in "((host|ipv4|cidr|uid|default-route|.)=?[a-cA0-2.:/%+ é]{0,9}&?){0,3}") {
        let outcome = query.parse::<Identifiers>();
        prop_assume!(outcome.is_ok());
        let identifiers = outcome.unwrap();
        prop_assert_eq!(identifiers.to_string().parse(), Ok(identifiers));
    }

    #[test]
    fn a_later_spoke_changes_nothing_for_an_earlier(old in identifiers(), new in identifiers()) {
        let (old, new) = (old.to_string(), new.to_string());
        let alone = table(&[("old", &old, "")]);
        let both = table(&[("old", &old, ""), ("new", &new, "")]);
        prop_assert_eq!(alone.identifiers(&name("old")), both.identifiers(&name("old")));
        let assigned = both.identifiers(&name("old"));
        prop_assert!(both.identifiers(&name("new")).iter().all(|theirs| assigned.iter().all(|ours| ours != theirs)));
    }

    #[test]
    fn a_sequence_of_updates_ends_as_one_update_would_and_names_every_changed_spoke(
        steps in prop::collection::vec((0..4usize, prop::option::of((CONTESTED, CONTESTED))), 1..12),
    ) {
        let (names, settings) = (["a", "b", "c", "d"].map(name), HubSettings::default());
        let view = |table: &IdentifierTable| names.each_ref().map(|it| (table.identifiers(it), table.problems(it)));
        let (mut table, mut current) = (IdentifierTable::default(), [None; 4]);
        for (index, spoke) in &steps {
            let created = *index as i64 % 3;
            current[*index] = spoke.as_ref().map(|(extra, assigned)| SpokeIdentifiers { created, cluster_sets: &[], extra, assigned });
            let before = view(&table);
            let changed = table.update(&settings, &Default::default(), [(&names[*index], current[*index])]);
            let mut anew = IdentifierTable::default();
            anew.update(&settings, &Default::default(), names.iter().zip(current));
            prop_assert_eq!(view(&table), view(&anew));
            for host in ["a", "10.0.0.1", "10.1.0.1", "10.2.0.0", "fd00::1", "other"] {
                prop_assert_eq!(owner(&table, host), owner(&anew, host));
            }
            for ((name, before), after) in names.iter().zip(before).zip(view(&table)) {
                prop_assert!(before == after || changed.contains(name), "{name}");
            }
        }
    }
}

const CONTESTED: &str =
    "((host=[ab]|cidr=10\\.[01]\\.0\\.[01]/(8|15|16|32)|ipv4=10\\.[01]\\.0\\.1|cidr=fd00::/8|default-route=1)&){0,3}";
