use std::collections::BTreeSet;

use proptest::prelude::*;
use rcgen::date_time_ymd;
use spokegate_api::{
    fixtures::{DAY, seeded_with},
    key_value::data_of,
};

use super::{Revocation, RevocationFile, RevocationFileError, RevocationState, RevocationStateError, Revocations};
use crate::fixtures::{TestCertificate, as_ca, year};

fn read(bytes: impl AsRef<[u8]>) -> (Revocation, Vec<RevocationFileError>) {
    let file = RevocationFile::read(bytes.as_ref());
    (Revocation::from(&file), file.errors)
}

fn subjects(revocation: &Revocation) -> Vec<&str> {
    revocation.certificates().map(|(subject, _)| subject).collect()
}

#[test]
fn der_reads_as_pem_does() {
    let root = TestCertificate::root("root");
    let (ann, list) = (root.sign("ann", |_| ()), root.crl(&[7, 200]));
    let (expected, errors) = read(ann.pem() + &list.pem().unwrap());
    assert_eq!((subjects(&expected), expected.serial_count(), errors), (vec!["CN=ann"], 2, vec![]));
    assert_eq!(read([ann.certificate.der(), list.der(), b"\r\n"].concat()), (expected, vec![]));
    assert_eq!(read(root.crl(&[]).der()), Default::default());
    assert_eq!(read(&list.der()[..100]).1, [RevocationFileError::Der]);
    assert_eq!(read("0 is how DER begins too").1, [RevocationFileError::UnknownFormat]);
}

#[test]
fn a_corrupt_file_revokes_its_complete_leaves_and_never_their_ca() {
    let root = TestCertificate::root("root");
    let [ann, bob] = ["ann", "bob"].map(|name| root.sign(name, |_| ()).pem());
    let (revocation, errors) = read([&ann[..100], "\n", &bob].concat());
    assert_eq!(subjects(&revocation), ["CN=bob"]);
    assert!(errors[0].to_string().contains("block 1 (line 1) is cut off"), "{errors:?}");
    for leaf in [&ann[..100], &ann.replacen("MII", "M!I", 1)] {
        assert!(read([leaf, "\n", &root.pem()].concat()).0.is_empty());
    }
    let team = root.sign("team", as_ca);
    let (revocation, errors) = read(team.issuer.key().serialize_pem() + &team.pem());
    assert!(subjects(&revocation) == ["CN=team"] && errors.iter().all(RevocationFileError::is_key_material));
}

#[test]
fn a_certificate_is_dropped_a_month_after_it_expires_and_a_serial_never() {
    let root = TestCertificate::root("root");
    let ann = root.sign("ann", |params| params.not_after = date_time_ymd(2031, 1, 1));
    let mut revocations = Revocations::default();
    revocations.add("ann", &read(ann.pem()).0);
    revocations.add("crl", &read(root.crl(&[7]).der()).0);
    for (days, names) in [(29, &["ann", "crl"][..]), (31, &["crl"])] {
        revocations.drop_expired(year(2031) + DAY * days);
        assert_eq!(revocations.iter().map(|(name, _)| name).collect::<Vec<_>>(), names);
    }
}

#[test]
fn format_version_1_stays_readable() {
    const SAMPLE: &str = concat!(
        r#"{"version":1,"revocations":{"#,
        r#""ann.crt":{"generation":0,"certificates":{"0a":{"expires":1924992000,"subject":"CN=ann"}},"undated":[]},"#,
        r#""bob.crt":{"generation":1,"certificates":{},"undated":[]},"#,
        r#""staff.crl":{"generation":2,"certificates":{},"undated":["0b","0c"]}},"#,
        r#""enforcedBy":{"hub-0":1798761600}}"#,
    );
    let stored = |text: &str| data_of([("revocations.json", text.to_owned())]);
    let state = RevocationState::from_data(&stored(SAMPLE)).unwrap();
    assert_eq!(state.revocations.digests().collect::<Vec<_>>(), ["0a", "0b", "0c"]);
    assert!(state.revocations.was_undone("bob.crt") && state.enforced_by.contains_key("hub-0"));
    assert_eq!(state.to_data(), stored(SAMPLE));
    let parse = |text| RevocationState::from_data(&stored(text));
    assert_eq!(parse(&SAMPLE[..90]), Err(RevocationStateError::Malformed));
    assert_eq!(parse(r#"{"version":1}"#), Err(RevocationStateError::Malformed));
    assert_eq!(parse(r#"{"version":2,"revocations":[]}"#), Err(RevocationStateError::Version(2)));
}

proptest! {
    #![proptest_config(seeded_with(7, 128))]

    /// Each step revokes a digest (0 to 3) under a name, or undoes the name (4). Then any earlier copy is merged.
    #[test]
    fn merging_an_earlier_copy_changes_nothing(
        steps in prop::collection::vec((0..3usize, 0..5usize, any::<prop::sample::Index>()), 1..30),
    ) {
        let mut copies = vec![Revocations::default()];
        let mut expected: [BTreeSet<String>; 3] = Default::default();
        for (name, change, earlier) in steps {
            let mut current = copies.last().unwrap().clone();
            if change == 4 {
                current.undo(&name.to_string());
                expected[name].clear();
            } else {
                current.add(&name.to_string(), &Revocation::undated([change.to_string()].into()));
                expected[name].insert(change.to_string());
            }
            let mut reversed = earlier.get(&copies).clone();
            reversed.merge(&current);
            current.merge(earlier.get(&copies));
            prop_assert_eq!(&current, &reversed);
            prop_assert!(current.digests().eq(expected.iter().flatten()));
            let stored = RevocationState { revocations: current, ..RevocationState::default() }.to_data();
            copies.push(RevocationState::from_data(&stored).unwrap().revocations);
        }
    }

    #[test]
    fn a_truncated_file_parses_completely_or_reports_an_error(is_der: bool, is_crl: bool, cut in 0..400usize) {
        let root = TestCertificate::root("root");
        let (ann, list) = (root.sign("ann", |_| ()), root.crl(&[1, 2, 3]));
        let bytes = match (is_der, is_crl) {
            (true, true) => list.der().to_vec(),
            (true, false) => ann.certificate.der().to_vec(),
            (false, true) => list.pem().unwrap().into(),
            (false, false) => ann.pem().into(),
        };
        let (whole, errors) = read(&bytes);
        prop_assert!(errors.is_empty() && !whole.is_empty());
        let (part, errors) = read(&bytes[..bytes.len().saturating_sub(cut)]);
        prop_assert!(part == whole || !errors.is_empty());
    }
}
