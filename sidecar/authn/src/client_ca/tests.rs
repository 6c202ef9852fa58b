use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use proptest::{prelude::*, test_runner::RngSeed};
use rcgen::{BasicConstraints, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, KeyPair, SanType, date_time_ymd};
use spokegate_api::{
    key_value::{self, data_of},
    settings::SourceKind,
};
use spokegate_k8s::ca_sources::{SourceContents, SourceId};
use spokegate_pki::bundle::Certificate;
use spokegate_storage::{
    fixtures::{TestCertificate, as_ca, new_key, year},
    merged_client_ca::{MERGED_SECRET, MergedClientCa},
    revocation,
};
use spokegate_types::names::Role;

use super::{
    reconciler::{ClientTrust, merge},
    verifier::{ClientCertError, ClientCertVerifier},
};

fn trusting(anchors: &[&TestCertificate]) -> ClientCertVerifier {
    let anchors = anchors.iter().map(|party| party.certificate.clone()).collect();
    ClientCertVerifier { anchors, revoked: Some(BTreeSet::new()), reserved: BTreeSet::new() }
}

fn revoking(anchor: &TestCertificate, text: String) -> ClientCertVerifier {
    let file = revocation::RevocationFile::read(text.as_bytes());
    assert_eq!(file.errors, []);
    ClientCertVerifier {
        revoked: Some(revocation::Revocation::from(&file).digests().cloned().collect()),
        ..trusting(&[anchor])
    }
}

fn chain(parties: &[&TestCertificate]) -> Vec<Certificate> {
    parties.iter().map(|party| party.certificate.clone()).collect()
}

fn verdict(verifier: &ClientCertVerifier, presented: &[&TestCertificate]) -> Result<String, ClientCertError> {
    verifier.identify(&chain(presented), year(2030)).map(|caller| caller.user)
}

#[test]
fn a_caller_is_its_subject_until_the_first_expiry_on_its_path() {
    let root =
        TestCertificate::make("root", None, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap(), as_ca);
    let middle = root.sign("middle", |params| {
        as_ca(params);
        params.not_after = date_time_ymd(2031, 1, 1);
    });
    let leaf = middle.sign("zoë, jr.", |params| {
        params.distinguished_name.push(DnType::OrganizationName, DnValue::BmpString("büro".try_into().unwrap()));
        params.distinguished_name.push(DnType::from_oid(&[1, 3, 6, 1, 4, 1, 57683, 2]), "u-7");
    });
    let caller = trusting(&[&root]).identify(&chain(&[&leaf, &middle]), year(2030)).unwrap();
    let expected = serde_json::json!({
        "user": "zoë, jr.",
        "uid": "u-7",
        "groups": ["büro"],
        "extra": {"authentication.kubernetes.io/credential-id": [format!("X509SHA256={}", leaf.certificate.fingerprint())]},
        "notAfter": date_time_ymd(2031, 1, 1).unix_timestamp(),
    });
    assert_eq!(serde_json::to_value(caller).unwrap(), expected);
    assert_eq!(trusting(&[&root]).identify(&chain(&[&leaf, &middle]), year(2032)), Err(ClientCertError::OutOfDate));
}

#[test]
fn only_a_ca_within_its_limits_vouches_for_a_caller() {
    let root = TestCertificate::root("root");
    let verifier = trusting(&[&root]);
    let user = root.sign("user", |_| ());
    assert_eq!(verdict(&verifier, &[&user.sign("admin", |_| ()), &user]), Err(ClientCertError::Untrusted));
    let namesake = TestCertificate::root("root");
    assert_eq!(verdict(&verifier, &[&namesake.sign("admin", |_| ()), &namesake]), Err(ClientCertError::Untrusted));

    let last = root.sign("last", |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let beyond = last.sign("beyond", as_ca);
    assert_eq!(verdict(&verifier, &[&last.sign("ann", |_| ()), &last]), Ok("ann".into()));
    assert_eq!(verdict(&verifier, &[&beyond.sign("bob", |_| ()), &beyond, &last]), Err(ClientCertError::Untrusted));

    let server = root.sign("web", |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    assert_eq!(verdict(&verifier, &[&server]), Err(ClientCertError::WrongUsage));
    assert_eq!(verdict(&verifier, &[&root.sign("", |_| ())]), Err(ClientCertError::Nameless));
    assert_eq!(verdict(&verifier, &[&user; 11]), Err(ClientCertError::TooLong));
}

#[test]
fn a_fleet_ca_under_a_client_ca_signs_nobody_in() {
    let company = TestCertificate::root("company");
    let fleet = company.sign("fleet", as_ca);
    let role = SanType::URI(Role::HubData.uri().try_into().unwrap());
    let member = fleet.sign("hub", |params| params.subject_alt_names = vec![role]);
    assert_eq!(verdict(&trusting(&[&company]), &[&member, &fleet]), Err(ClientCertError::Reserved));

    let verifier = ClientCertVerifier { reserved: [fleet.certificate.key_id()].into(), ..trusting(&[&company]) };
    assert_eq!(verdict(&verifier, &[&fleet.sign("ann", |_| ()), &fleet]), Err(ClientCertError::Reserved));
    assert_eq!(verdict(&verifier, &[&company.sign("ann", |_| ())]), Ok("ann".into()));
}

#[test]
fn revoking_a_certificate_shuts_out_its_key_and_nobody_else() {
    let root = TestCertificate::root("root");
    let middle = root.sign("middle", as_ca);
    let [ann, bob] = ["ann", "bob"].map(|name| middle.sign(name, |params| params.serial_number = Some(1.into())));
    let same_key = KeyPair::from_pem(&ann.issuer.key().serialize_pem()).unwrap();
    let ann_again = TestCertificate::make("ann", Some(&middle), same_key, |_| ());

    let verifier = revoking(&root, ann.pem() + &middle.pem());
    assert_eq!(verdict(&verifier, &[&ann, &middle]), Err(ClientCertError::Revoked));
    assert_eq!(verdict(&verifier, &[&ann_again, &middle]), Err(ClientCertError::Revoked));
    assert_eq!(verdict(&verifier, &[&bob, &middle]), Ok("bob".into()));
    assert_eq!(verdict(&revoking(&root, middle.pem()), &[&bob, &middle]), Err(ClientCertError::Revoked));
}

#[test]
fn revoking_a_root_shuts_out_its_intermediates_in_the_sources_but_not_a_root_that_it_cross_signed() {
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
        assert_eq!(verdict(&trusted, &[&ann]), Ok("ann".into()));
        assert_eq!(verdict(&verifier, &[&ann]), expected);
    }
}

#[test]
fn a_missing_record_is_an_error_once_the_merged_secret_says_that_there_was_one() {
    let read = |record: Option<&Secret>, ledger: &str| {
        let mut merged = Secret::default();
        key_value::KeyValueObject::set_data(&mut merged, data_of([("sources.json", ledger.into())]));
        revocation::read_all(record, None, Some(&merged)).map(drop)
    };
    let noted = r#"{"version":1,"sources":{},"revoked":{},"hasRecord":true}"#;
    assert_eq!(
        MergedClientCa { has_revocation_state: true, ..MergedClientCa::default() }.to_data()["sources.json"],
        noted.as_bytes()
    );
    assert_eq!(read(None, r#"{"version":1,"sources":{},"revoked":{}}"#), Ok(()));
    assert_eq!(read(None, noted), Err(revocation::RevocationStateError::Missing));
    assert_eq!(read(Some(&revocation::to_secret(&Default::default(), None)), noted), Ok(()));
}

#[test]
fn a_crl_revokes_the_serials_of_its_own_issuer() {
    let (root, other) = (TestCertificate::root("root"), TestCertificate::root("other"));
    let numbered =
        |ca: &TestCertificate, serial: u64| ca.sign("ann", |params| params.serial_number = Some(serial.into()));
    let mut verifier = revoking(&root, root.crl(&[200]).pem().unwrap());
    verifier.anchors.merge(&trusting(&[&other]).anchors);
    assert_eq!(verdict(&verifier, &[&numbered(&root, 200)]), Err(ClientCertError::Revoked));
    assert_eq!(verdict(&verifier, &[&numbered(&root, 201)]), Ok("ann".into()));
    assert_eq!(verdict(&verifier, &[&numbered(&other, 200)]), Ok("ann".into()));
}

#[test]
fn undoing_a_change_does_not_bring_back_the_digest() {
    let verifier = trusting(&[&TestCertificate::root("root")]);
    assert_ne!(ClientTrust::new(&verifier, year(2030)).digest, ClientTrust::new(&verifier, year(2031)).digest);
}

#[test]
fn nobody_gets_in_while_the_revocations_are_unknown() {
    let root = TestCertificate::root("root");
    let verifier = ClientCertVerifier { revoked: None, ..trusting(&[&root]) };
    assert_eq!(verdict(&verifier, &[&root.sign("ann", |_| ())]), Err(ClientCertError::RevocationsUnreadable));
}

fn source(name: &str, pairs: &[(&str, &str)]) -> (SourceId, Result<key_value::DataMap, String>) {
    let id = SourceId { kind: SourceKind::Secret, namespace: None, name: name.into(), key: None };
    (id, Ok(data_of(pairs.iter().map(|&(key, text)| (key, text.into())))))
}

#[test]
fn a_source_gives_ca_crt_else_tls_crt_and_never_a_reserved_ca() {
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
    let openings = [
        "Secret misnamed has no key ca.crt or tls.crt, only [\"ca.pem\"]",
        "Secret spokegate-merged-client-ca is the result",
        "Secret fleet: \"CN=fleet\" is the fleet CA",
    ];
    assert_eq!(events.len(), openings.len());
    events
        .iter()
        .zip(openings)
        .for_each(|(report, opening)| assert!(report.message.starts_with(opening), "{report:?}"));
}

#[test]
fn a_kept_ca_still_goes_when_it_expires() {
    let brief = TestCertificate::make("brief", None, new_key(), |params| {
        as_ca(params);
        params.not_after = date_time_ymd(2031, 1, 1);
    });
    let bundles = [("Secret a".into(), trusting(&[&brief]).anchors)].into();
    let (merged_ca, broken) = (
        MergedClientCa { bundles, ..MergedClientCa::default() },
        [source("a", &[("ca.crt", &brief.pem()[..200])])].into(),
    );
    assert_eq!(merge(&broken, &merged_ca, &BTreeSet::new(), year(2030)).0, merged_ca.bundles);
    assert!(merge(&broken, &merged_ca, &BTreeSet::new(), year(2032)).0.is_empty());
}

#[test]
fn a_source_that_holds_no_ca_withdraws_those_that_it_held() {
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
fn format_one_of_the_merged_secret_stays_readable() {
    let (ca, pasted_in) = (TestCertificate::root("ca"), TestCertificate::root("pasted"));
    let ledger = format!(
        r#"{{"version":1,"sources":{{"ConfigMap kube-system/auth [ca]":["{}"]}},"revoked":{{"ann.crt":["0f"]}}}}"#,
        ca.certificate.fingerprint()
    );
    let merged_ca = MergedClientCa {
        bundles: [("ConfigMap kube-system/auth [ca]".into(), trusting(&[&ca]).anchors)].into(),
        revoked: [("ann.crt".into(), ["0f".into()].into())].into(),
        has_revocation_state: false,
    };
    let stored = |bundle: String| data_of([("tls.crt", bundle), ("sources.json", ledger.clone())]);
    assert_eq!(merged_ca.to_data(), stored(ca.pem()));
    assert_eq!(MergedClientCa::from_data(&stored(pasted_in.pem() + &ca.pem())), Some(merged_ca));
    assert_eq!(MergedClientCa::from_data(&stored(pasted_in.pem())), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
    })]

    /// Each step sets a source to a CA (0 to 2), spoils it (3), hides it (4), removes it (5) or empties it (6).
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
                4 => (contents.insert(id, Err("forbidden".into())), None),
                3 => (contents.insert(id, content), None),
                _ => (contents.insert(id, content), expected[index].replace(change)),
            };
            merged_ca.bundles = merge(&contents, &merged_ca, &BTreeSet::new(), year(2030)).0;
            merged_ca = MergedClientCa::from_data(&merged_ca.to_data()).unwrap();
            let trusted: Vec<&TestCertificate> = expected.iter().flatten().map(|&ca| &cas[ca]).collect();
            prop_assert_eq!(merged_ca.to_data().remove("tls.crt"), Some(trusting(&trusted).anchors.to_pem().into_bytes()));
        }
    }

    #[test]
    fn a_caller_gets_in_exactly_if_what_it_shows_reaches_an_anchor(
        anchor in 0..3usize,
        shown in prop::collection::vec(0..4usize, 0..6),
    ) {
        let root = TestCertificate::root("root");
        let upper = root.sign("upper", as_ca);
        let lower = upper.sign("lower", as_ca);
        let (leaf, stranger) = (lower.sign("ann", |_| ()), TestCertificate::root("upper"));
        let cas = [&lower, &upper, &root, &stranger];
        let presented: Vec<&TestCertificate> = [&leaf].into_iter().chain(shown.iter().map(|&index| cas[index])).collect();
        let is_linked = (0..anchor).all(|index| shown.contains(&index));
        prop_assert_eq!(verdict(&trusting(&[cas[anchor]]), &presented).is_ok(), is_linked);
    }
}
