use std::time::Duration;

use serde::de::DeserializeOwned;
use spokegate_types::config::Access;

use super::*;

fn read<T: DeserializeOwned>(text: impl AsRef<[u8]>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    load(file.path()).map_err(|error| error.to_string())
}

#[test]
fn settings_that_widen_access_are_off_by_default() {
    let (hub, agent) = (read::<HubSettings>("{}").unwrap(), read::<AgentSettings>("{}").unwrap());
    assert!(!hub.konnectivity.enabled && !hub.user_server.proxy_protocol && !hub.proxy_server.proxy_protocol);
    assert!(hub.client_ca.sources.is_empty() && hub.authentication.jwt.is_empty() && hub.audit.enabled);
    assert!(!agent.allow_external_name && agent.allowed_raw_destinations.is_empty());
    assert!(agent.services.tokens.is_empty());
}

#[test]
fn a_latin_1_name_is_refused_and_not_misread() {
    let error = read::<AgentSettings>(b"identity: {deniedUsers: [zo\xeb]}").unwrap_err();
    assert!(error.ends_with("it is not valid UTF-8"), "{error}");
}

#[test]
fn one_key_of_a_section_leaves_the_others_at_their_defaults() {
    let hub: HubSettings = read("certificates: {joinLifetime: 1h 30m}\nenvoy: {maxHeapBytes: 7}").unwrap();
    assert_eq!(hub.certificates.join_lifetime, Duration::from_secs(90 * 60));
    assert_eq!(hub.certificates.agent_lifetime, Certificates::default().agent_lifetime);
    assert_eq!((hub.envoy.max_heap_bytes, hub.envoy.drain_grace), (7, Duration::from_secs(30)));
    let agent: AgentSettings = read("services: {deny: [kube-system/*]}").unwrap();
    assert_eq!((agent.services.deny, agent.services.loosest_access), (vec!["kube-system/*".into()], Access::Open));
}

#[test]
fn keys_with_an_acronym_are_spelled_as_the_helm_values_are() {
    let hub: HubSettings = read(
        "clientCA: {sources: [{kind: ConfigMap, name: a}]}\nuserServer: {additionalSANs: [b]}\n\
         certificates: {existingCASecret: c}\nkonnectivity: {clientCASecret: d}",
    )
    .unwrap();
    let source = CaSource { kind: SourceKind::ConfigMap, namespace: None, name: "a".into(), key: None };
    assert_eq!(hub.client_ca.sources, std::slice::from_ref(&source));
    assert_eq!(hub.user_server.additional_sans, ["b"]);
    assert_eq!(hub.certificates.existing_ca_secret.as_deref(), Some("c"));
    assert_eq!(hub.konnectivity.client_ca_secret.as_deref(), Some("d"));
    let agent: AgentSettings = read("services: {extraCAs: [{kind: ConfigMap, name: a}]}").unwrap();
    assert_eq!(agent.services.extra_cas, [source]);
}

#[test]
fn invalid_settings_are_rejected_with_the_cause() {
    for (error, cause) in [
        (read::<HubSettings>("gates: {enabled: true}").err(), "unknown field `gates`"),
        (read::<HubSettings>("gate: {}").err(), "missing field `enabled`"),
        (read::<HubSettings>("certificates: {hubLifetime: soon}").err(), "duration"),
        (read::<HubSettings>("clientCA: {sources: [{kind: Pod, name: a}]}").err(), "unknown variant `Pod`"),
        (read::<AgentSettings>("services: {denied: [a/b]}").err(), "unknown field `denied`"),
        (read::<AgentSettings>("services: {tokens: [{serviceAccount: a}]}").err(), "missing field `services`"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.contains(cause)), "{cause}: {error:?}");
    }
}

#[test]
fn bom_and_crlf_are_accepted() {
    let agent: AgentSettings = read("\u{feff}clusterName: edge\r\ncacheSeconds: 3\r\n").unwrap();
    assert_eq!((agent.cluster_name.as_str(), agent.cache_seconds), ("edge", 3));
}

#[test]
fn a_missing_file_error_includes_the_path() {
    let path = tempfile::tempdir().unwrap().path().join("hub.yaml");
    let error = load::<HubSettings>(&path).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot use {}: ", path.display())), "{error}");
}
