use std::{collections::BTreeSet, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd};
use spokegate_api::fixtures::seeded_with;
use time::OffsetDateTime;

use super::{BlockError, BlockErrorKind, Bundle, BundleError, Certificate, pem, read_chain};

fn now() -> OffsetDateTime {
    date_time_ymd(2030, 1, 1)
}

fn self_signed(name: &str, change: impl FnOnce(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()
}

static CAS: LazyLock<Vec<String>> = LazyLock::new(|| (0..4).map(|n| self_signed(&format!("ca-{n}"), |_| ())).collect());

fn canonical(text: impl AsRef<[u8]>) -> String {
    let parsed = Bundle::read(text, now()).unwrap();
    assert_eq!(parsed.skipped, []);
    parsed.bundle.to_pem()
}

fn read_error(text: impl AsRef<[u8]>) -> BundleError {
    Bundle::read(text, now()).unwrap_err()
}

/// Ways in which one certificate gets pasted.
const LAYOUTS: &[fn(&str) -> String] = &[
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
    #![proptest_config(seeded_with(5, 256))]

    #[test]
    fn output_is_independent_of_order_duplicates_and_layout(
        picks in prop::collection::vec((0..4usize, 0..LAYOUTS.len()), 1..8),
    ) {
        let pasted: String = picks.iter().map(|&(ca, layout)| LAYOUTS[layout](&CAS[ca])).collect();
        let distinct: BTreeSet<usize> = picks.iter().map(|&(ca, _)| ca).collect();
        let written = canonical(pasted);
        prop_assert_eq!(written.matches("BEGIN").count(), distinct.len());
        prop_assert!(distinct.iter().all(|&ca| written.contains(&CAS[ca])));
        prop_assert_eq!(&written, &canonical(distinct.iter().map(|&ca| CAS[ca].as_str()).collect::<String>()));
        prop_assert_eq!(&written, &canonical(&written));
    }

    #[test]
    fn truncated_input_reports_the_truncated_block(cut in any::<prop::sample::Index>()) {
        let second = CAS[1].trim_end();
        let kept = 6 + cut.index(second.len() - 6);
        let line = CAS[0].lines().count() + 1;
        prop_assert!(Bundle::read([&CAS[0], second].concat(), now()).is_ok());
        let expected = BlockError { block: 2, line, kind: BlockErrorKind::Truncated };
        prop_assert_eq!(read_error(format!("{}{}", CAS[0], &second[..kept])), expected.into());
    }

    #[test]
    fn random_input_yields_only_the_embedded_ca(
        pieces in prop::collection::vec(prop_oneof![
            prop::sample::select(vec!["-----BEGIN ", "-----END ", "-----", "CERTIFICATE", "\n", "#", "é", "\\"])
                .prop_map(|piece| piece.as_bytes().to_vec()),
            prop::collection::vec(any::<u8>(), 0..6),
            Just(CAS[0].as_bytes().to_vec()),
        ], 0..12),
    ) {
        let outcome = Bundle::read(pieces.concat(), now());
        prop_assume!(outcome.is_ok());
        let parsed = outcome.unwrap();
        prop_assert_eq!(parsed.bundle.to_pem(), canonical(&CAS[0]));
    }
}

#[test]
fn utf16_reads_like_utf8() {
    let units = || "\u{feff}".encode_utf16().chain(CAS[0].encode_utf16());
    assert_eq!(canonical(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), CAS[0]);
    assert_eq!(canonical(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), CAS[0]);
}

#[test]
fn a_block_that_is_commented_out_is_not_trusted() {
    let commented: String = CAS[1].lines().map(|line| format!("  # {line}\n")).collect();
    assert_eq!(canonical(commented + &CAS[0]), CAS[0]);
}

#[test]
fn keys_leaves_and_expired_cas_are_skipped_and_reported() {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let text = [
        key.clone(),
        self_signed("web", |params| params.is_ca = IsCa::NoCa),
        CAS[0].clone(),
        self_signed("old", |params| params.not_after = date_time_ymd(2029, 12, 31)),
        self_signed("signs-nothing", |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        CAS[1].replace("CERTIFICATE", "CERTIFICATE REQUEST"),
    ];
    let parsed = Bundle::read(text.concat(), now()).unwrap();
    assert_eq!(parsed.bundle.to_pem(), CAS[0]);
    let skipped: Vec<_> = parsed.skipped.iter().map(|error| (error.block, error.kind.clone())).collect();
    assert_eq!(
        skipped,
        [
            (1, BlockErrorKind::PrivateKey),
            (2, BlockErrorKind::Leaf { subject: "CN=web".into() }),
            (4, BlockErrorKind::Expired { subject: "CN=old".into(), at: date_time_ymd(2029, 12, 31) }),
            (5, BlockErrorKind::Leaf { subject: "CN=signs-nothing".into() }),
            (6, BlockErrorKind::UnexpectedLabel("CERTIFICATE REQUEST".into())),
        ]
    );
    let message = read_error(&key).to_string();
    assert!(message.contains("block 1 (line 1) is a private key"), "{message}");
    assert!(!message.contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_block_with_a_missing_line_fails_the_whole_input() {
    let without = |line: usize| {
        let kept = CAS[1].lines().enumerate().filter(|&(index, _)| index != line);
        let damaged: String = kept.map(|(_, text)| format!("{text}\n")).collect();
        match read_error(format!("{}{damaged}{}", CAS[0], CAS[2])) {
            BundleError::Block(error) => (error.block, error.kind),
            other => panic!("{other}"),
        }
    };
    assert_eq!(without(0), (2, BlockErrorKind::Truncated));
    assert_eq!(without(3), (2, BlockErrorKind::Malformed));
    assert_eq!(without(CAS[1].lines().count() - 1), (2, BlockErrorKind::Truncated));
}

#[test]
fn other_encodings_are_detected() {
    let der = read_chain(&CAS[0]).unwrap()[0].der().to_vec();
    assert_eq!(read_error(&der), BundleError::Der);
    assert_eq!(read_error(STANDARD.encode(&der)), BundleError::BareBase64);
    assert_eq!(read_error(STANDARD.encode(&CAS[0]) + "\n"), BundleError::EncodedTwice);
    assert_eq!(read_error("\u{feff} \r\n# none yet\n"), BundleError::Empty);
    assert_eq!(read_error("/etc/ssl/ca.crt"), BundleError::NotPem);
    assert_eq!(read_error(vec![b' '; pem::MAX_BYTES + 1]), BundleError::TooLarge);
}

#[test]
fn a_chain_keeps_its_order_and_its_leaf() {
    let leaf = self_signed("web", |params| params.is_ca = IsCa::NoCa);
    let chain = read_chain([leaf.as_str(), &CAS[1], &CAS[0]].concat()).unwrap();
    assert_eq!(chain.iter().map(Certificate::subject).collect::<Vec<_>>(), ["CN=web", "CN=ca-1", "CN=ca-0"]);
}
