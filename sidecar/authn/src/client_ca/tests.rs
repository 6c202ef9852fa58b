use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use proptest::prelude::*;
use rcgen::{BasicConstraints, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, KeyPair, SanType, date_time_ymd};
use spokegate_api::{
    fixtures::seeded_with,
    key_value::{self, data_of},
    settings::SourceKind,
};
use spokegate_k8s::ca_sources::{SourceContents, SourceError, SourceId};
use spokegate_pki::bundle::Certificate;
use spokegate_storage::{
    fixtures::{TestCertificate, as_ca, new_key, year},
    merged_client_ca::{MERGED_SECRET, MergedClientCa},
    revocation,
};
use spokegate_types::names::Role;

use super::{
    error::ClientCertError,
    reconciler::{ClientTrust, merge},
    verifier::{ClientCertVerifier, Refusal},
};

fn trusting(anchors: &[&TestCertificate]) -> ClientCertVerifier {
    let anchors = chain(anchors).into_iter().collect();
    ClientCertVerifier { anchors, revoked: Some(BTreeSet::new()), reserved: BTreeSet::new() }
}

fn revoking(anchor: &TestCertificate, text: String) -> ClientCertVerifier {
    let file = revocation::RevocationFile::read(text.as_bytes());
    assert_eq!(file.errors, []);
    let digests = revocation::Revocation::from(&file).digests().cloned().collect();
    ClientCertVerifier { revoked: Some(digests), ..trusting(&[anchor]) }
}

fn as_ca_until_2031(params: &mut rcgen::CertificateParams) {
    as_ca(params);
    params.not_after = date_time_ymd(2031, 1, 1);
}

fn chain(certificates: &[&TestCertificate]) -> Vec<Certificate> {
    certificates.iter().map(|issued| issued.certificate.clone()).collect()
}

fn authenticate(verifier: &ClientCertVerifier, presented: &[&TestCertificate]) -> Result<String, ClientCertError> {
    verifier.identify(&chain(presented), year(2030)).map(|caller| caller.user).map_err(|refusal| refusal.reason)
}

#[test]
fn identity_comes_from_the_subject_and_expires_with_the_chain() {
    let root =
        TestCertificate::make("root", None, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap(), as_ca);
    let middle = root.sign("middle", as_ca_until_2031);
    let leaf = middle.sign("zoë, jr.", |params| {
        params.distinguished_name.push(DnType::OrganizationName, DnValue::BmpString("büro".try_into().unwrap()));
        params.distinguished_name.push(DnType::from_oid(&[1, 3, 6, 1, 4, 1, 57683, 2]), "u-7");
    });
    let identify = |now| trusting(&[&root]).identify(&chain(&[&leaf, &middle]), now);
    let expected = serde_json::json!({
        "user": "zoë, jr.",
        "uid": "u-7",
        "groups": ["büro"],
        "extra": {"authentication.kubernetes.io/credential-id": [format!("X509SHA256={}", leaf.certificate.fingerprint())]},
        "notAfter": date_time_ymd(2031, 1, 1).unix_timestamp(),
        "ca": root.certificate.key_id(),
    });
    assert_eq!(serde_json::to_value(identify(year(2030)).unwrap()).unwrap(), expected);
    assert_eq!(identify(year(2032)), Err(ClientCertError::OutsideValidity.into()));
}

#[test]
fn chain_constraints_usage_and_subject_are_enforced() {
    let root = TestCertificate::root("root");
    let verifier = trusting(&[&root]);
    let user = root.sign("user", |_| ());
    assert_eq!(authenticate(&verifier, &[&user.sign("admin", |_| ()), &user]), Err(ClientCertError::IssuerIsNoCa));
    let same_subject = TestCertificate::root("root");
    let forged = same_subject.sign("admin", |_| ());
    assert_eq!(authenticate(&verifier, &[&forged, &same_subject]), Err(ClientCertError::Untrusted));

    let last = root.sign("last", |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let beyond = last.sign("beyond", as_ca);
    assert_eq!(authenticate(&verifier, &[&last.sign("ann", |_| ()), &last]), Ok("ann".into()));
    let bob = beyond.sign("bob", |_| ());
    assert_eq!(authenticate(&verifier, &[&bob, &beyond, &last]), Err(ClientCertError::PathLength));

    let server = root.sign("web", |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    assert_eq!(authenticate(&verifier, &[&server]), Err(ClientCertError::WrongUsage));
    assert_eq!(authenticate(&verifier, &[&root.sign("", |_| ())]), Err(ClientCertError::InvalidSubject));
    assert_eq!(authenticate(&verifier, &[&user; 11]), Err(ClientCertError::ChainTooLong));
}

#[test]
fn a_refusal_has_the_subject_only_if_a_client_ca_signed_it() {
    let (root, impostor) = (TestCertificate::root("root"), TestCertificate::root("root"));
    let expired = |ca: &TestCertificate| ca.sign("ann", |params| params.not_after = date_time_ymd(2029, 1, 1));
    let refusal = |ca| trusting(&[&root]).identify(&chain(&[&expired(ca)]), year(2030)).unwrap_err();
    assert_eq!(refusal(&root), Refusal { reason: ClientCertError::OutsideValidity, subject: Some("CN=ann".into()) });
    assert_eq!(refusal(&impostor), Refusal { reason: ClientCertError::Untrusted, subject: None });
}

#[test]
fn a_key_identifier_finds_its_ca_among_hundreds_of_one_name() {
    let roots: Vec<_> = (0..200).map(|_| TestCertificate::root("kubernetes")).collect();
    let verifier = trusting(&roots.iter().collect::<Vec<_>>());
    for root in roots.iter().step_by(20) {
        let ann = root.sign("ann", |params| params.use_authority_key_identifier_extension = true);
        assert_eq!(authenticate(&verifier, &[&ann]), Ok("ann".into()));
    }
}

#[test]
fn the_search_ends_early_in_a_chain_with_thousands_of_paths() {
    let cas: Vec<_> = (0..9).map(|_| TestCertificate::root("same")).collect();
    let ann = cas[0].sign("ann", |_| ());
    let presented: Vec<_> = [&ann].into_iter().chain(&cas).collect();
    let verifier = trusting(&[&TestCertificate::root("root")]);
    assert_eq!(authenticate(&verifier, &presented), Err(ClientCertError::ChainTooLong));
}

#[test]
fn fleet_ca_under_a_client_ca_authenticates_no_client() {
    let company = TestCertificate::root("company");
    let fleet = company.sign("fleet", as_ca);
    let role = SanType::URI(Role::HubData.uri().try_into().unwrap());
    let hub = fleet.sign("hub", |params| params.subject_alt_names = vec![role]);
    assert_eq!(authenticate(&trusting(&[&company]), &[&hub, &fleet]), Err(ClientCertError::Reserved));

    let verifier = ClientCertVerifier { reserved: [fleet.certificate.key_id()].into(), ..trusting(&[&company]) };
    assert_eq!(authenticate(&verifier, &[&fleet.sign("ann", |_| ()), &fleet]), Err(ClientCertError::Reserved));
    assert_eq!(authenticate(&verifier, &[&company.sign("ann", |_| ())]), Ok("ann".into()));
}

#[test]
fn revoking_a_certificate_rejects_only_its_key() {
    let root = TestCertificate::root("root");
    let middle = root.sign("middle", as_ca);
    let [ann, bob] = ["ann", "bob"].map(|name| middle.sign(name, |params| params.serial_number = Some(1.into())));
    let same_key = KeyPair::from_pem(&ann.issuer.key().serialize_pem()).unwrap();
    let ann_again = TestCertificate::make("ann", Some(&middle), same_key, |_| ());

    let verifier = revoking(&root, ann.pem() + &middle.pem());
    assert_eq!(authenticate(&verifier, &[&ann, &middle]), Err(ClientCertError::Revoked));
    assert_eq!(authenticate(&verifier, &[&ann_again, &middle]), Err(ClientCertError::Revoked));
    assert_eq!(authenticate(&verifier, &[&bob, &middle]), Ok("bob".into()));
    assert_eq!(authenticate(&revoking(&root, middle.pem()), &[&bob, &middle]), Err(ClientCertError::Revoked));
}

#[test]
fn revoking_a_root_rejects_its_trusted_intermediates_but_not_a_cross_signed_root() {
    let (root, successor) = (TestCertificate::root("root"), TestCertificate::root("successor"));
    let upper = root.sign("upper", as_ca);
    let (lower, team) = (upper.sign("lower", as_ca), successor.sign("team", as_ca));
    let same_key = KeyPair::from_pem(&successor.issuer.key().serialize_pem()).unwrap();
    let cross_signed = TestCertificate::make("successor", Some(&root), same_key, as_ca);
    let trusted = trusting(&[&root, &upper, &lower, &successor, &cross_signed, &team]);
    let verifier = ClientCertVerifier { anchors: trusted.anchors.clone(), ..revoking(&root, root.pem()) };
    for (ca, expected) in [
        (&upper, Err(ClientCertError::Revoked)),
        (&lower, Err(ClientCertError::Revoked)),
        (&successor, Ok("ann".into())),
        (&team, Ok("ann".into())),
    ] {
        let ann = ca.sign("ann", |_| ());
        assert_eq!(authenticate(&trusted, &[&ann]), Ok("ann".into()));
        assert_eq!(authenticate(&verifier, &[&ann]), expected);
    }
}

#[test]
fn missing_revocation_state_is_an_error_once_the_merged_secret_records_it() {
    let read = |state: Option<&Secret>, sources_json: &str| {
        let mut merged = Secret::default();
        key_value::KeyValueObject::set_data(&mut merged, data_of([("sources.json", sources_json.into())]));
        revocation::read_all(state, None, Some(&merged)).map(drop)
    };
    let with_state = r#"{"version":1,"sources":{},"revoked":{},"hasRecord":true}"#;
    let merged_ca = MergedClientCa { has_revocation_state: true, ..MergedClientCa::default() };
    assert_eq!(merged_ca.to_data()["sources.json"], with_state.as_bytes());
    assert_eq!(read(None, r#"{"version":1,"sources":{},"revoked":{}}"#), Ok(()));
    assert_eq!(read(None, with_state), Err(revocation::RevocationStateError::Missing));
    assert_eq!(read(Some(&revocation::to_secret(&Default::default(), None)), with_state), Ok(()));
}

#[test]
fn a_crl_revokes_the_serials_of_its_own_issuer() {
    let (root, other) = (TestCertificate::root("root"), TestCertificate::root("other"));
    let numbered =
        |ca: &TestCertificate, serial: u64| ca.sign("ann", |params| params.serial_number = Some(serial.into()));
    let mut verifier = revoking(&root, root.crl(&[200]).pem().unwrap());
    verifier.anchors.merge(&trusting(&[&other]).anchors);
    assert_eq!(authenticate(&verifier, &[&numbered(&root, 200)]), Err(ClientCertError::Revoked));
    assert_eq!(authenticate(&verifier, &[&numbered(&root, 201)]), Ok("ann".into()));
    assert_eq!(authenticate(&verifier, &[&numbered(&other, 200)]), Ok("ann".into()));
}

#[test]
fn reverting_a_change_gives_a_new_digest() {
    let verifier = trusting(&[&TestCertificate::root("root")]);
    assert_ne!(ClientTrust::new(&verifier, year(2030)).digest, ClientTrust::new(&verifier, year(2031)).digest);
}

#[test]
fn unreadable_revocation_state_fails_closed() {
    let root = TestCertificate::root("root");
    let verifier = ClientCertVerifier { revoked: None, ..trusting(&[&root]) };
    assert_eq!(authenticate(&verifier, &[&root.sign("ann", |_| ())]), Err(ClientCertError::RevocationsUnreadable));
}

fn source(name: &str, pairs: &[(&str, &str)]) -> (SourceId, Result<key_value::DataMap, SourceError>) {
    let id = SourceId { kind: SourceKind::Secret, namespace: None, name: name.into(), key: None };
    (id, Ok(data_of(pairs.iter().map(|&(key, text)| (key, text.into())))))
}

#[test]
fn merge_prefers_ca_crt_to_tls_crt_and_excludes_reserved_cas() {
    let [first, second, fleet] = ["first", "second", "fleet"].map(TestCertificate::root);
    let contents = SourceContents::from([
        source("both", &[("ca.crt", &first.pem()), ("tls.crt", &second.pem())]),
        source("no-ca", &[("tls.crt", &second.pem())]),
        source("fleet", &[("ca.crt", &fleet.pem())]),
        source("misnamed", &[("ca.pem", &first.pem())]),
        source(MERGED_SECRET, &[("tls.crt", &first.pem())]),
    ]);
    let (bundles, events) =
        merge(&contents, &MergedClientCa::default(), &[fleet.certificate.key_id()].into(), year(2030));
    let bundles: Vec<_> = bundles.iter().map(|(name, bundle)| (name.as_str(), bundle.to_pem())).collect();
    assert_eq!(bundles, [("Secret both", first.pem()), ("Secret no-ca", second.pem())]);
    let prefixes = [
        "Secret misnamed has no key ca.crt or tls.crt, only [\"ca.pem\"]",
        "Secret spokegate-merged-client-ca is the merged output",
        "Secret fleet: \"CN=fleet\" is the fleet CA",
    ];
    assert_eq!(events.len(), prefixes.len());
    events.iter().zip(prefixes).for_each(|(event, prefix)| assert!(event.message.starts_with(prefix), "{event:?}"));
}

#[test]
fn last_good_ca_is_dropped_on_expiry() {
    let short_lived = TestCertificate::make("brief", None, new_key(), as_ca_until_2031);
    let bundles = [("Secret a".into(), trusting(&[&short_lived]).anchors)].into();
    let merged_ca = MergedClientCa { bundles, ..MergedClientCa::default() };
    let broken = [source("a", &[("ca.crt", &short_lived.pem()[..200])])].into();
    assert_eq!(merge(&broken, &merged_ca, &BTreeSet::new(), year(2030)).0, merged_ca.bundles);
    assert!(merge(&broken, &merged_ca, &BTreeSet::new(), year(2032)).0.is_empty());
}

#[test]
fn source_without_a_ca_drops_its_last_good_cas() {
    let ca = TestCertificate::root("ca");
    let merged_ca =
        MergedClientCa { bundles: [("Secret a".into(), trusting(&[&ca]).anchors)].into(), ..MergedClientCa::default() };
    let commented_out = format!("# {}", ca.pem().replace('\n', "\n# "));
    let leaf = ca.sign("web", |_| ()).pem();
    for pairs in [
        &[][..],
        &[("ca.crt", "")],
        &[("ca.crt", " \r\n")],
        &[("ca.crt", "withdrawn, see the ticket")],
        &[("ca.crt", &commented_out)],
        &[("ca.crt.old", &ca.pem())],
        &[("tls.crt", &leaf)],
        &[("ca.crt", ""), ("tls.crt", &ca.pem())],
    ] {
        let (bundles, events) = merge(&[source("a", pairs)].into(), &merged_ca, &BTreeSet::new(), year(2030));
        assert!(bundles.is_empty() && events[0].message.ends_with("It is left out."), "{pairs:?}");
    }
}

#[test]
fn merged_secret_version_1_round_trips() {
    let (ca, pasted_in) = (TestCertificate::root("ca"), TestCertificate::root("pasted"));
    let sources_json = format!(
        r#"{{"version":1,"sources":{{"ConfigMap kube-system/auth [ca]":["{}"]}},"revoked":{{"ann.crt":["0f"]}}}}"#,
        ca.certificate.fingerprint()
    );
    let merged_ca = MergedClientCa {
        bundles: [("ConfigMap kube-system/auth [ca]".into(), trusting(&[&ca]).anchors)].into(),
        revoked: [("ann.crt".into(), ["0f".into()].into())].into(),
        has_revocation_state: false,
    };
    let stored = |bundle: String| data_of([("tls.crt", bundle), ("sources.json", sources_json.clone())]);
    assert_eq!(merged_ca.to_data(), stored(ca.pem()));
    assert_eq!(MergedClientCa::from_data(&stored(pasted_in.pem() + &ca.pem())), Some(merged_ca));
    assert_eq!(MergedClientCa::from_data(&stored(pasted_in.pem())), None);
}

proptest! {
    #![proptest_config(seeded_with(5, 64))]

    /// Each step sets a source to a CA (0 to 2), corrupts it (3), forbids it (4), removes it (5) or empties it (6).
    #[test]
    fn the_bundle_is_the_last_good_state_of_each_source_that_exists(
        steps in prop::collection::vec((0..3usize, 0..7usize), 1..20),
    ) {
        let cas = ["a", "b", "c"].map(TestCertificate::root);
        let (mut contents, mut merged_ca, mut expected) = (SourceContents::new(), MergedClientCa::default(), [None; 3]);
        for (index, change) in steps {
            let text = cas.get(change).map_or(cas[0].pem()[..200].into(), TestCertificate::pem);
            let (id, content) = source(&index.to_string(), &[("ca.crt", &text)]);
            match change {
                6 => (contents.insert(id, source("", &[("ca.crt", "")]).1), expected[index].take()),
                5 => (contents.remove(&id), expected[index].take()),
                4 => (contents.insert(id, Err(SourceError::Unreadable("forbidden".into()))), None),
                3 => (contents.insert(id, content), None),
                _ => (contents.insert(id, content), expected[index].replace(change)),
            };
            merged_ca.bundles = merge(&contents, &merged_ca, &BTreeSet::new(), year(2030)).0;
            merged_ca = MergedClientCa::from_data(&merged_ca.to_data()).unwrap();
            let trusted: Vec<&TestCertificate> = expected.iter().flatten().map(|&ca| &cas[ca]).collect();
            prop_assert_eq!(merged_ca.to_data().remove("tls.crt"), Some(trusting(&trusted).anchors.to_pem().into_bytes()));
        }
    }

    /// The copies for webpki leave out parts of a certificate, and the signature must still cover those.
    #[test]
    fn a_changed_certificate_is_refused_beside_its_original(
        changes_leaf: bool,
        at: prop::sample::Index,
        bit in 0..8u8,
    ) {
        let root = TestCertificate::root("root");
        let middle = root.sign("middle", |params| {
            as_ca(params);
            let permitted_subtrees = vec![rcgen::GeneralSubtree::Rfc822Name("corp.test".into())];
            params.name_constraints = Some(rcgen::NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
        });
        let [inside, outside] = ["ann@corp.test", "ann@corp.tesu"].map(|email| middle.sign("ann", |params| {
            as_ca(params);
            params.subject_alt_names = vec![SanType::Rfc822Name(email.try_into().unwrap())];
        }));
        let verifier = trusting(&[&root]);
        prop_assert!(authenticate(&verifier, &[&inside, &middle]).is_ok());
        prop_assert_eq!(authenticate(&verifier, &[&outside, &middle]), Err(ClientCertError::NameConstraints));

        let mut der = if changes_leaf { &inside } else { &middle }.certificate.der().to_vec();
        let at = at.index(der.len());
        der[at] ^= 1u8 << bit;
        let changed = Certificate::from_der(&der);
        prop_assume!(changed.is_some());
        let mut presented = chain(&[if changes_leaf { &inside } else { &outside }, &middle]);
        presented.insert(usize::from(!changes_leaf), changed.unwrap());
        prop_assert!(verifier.identify(&presented, year(2030)).is_err());
    }

    #[test]
    fn client_is_accepted_iff_its_chain_reaches_an_anchor(
        anchor in 0..3usize,
        sent in prop::collection::vec(0..4usize, 0..6),
    ) {
        let root = TestCertificate::root("root");
        let upper = root.sign("upper", as_ca);
        let lower = upper.sign("lower", as_ca);
        let (leaf, unrelated) = (lower.sign("ann", |_| ()), TestCertificate::root("upper"));
        let cas = [&lower, &upper, &root, &unrelated];
        let presented: Vec<&TestCertificate> = [&leaf].into_iter().chain(sent.iter().map(|&index| cas[index])).collect();
        let is_linked = (0..anchor).all(|index| sent.contains(&index));
        prop_assert_eq!(authenticate(&trusting(&[cas[anchor]]), &presented).is_ok(), is_linked);
    }
}
