use k8s_openapi::api::core::v1::Service;
use proptest::prelude::*;
use serde_json::json;
use spokegate_api::{
    fixtures::{DAY, day, seeded_with},
    key_value::data_of,
    settings::UserServer,
};
use spokegate_pki::{
    credentials::TlsKeyPair,
    issue::{CertificateAuthority, LeafSpec, PrivateKey},
};
use spokegate_storage::serving_ca::ServingCa;

use super::{
    existing_secret::Content,
    key_pair::{ValidatedKeyPair, tls_data},
    names::{NameError, Names},
    self_issued::is_up_to_date,
};

fn names(settings: serde_json::Value) -> Result<Names, NameError> {
    Names::new(&serde_json::from_value::<UserServer>(settings).unwrap(), "hub")
}

#[test]
fn the_leaf_has_every_configured_and_load_balancer_san() {
    let names = names(json!({
        "url": "https://[2001:DB8::1]:443/",
        "domain": "Fleet.Example.com.",
        "additionalSANs": [" Gate.example.com ", "gate.example.com", "10.0.0.9"],
    }))
    .unwrap();
    let service =
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.net"}, {"ip": "192.0.2.7"}]}}});
    let service: Service = serde_json::from_value(service).unwrap();
    let all = names.all(Some(&service));
    let expected = "*.fleet.example.com 10.0.0.9 192.0.2.7 2001:db8::1 gate.example.com lb.example.net \
                    spokegate spokegate.hub spokegate.hub.svc spokegate.hub.svc.cluster.local";
    assert_eq!(all.join(" "), expected);

    let authority = CertificateAuthority::generate("test", day(0), DAY * 100).unwrap();
    let desired = LeafSpec::server(all, DAY * 30);
    let pem = authority.issue_with_new_key(&desired, day(0)).unwrap();
    let pair = ValidatedKeyPair::from_data(&tls_data(&pem), day(0)).unwrap();
    assert!(is_up_to_date(&pair, &authority, &desired, day(14)));
    for (signer, desired, now, why) in [
        (&authority, &desired, day(21), "renewal is due"),
        (&authority, &LeafSpec::server(names.all(None), DAY * 30), day(0), "a SAN was removed"),
        (&authority, &LeafSpec { lifetime: DAY, ..desired.clone() }, day(0), "the lifetime shrank"),
        (&CertificateAuthority::generate("test", day(0), DAY).unwrap(), &desired, day(0), "the CA changed"),
    ] {
        assert!(!is_up_to_date(&pair, signer, desired, now), "{why}");
    }
}

#[test]
fn the_url_falls_back_on_the_load_balancer_and_then_on_the_service() {
    let service =
        json!({"spec": {"ports": [{"port": 443}]}, "status": {"loadBalancer": {"ingress": [{"ip": "fd00::7"}]}}});
    let service: Service = serde_json::from_value(service).unwrap();
    assert_eq!(names(json!({"url": "https://g.example/"})).unwrap().url(Some(&service)), "https://g.example");
    assert_eq!(names(json!({"url": ""})).unwrap().url(Some(&service)), "https://[fd00::7]:443");
    assert_eq!(names(json!({})).unwrap().url(None), "https://spokegate.hub.svc:9092");
}

#[test]
fn an_invalid_san_or_url_is_rejected_with_its_field() {
    for name in ["https://gate.example.com", "gate.example.com:443", "a b", "", "*.*.example.com", "10.0.0.256"] {
        let error = names(json!({"additionalSANs": [name]})).unwrap_err();
        assert_eq!(error, NameError::Name("additionalSANs", name.into()));
    }
    assert_eq!(names(json!({"url": "gate.example.com"})).unwrap_err(), NameError::Url("gate.example.com".into()));
}

#[test]
fn a_key_pair_that_envoy_would_reject_fails_validation() {
    let authority = CertificateAuthority::generate("test", day(0), DAY * 100).unwrap();
    let leaf = LeafSpec::server(vec!["gate.example.com".into()], DAY);
    let good = authority.issue_with_new_key(&leaf, day(0)).unwrap();
    let pasted = |text: &str| format!("\u{feff}  {}", text.trim_end().replace('\n', "\r\n  "));
    let untidy = TlsKeyPair { chain_pem: pasted(&good.chain_pem), key_pem: pasted(&good.key_pem) };
    assert_eq!(*ValidatedKeyPair::from_data(&tls_data(&untidy), day(0)).unwrap().pem, good);

    let error_of = |pem: &TlsKeyPair, now| ValidatedKeyPair::from_data(&tls_data(pem), now).unwrap_err().to_string();
    let other_key = TlsKeyPair { key_pem: PrivateKey::generate().unwrap().pem(), ..good.clone() };
    assert!(error_of(&other_key, day(0)).contains("is not the key"));
    let ca_first = TlsKeyPair { chain_pem: authority.certificate().pem() + &good.chain_pem, ..good.clone() };
    assert!(error_of(&ca_first, day(0)).contains("first certificate"));
    assert!(error_of(&good, day(2)).contains("expired"));
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let chain_pem = rcgen::CertificateParams::default().self_signed(&key).unwrap().pem();
    assert!(error_of(&TlsKeyPair { chain_pem, key_pem: key.serialize_pem() }, day(0)).contains("RSA and ECDSA"));
}

#[test]
fn version_1_of_the_ca_secret_round_trips() {
    let [old, signer, next] = [(); 3].map(|()| CertificateAuthority::generate("test", day(0), DAY).unwrap());
    let mut data = data_of([
        ("version", "1".into()),
        ("tls.crt", signer.certificate().pem()),
        ("tls.key", signer.key().pem()),
        ("next.crt", next.certificate().pem()),
        ("next.key", next.key().pem()),
        ("previous.crt", old.certificate().pem()),
    ]);
    let serving_ca = ServingCa { signer, next: Some(next), previous: Some(old.certificate().clone()) };
    assert_eq!(ServingCa::from_data(&data).unwrap(), serving_ca);
    assert_eq!(serving_ca.to_data(), data);

    data.insert("next.key".into(), old.key().pem().into());
    assert!(ServingCa::from_data(&data).unwrap_err().to_string().starts_with("next.crt and next.key"));
    data.insert("version".into(), "2".into());
    assert!(ServingCa::from_data(&data).unwrap_err().to_string().contains("version \"2\""));
}

#[test]
fn the_last_good_copy_of_version_1_serves_its_own_source_until_it_expires() {
    let ca = CertificateAuthority::generate("test", day(0), DAY * 100).unwrap();
    let pem = ca.issue_with_new_key(&LeafSpec::server(vec!["a.test".into()], DAY * 30), day(0)).unwrap();
    let mut data = data_of([
        ("version", "1".into()),
        ("source", "gateway-tls".into()),
        ("tls.crt", pem.chain_pem),
        ("tls.key", pem.key_pem),
        ("ca.crt", ca.certificate().pem()),
    ]);
    assert_eq!(Content::from_copy(&data, "gateway-tls", day(1)).unwrap().to_copy("gateway-tls"), data);
    assert!(Content::from_copy(&data, "another", day(1)).is_none());
    assert!(Content::from_copy(&data, "gateway-tls", day(31)).is_none());
    data.insert("version".into(), "2".into());
    assert!(Content::from_copy(&data, "gateway-tls", day(1)).is_none());
}

#[test]
fn an_expired_ca_is_replaced_and_reported() {
    let (serving_ca, change) = ServingCa::new(day(0), DAY * 100).unwrap().advance(day(101), DAY * 100).unwrap();
    assert_eq!(serving_ca.published(day(101)).len(), 1);
    assert!(serving_ca.next_transition_at() > day(101) && change.contains("expired"));
}

proptest! {
    #![proptest_config(seeded_with(9, 32))]

    /// Each step round-trips through the Secret's format, as after a restart.
    #[test]
    fn a_kubeconfig_works_for_three_tenths_of_a_lifetime_whenever_it_was_made(
        intervals in prop::collection::vec(1..5u32, 150),
    ) {
        let lifetime = DAY * 100;
        let (mut today, mut serving_ca) = (0, ServingCa::new(day(0), lifetime).unwrap());
        let (mut kubeconfigs, mut switches) = (Vec::new(), 0);
        for interval in intervals {
            today += interval;
            while day(today) >= serving_ca.next_transition_at() {
                let next = serving_ca.advance(day(today), lifetime).unwrap().0;
                switches += usize::from(next.signer != serving_ca.signer);
                serving_ca = ServingCa::from_data(&next.to_data()).unwrap();
            }
            kubeconfigs.push((today, serving_ca.published(day(today)).into_iter().cloned().collect::<Vec<_>>()));
            let signer = serving_ca.signer.certificate();
            prop_assert!(signer.not_after > day(today + 5));
            for (made, trusted) in kubeconfigs.iter().filter(|(made, _)| made + 30 >= today) {
                prop_assert!(trusted.contains(signer), "made on day {made}, broken on day {today}");
            }
        }
        prop_assert!(switches >= 3);
    }
}
