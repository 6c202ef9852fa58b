use std::{collections::BTreeSet, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{prelude::*, test_runner::RngSeed};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd};
use time::OffsetDateTime;

use super::{
    certificate::Certificate,
    chain::read_chain,
    error::{BlockError, BlockErrorKind, BundleError},
    pem,
    set::Bundle,
};

fn now() -> OffsetDateTime {
    date_time_ymd(2030, 1, 1)
}

fn make(name: &str, change: impl FnOnce(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()
}

static CAS: LazyLock<Vec<String>> = LazyLock::new(|| (0..4).map(|n| make(&format!("ca-{n}"), |_| ())).collect());

fn clean(text: impl AsRef<[u8]>) -> String {
    let parsed = Bundle::read(text, now()).unwrap();
    assert_eq!(parsed.skipped, []);
    parsed.bundle.to_pem()
}

fn refusal(text: impl AsRef<[u8]>) -> BundleError {
    Bundle::read(text, now()).unwrap_err()
}

/// Ways in which one certificate gets pasted.
const PASTES: &[fn(&str) -> String] = &[
    |pem| pem.into(),
    |pem| pem.trim_end().into(),
    |pem| pem.replace('\n', "\r\n"),
    |pem| pem.replace('\n', "\r"),
    |pem| pem.replace('\n', " "),
    |pem| pem.replace('\n', "\\n"),
    |pem| pem.replace('\n', " \t\n\n\u{a0}   "),
    |pem| format!("\u{feff}{pem}"),
    |pem| format!("\n# Société, -----BEGIN here\n{pem}\n\n"),
    |pem| format!("Certificate:\n    Data:\n        Version: 3 (0x2)\n        Subject: CN = x\n{pem}"),
    |pem| format!("Bag Attributes\nsubject=/CN=x\n{pem}\n-----\n"),
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn order_repeats_and_layout_never_change_the_bytes(
        picks in prop::collection::vec((0..4usize, 0..PASTES.len()), 1..8),
    ) {
        let pasted: String = picks.iter().map(|&(ca, way)| PASTES[way](&CAS[ca])).collect();
        let distinct: BTreeSet<usize> = picks.iter().map(|&(ca, _)| ca).collect();
        let written = clean(pasted);
        prop_assert_eq!(written.matches("BEGIN").count(), distinct.len());
        prop_assert!(distinct.iter().all(|&ca| written.contains(&CAS[ca])));
        prop_assert_eq!(&written, &clean(distinct.iter().map(|&ca| CAS[ca].as_str()).collect::<String>()));
        prop_assert_eq!(&written, &clean(&written));
    }

    #[test]
    fn a_text_that_stops_within_a_block_is_refused_by_that_block(cut in any::<prop::sample::Index>()) {
        let second = CAS[1].trim_end();
        let kept = 6 + cut.index(second.len() - 6);
        let line = CAS[0].lines().count() + 1;
        let expected = BlockError { block: 2, line, kind: BlockErrorKind::Truncated };
        prop_assert_eq!(refusal(format!("{}{}", CAS[0], &second[..kept])), expected.into());
    }

    #[test]
    fn whatever_is_read_from_scrambled_text_reads_again_as_itself(
        pieces in prop::collection::vec(prop_oneof![
            prop::sample::select(vec!["-----BEGIN ", "-----END ", "-----", "CERTIFICATE", "\n", "#", "é", "\\"])
                .prop_map(|piece| piece.as_bytes().to_vec()),
            prop::collection::vec(any::<u8>(), 0..6),
            Just(CAS[0].as_bytes().to_vec()),
        ], 0..12),
    ) {
        if let Ok(parsed) = Bundle::read(pieces.concat(), now()) {
            prop_assert_eq!(parsed.bundle.to_pem(), clean(&CAS[0]));
        }
    }
}

#[test]
fn utf16_reads_like_utf8() {
    let units = || "\u{feff}".encode_utf16().chain(CAS[0].encode_utf16());
    assert_eq!(clean(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), CAS[0]);
    assert_eq!(clean(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), CAS[0]);
}

#[test]
fn a_block_that_is_commented_out_is_not_trusted() {
    let retired: String = CAS[1].lines().map(|line| format!("  # {line}\n")).collect();
    assert_eq!(clean(retired + &CAS[0]), CAS[0]);
}

#[test]
fn keys_leaves_and_expired_cas_are_left_out_and_named() {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let text = [
        key.clone(),
        make("web", |params| params.is_ca = IsCa::NoCa),
        CAS[0].clone(),
        make("old", |params| params.not_after = date_time_ymd(2029, 12, 31)),
        make("signs-nothing", |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        CAS[1].replace("CERTIFICATE", "CERTIFICATE REQUEST"),
    ];
    let parsed = Bundle::read(text.concat(), now()).unwrap();
    assert_eq!(parsed.bundle.to_pem(), CAS[0]);
    let faults: Vec<_> = parsed.skipped.iter().map(|problem| (problem.block, problem.kind.clone())).collect();
    assert_eq!(
        faults,
        [
            (1, BlockErrorKind::PrivateKey),
            (2, BlockErrorKind::Leaf { subject: "CN=web".into() }),
            (4, BlockErrorKind::Expired { subject: "CN=old".into(), at: date_time_ymd(2029, 12, 31) }),
            (5, BlockErrorKind::Leaf { subject: "CN=signs-nothing".into() }),
            (6, BlockErrorKind::UnexpectedLabel("CERTIFICATE REQUEST".into())),
        ]
    );
    let message = refusal(&key).to_string();
    assert!(message.contains("block 1 (line 1) is a private key"), "{message}");
    assert!(!message.contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_block_that_lost_a_line_fails_the_whole_text() {
    let without = |line: usize| {
        let kept = CAS[1].lines().enumerate().filter(|&(index, _)| index != line);
        let damaged: String = kept.map(|(_, text)| format!("{text}\n")).collect();
        match refusal(format!("{}{damaged}{}", CAS[0], CAS[2])) {
            BundleError::Block(problem) => (problem.block, problem.kind),
            other => panic!("{other}"),
        }
    };
    assert_eq!(without(0), (2, BlockErrorKind::Truncated));
    assert_eq!(without(3), (2, BlockErrorKind::Malformed));
    assert_eq!(without(CAS[1].lines().count() - 1), (2, BlockErrorKind::Truncated));
}

#[test]
fn other_encodings_are_named() {
    let der = read_chain(&CAS[0]).unwrap()[0].der().to_vec();
    assert_eq!(refusal(&der), BundleError::Der);
    assert_eq!(refusal(STANDARD.encode(&der)), BundleError::BareBase64);
    assert_eq!(refusal(STANDARD.encode(&CAS[0]) + "\n"), BundleError::EncodedTwice);
    assert_eq!(refusal("\u{feff} \r\n# none yet\n"), BundleError::Empty);
    assert_eq!(refusal("/etc/ssl/ca.crt"), BundleError::NotPem);
    assert_eq!(refusal(vec![b' '; pem::MAX_BYTES + 1]), BundleError::TooLarge);
}

#[test]
fn a_chain_keeps_its_order_and_its_leaf() {
    let leaf = make("web", |params| params.is_ca = IsCa::NoCa);
    let chain = read_chain([leaf.as_str(), &CAS[1], &CAS[0]].concat()).unwrap();
    assert_eq!(chain.iter().map(Certificate::subject).collect::<Vec<_>>(), ["CN=web", "CN=ca-1", "CN=ca-0"]);
}
