use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use spokegate_api::settings::AgentSettings;
use spokegate_k8s::SyncState::Synced;
use spokegate_services::{ServiceName, ServicePolicy};
use spokegate_types::config::{Access, Resolution};

use super::{
    backend::ObservedService,
    local_policy::check_entries,
    raw_dial::{RawTarget, is_allowed_destination},
    reconciler,
    resolve::ClusterState,
    resolved::{Resolved, Upstream},
};
use crate::tokens::Account;

const POD: &str = "10.1.0.9";

fn settings(values: Value) -> Arc<AgentSettings> {
    Arc::new(serde_json::from_value(values).unwrap())
}

fn observed(spec: Value, slices: Value) -> ObservedService {
    ObservedService {
        service: Some(serde_json::from_value(json!({"spec": spec})).unwrap()),
        slices: serde_json::from_value(slices).unwrap(),
        addresses: BTreeMap::new(),
        local: [POD, "127.0.0.1"].map(|address| address.parse().unwrap()).into(),
    }
}

fn slice(name: &str, port: u16, pods: &[(&str, bool)]) -> Value {
    let endpoints: Vec<_> =
        pods.iter().map(|(ip, up)| json!({"addresses": [ip], "conditions": {"ready": up}})).collect();
    json!({"addressType": "IPv4", "metadata": {}, "ports": [{"name": name, "port": port}], "endpoints": endpoints})
}

fn two_ports() -> ObservedService {
    let ports = json!([{"name": "web", "port": 80}, {"name": "admin", "port": 81}, {"port": 53, "protocol": "UDP"}]);
    observed(json!({"clusterIP": "10.96.0.7", "ports": ports}), json!([]))
}

fn external(address: &str, port: u16) -> ObservedService {
    let spec = json!({"type": "ExternalName", "externalName": "far.example", "ports": [{"port": port}]});
    ObservedService {
        addresses: [("far.example".into(), vec![address.parse().unwrap()])].into(),
        ..observed(spec, json!([]))
    }
}

fn web() -> ServiceName {
    ServiceName { namespace: "apps".into(), service: "web".into() }
}

/// A cluster in which `service` is apps/web.
fn cluster(values: Value, service: ObservedService) -> ClusterState {
    let spec = json!({"clusterIP": "10.96.0.1", "ports": [{"name": "https", "port": 443}]});
    let api_server = observed(spec, json!([slice("https", 6443, &[("192.0.2.1", true)])]));
    ClusterState {
        settings: settings(values),
        own_ports: vec![7443, 9090],
        api_server: vec!["127.0.0.1:16443".parse().unwrap()],
        roots_pem: "roots".into(),
        services: [(web(), Synced(service.into())), (ServiceName::api_server(), Synced(api_server.into()))].into(),
    }
}

/// Entries for apps/web, each with these further fields.
fn service_policy(entries: &[Value]) -> ServicePolicy {
    let entry = |fields: &Value| {
        let mut entry = json!(web());
        entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        entry
    };
    ServicePolicy { services: entries.iter().map(entry).collect(), ..Default::default() }
}

fn resolve(cluster: &ClusterState, entries: &[Value]) -> Resolved {
    let (checked, problems) = check_entries(&service_policy(entries), &cluster.settings);
    cluster.resolve(&checked, problems)
}

/// What the entry resolves to: each upstream with its endpoints, or why there is none.
fn outcome(cluster: &ClusterState, fields: Value) -> String {
    let resolved = resolve(cluster, &[fields]);
    let upstream = |u: &Upstream| format!("{} {:?}", u.cluster.trim_start_matches("service/apps/web/"), u.endpoints);
    match &resolved.services[0].resolution {
        Resolution::Ports(_) => resolved.upstreams.iter().map(upstream).collect::<Vec<_>>().join("; "),
        Resolution::Refused(reason) if resolved.upstreams.is_empty() => format!("403 {reason}"),
        Resolution::Unavailable(reason) if resolved.upstreams.is_empty() => format!("503 {reason}"),
        _ => panic!("an upstream for an entry that is not served: {resolved:?}"),
    }
}

#[track_caller]
fn assert_fails(outcome: String, code: &str, cause: &str) {
    assert!(outcome.starts_with(code) && outcome.contains(cause), "{outcome}");
}

#[test]
fn an_entry_exposes_only_its_port_and_protocol() {
    let cluster = cluster(json!({}), two_ports());
    assert_eq!(outcome(&cluster, json!({"port": "admin", "protocol": "http"})), "81/http [10.96.0.7:81]");
    assert_eq!(outcome(&cluster, json!({"port": 80})), "80/http [10.96.0.7:80]; 80/https [10.96.0.7:80]");
    assert_eq!(outcome(&cluster, json!({"protocol": "https"})), "80/https [10.96.0.7:80]; 81/https [10.96.0.7:81]");
    assert_fails(outcome(&cluster, json!({"port": 53})), "503", "no TCP port 53");
    let Resolution::Ports(ports) = &resolve(&cluster, &[json!({"port": 80})]).services[0].resolution else { panic!() };
    let served: Vec<_> = ports.iter().map(|port| (port.number, port.http.is_some())).collect();
    assert_eq!(served, [(80, true), (81, false)]);
}

#[test]
fn a_headless_service_resolves_to_the_target_ports_of_its_ready_pods() {
    let spec = json!({"clusterIP": "None", "ports": [{"name": "web", "port": 80}]});
    let slices = json!([
        slice("web", 8080, &[("10.1.0.2", true), ("10.1.0.3", false)]),
        slice("web", 8081, &[("10.1.0.1", true)]),
        slice("other", 22, &[("10.1.0.4", true)]),
    ]);
    let http = json!({"protocol": "http"});
    let up = cluster(json!({}), observed(spec.clone(), slices));
    assert_eq!(outcome(&up, http.clone()), "80/http [10.1.0.1:8081, 10.1.0.2:8080]");
    assert_fails(outcome(&cluster(json!({}), observed(spec, json!([]))), http), "503", "no ready endpoint");
}

#[test]
fn an_external_name_requires_allow_external_name() {
    let http = json!({"protocol": "http"});
    assert_fails(outcome(&cluster(json!({}), external("192.0.2.7", 80)), http.clone()), "403", "allowExternalName");
    let mut cluster = cluster(json!({"allowExternalName": true}), external("192.0.2.7", 80));
    assert_eq!(outcome(&cluster, http), "80/http [192.0.2.7:80]");

    let mut portless = external("192.0.2.7", 80);
    portless.service.as_mut().unwrap().spec.as_mut().unwrap().ports = None;
    cluster.services.insert(web(), Synced(portless.into()));
    assert_eq!(outcome(&cluster, json!({"port": 8443, "protocol": "https"})), "8443/https [192.0.2.7:8443]");
    assert_fails(outcome(&cluster, json!({})), "503", "lists no TCP port");
}

#[test]
fn api_server_agent_and_link_local_endpoints_are_refused() {
    let selecting = |pod, port| {
        let spec = json!({"clusterIP": "10.96.0.7", "ports": [{"port": 80}]});
        observed(spec, json!([slice("", port, &[(pod, true)])]))
    };
    for (service, cause) in [
        (external("10.96.0.1", 443), "API server"),
        (external("192.0.2.1", 6443), "API server"),
        (external("::ffff:192.0.2.1", 6443), "API server"),
        (external("127.0.0.1", 16443), "API server"),
        (selecting("192.0.2.1", 6443), "API server"),
        (external("127.0.0.1", 7443), "agent itself"),
        (selecting(POD, 9090), "agent itself"),
        (external("169.254.0.7", 80), "link-local"),
    ] {
        assert_fails(outcome(&cluster(json!({"allowExternalName": true}), service), json!({})), "403", cause);
    }
    let another_replica = cluster(json!({"namespace": "apps"}), selecting("10.1.0.2", 9090));
    assert_fails(outcome(&another_replica, json!({})), "403", "agent itself");
    // Prometheus listens on the same port number as the agent's health server.
    let prometheus = cluster(json!({}), selecting("10.1.0.2", 9090));
    assert_eq!(outcome(&prometheus, json!({"protocol": "http"})), "80/http [10.96.0.7:80]");
}

#[test]
fn agent_settings_restrict_the_service_policy() {
    for (values, cause) in [
        (json!({"enableServiceProxy": false}), "enableServiceProxy"),
        (json!({"services": {"allow": ["apps/other", "monitoring/*"]}}), "services.allow"),
        (json!({"services": {"allow": ["apps/*"], "deny": ["apps/web"]}}), "services.deny"),
        (json!({"services": {"deny": ["Apps/w*"]}}), "namespace/name"),
    ] {
        assert_fails(outcome(&cluster(values, two_ports()), json!({})), "403", cause);
    }
    let cluster = cluster(json!({"services": {"allow": ["apps/*"], "loosestAccess": "authenticated"}}), two_ports());
    let resolved = resolve(&cluster, &[json!({"access": "open"}), json!({"access": "rbac"})]);
    let access: Vec<_> = resolved.services.iter().map(|service| service.entry.access).collect();
    assert_eq!(access, [Access::Authenticated, Access::Rbac]);
    assert_eq!(resolved.problems, [""; 0]);
}

#[test]
fn an_entry_with_an_unknown_field_is_refused_without_affecting_others() {
    let resolved = resolve(&cluster(json!({}), two_ports()), &[json!({"sourceRanges": []}), json!({"port": 80})]);
    assert!(matches!(&resolved.services[0].resolution, Resolution::Refused(reason) if reason.contains("sourceRanges")));
    assert_eq!((resolved.problems.len(), resolved.upstreams.len()), (1, 2));
}

#[test]
fn tls_verifies_the_service_name_unless_the_entry_overrides_it() {
    let entries = [json!({"port": 80}), json!({"port": 80, "ca": "own", "serverName": "web.example"})];
    let resolved = resolve(&cluster(json!({}), two_ports()), &entries);
    let tls = resolved.upstreams.iter().flat_map(|u| &u.tls).map(|tls| (tls.server_name.as_str(), &*tls.roots_pem));
    assert_eq!(tls.collect::<Vec<_>>(), [("web.apps.svc", "roots"), ("web.example", "own")]);
}

#[test]
fn a_token_is_injected_only_where_services_tokens_allows_it() {
    let grant = |account, service| json!({"serviceAccount": account, "services": [service], "audiences": ["web"]});
    let tokens = [grant("reader", "apps/web"), grant("other", "apps/db"), grant("spokegate-impersonator", "apps/web")];
    let cluster = cluster(json!({"services": {"tokens": tokens}}), two_ports());

    let resolved = resolve(&cluster, &[json!({"port": 80, "serviceAccount": "reader"}), json!({"port": 80})]);
    let with_token: Vec<_> = resolved.upstreams.iter().filter(|upstream| upstream.token.is_some()).collect();
    assert_eq!((with_token.len(), with_token[0].tls.is_some(), resolved.upstreams.len()), (1, true, 3));
    assert_eq!(with_token[0].token, Some(Account { name: "reader".into(), audiences: vec!["web".into()] }));

    assert_fails(outcome(&cluster, json!({"serviceAccount": "other"})), "403", "services.tokens");
    assert_fails(outcome(&cluster, json!({"serviceAccount": "spokegate-impersonator"})), "403", "agent itself");
    assert_fails(outcome(&cluster, json!({"serviceAccount": "reader", "access": "open"})), "403", "open");
}

/// A `ServicePolicy` as the first release stores it. Every later one must read it alike.
const STORED: &str = r#"{
    "services": [{"namespace": "apps", "service": "web", "access": "rbac", "clusterSet": "prod"}],
    "apiServerHosts": ["one"],
    "serviceHosts": {"cluster-proxy-1": {"namespace": "apps", "service": "web"}},
    "extraIdentifiers": ["cidr=192.0.2.0/24", "future=1"],
    "future": true
}"#;

fn raw_target(values: Value, host: &str, port: u16) -> Result<RawTarget, String> {
    let (cluster, service_policy) = (cluster(values, two_ports()), serde_json::from_str(STORED).unwrap());
    let (entries, _) = check_entries(&service_policy, &cluster.settings);
    reconciler::raw_routes(&service_policy, &entries, &cluster)
        .target(host, port, &cluster.settings)
        .map_err(|reason| reason.to_string())
}

#[test]
fn a_raw_dial_must_match_an_identifier_and_agent_settings() {
    let networks = json!({"allowedRawDestinations": ["0.0.0.0/0"]});
    assert_eq!(raw_target(json!({}), "ONE", 443), Ok(RawTarget::ApiServer));
    let endpoints = vec!["10.96.0.7:81".parse().unwrap()];
    assert_eq!(raw_target(json!({}), "cluster-proxy-1", 81), Ok(RawTarget::Endpoints(endpoints)));
    assert_eq!(raw_target(networks.clone(), "192.0.2.5", 22), Ok(RawTarget::Host));
    for (values, host, port, cause) in [
        (json!({"enableKubeApiProxy": false}), "one", 443, "enableKubeApiProxy"),
        (json!({}), "cluster-proxy-1", 82, "no open TCP port 82"),
        (json!({"services": {"deny": ["apps/*"]}}), "cluster-proxy-1", 80, "services.deny"),
        (json!({"services": {"loosestAccess": "rbac"}}), "cluster-proxy-1", 80, "loosestAccess"),
        (json!({}), "192.0.2.5", 22, "allowedRawDestinations"),
        (networks, "198.51.100.1", 22, "not among the identifiers"),
    ] {
        assert_fails(raw_target(values, host, port).unwrap_err(), "", cause);
    }
}

#[test]
fn raw_destinations_are_allowed_by_name_address_or_network() {
    for (rule, host, address, allowed) in [
        ("DB.example", "db.example", "192.0.2.1", true),
        ("db.example", "other.example", "192.0.2.1", false),
        ("192.0.2.1", "db.example", "192.0.2.1", true),
        ("192.0.2.0/24", "db.example", "192.0.2.1", true),
        ("192.0.2.0/24", "db.example", "198.51.100.1", false),
        ("0.0.0.0/0", "db.example", "169.254.0.7", false),
        ("0.0.0.0/0", "localhost", "127.0.0.1", false),
        ("127.0.0.0/8", "localhost", "127.0.0.1", true),
    ] {
        let settings = settings(json!({"allowedRawDestinations": [rule]}));
        let decision = is_allowed_destination(host, address.parse().unwrap(), &settings);
        assert_eq!(decision, allowed, "{rule} {host} {address}");
    }
}
