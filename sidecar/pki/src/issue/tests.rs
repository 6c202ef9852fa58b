use std::time::Duration;

use proptest::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, IsCa};
use spokegate_api::fixtures::{DAY, agent, cluster, day, seeded};
use spokegate_types::names::Role;

use super::{CertificateAuthority, IssueError, IssuedCertificate, LeafSpec, PrivateKey, PublicKey};
use crate::bundle::{sections, to_pem};

fn authority() -> CertificateAuthority {
    CertificateAuthority::generate("test", day(0), 1000 * DAY).unwrap()
}

fn leaf(ca: &CertificateAuthority, leaf: &LeafSpec) -> IssuedCertificate {
    ca.issue(leaf, &PrivateKey::generate().unwrap().public(), day(0)).unwrap()
}

#[test]
fn only_the_key_of_a_signing_request_reaches_the_certificate() {
    let key = PrivateKey::generate().unwrap();
    let mut params = CertificateParams::new(vec!["other.example".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.subject_alt_names.push(rcgen::SanType::URI(Role::HubData.uri().try_into().unwrap()));
    let request = params.serialize_request(&*key.0).unwrap().pem().unwrap();

    let spec = LeafSpec::fleet(agent(7), DAY);
    let issued = authority().issue(&spec, &PublicKey::from_signing_request(&request).unwrap(), day(0)).unwrap();
    assert_eq!((issued.public_key, issued.is_ca), (key.public(), false));
    assert_eq!((issued.role, issued.names), (Some(agent(7)), spec.names));
    assert_eq!(issued.not_after, day(1));
}

#[test]
fn a_csr_with_an_invalid_signature_is_rejected() {
    let (_, mut der) =
        sections(PrivateKey::generate().unwrap().signing_request().unwrap().as_bytes()).unwrap().remove(0);
    *der.last_mut().unwrap() ^= 1;
    assert!(matches!(PublicKey::from_signing_request(&to_pem("CERTIFICATE REQUEST", &der)), Err(IssueError::Request)));
}

#[test]
fn a_join_certificate_has_no_dns_san() {
    let join = Role::Join(cluster(), [7; 16].into());
    assert!(leaf(&authority(), &LeafSpec::fleet(join, DAY)).names.is_empty());
}

#[test]
fn a_leaf_is_backdated_and_capped_at_the_ca_expiry() {
    let ca = authority();
    let issued = leaf(&ca, &LeafSpec::server(vec!["*.example.com".into(), "::1".into()], 5000 * DAY));
    assert!(issued.not_before + Duration::from_secs(300) < day(0));
    assert_eq!(issued.not_after, ca.certificate().not_after);
    assert_eq!(issued.names, ["*.example.com", "::1"]);
    let too_late = ca.issue_with_new_key(&LeafSpec::fleet(agent(7), DAY), day(1000));
    assert!(matches!(too_late, Err(IssueError::Expired)));
}

#[test]
fn one_year_leaves_renew_with_jitter_at_least_ninety_days_before_expiry() {
    let ca = authority();
    let times: Vec<_> = (0..50).map(|_| leaf(&ca, &LeafSpec::fleet(agent(7), 365 * DAY)).renew_at()).collect();
    let (first, last) = (*times.iter().min().unwrap(), *times.iter().max().unwrap());
    assert!(first >= day(182) && last + 90 * DAY < day(365) && first + 10 * DAY < last);
}

#[test]
fn a_cross_signed_ca_links_its_leaves_to_the_old_one() {
    let (old, new) = (authority(), authority());
    let cross = old.cross_sign(new.certificate(), day(0)).unwrap();
    let issued = leaf(&new, &LeafSpec::fleet(agent(7), DAY));
    assert!(issued.is_signed_by(&cross) && cross.is_signed_by(old.certificate()) && cross.is_ca);
    assert!(!issued.is_signed_by(old.certificate()));
}

#[test]
fn from_pem_requires_a_ca_certificate_and_its_key() {
    let (ca, other) = (authority(), authority());
    assert_eq!(CertificateAuthority::from_pem(ca.certificate().pem(), ca.key().pem()).unwrap(), ca);
    let mismatched = CertificateAuthority::from_pem(ca.certificate().pem(), other.key().pem());
    assert!(matches!(mismatched, Err(IssueError::Mismatch)));
    let plain = ca.issue_with_new_key(&LeafSpec::fleet(Role::HubData, DAY), day(0)).unwrap();
    assert!(matches!(CertificateAuthority::from_pem(&plain.chain_pem, &plain.key_pem), Err(IssueError::NotCa)));
    assert!(!format!("{ca:?} {plain:?}").contains("PRIVATE"));
}

#[test]
fn a_ca_with_a_repeated_subject_attribute_is_rejected() {
    let (key, mut params) = (PrivateKey::generate().unwrap(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "a");
    params.distinguished_name.push(rcgen::DnType::CustomDnType(vec![2, 5, 4, 10]), "b");
    let twice = params.self_signed(&*key.0).unwrap().pem();
    assert!(matches!(CertificateAuthority::from_pem(&twice, key.pem()), Err(IssueError::Subject)));
}

#[test]
fn public_key_parsing_tolerates_layout_and_rejects_private_keys() {
    let key = PrivateKey::generate().unwrap();
    let pasted = format!("\u{feff}# edge\r\n  {}", key.public().pem().trim_end().replace('\n', " \r\n\t"));
    assert_eq!(PublicKey::from_pem(&pasted).unwrap(), key.public());
    assert!(matches!(PublicKey::from_pem(&key.pem()), Err(IssueError::PrivateKey)));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn corrupt_input_never_panics(at: prop::sample::Index, byte: u8) {
        let ca = authority();
        for text in [ca.certificate().pem(), ca.key().pem(), ca.key().public().pem(), ca.key().signing_request().unwrap()] {
            let label = text.split("-----").nth(1).unwrap().trim_start_matches("BEGIN ");
            let (_, mut der) = sections(text.as_bytes()).unwrap().remove(0);
            *at.get_mut(&mut der) = byte;
            let text = to_pem(label, &der);
            let _ = (PrivateKey::from_pem(&text), PublicKey::from_pem(&text), PublicKey::from_signing_request(&text));
            let _ = IssuedCertificate::from_pem(&text).map(|certificate| certificate.renew_at());
        }
    }
}
