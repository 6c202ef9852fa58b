//! Finds the PEM blocks in text as people paste it, and writes PEM.
//!
//! Every PEM input goes through here. The usual readers want each marker on a line of its own, and skip what they do
//! not understand. This one finds the blocks in any layout and reports each; rustls then decodes them.

use base64::{Engine, engine::general_purpose::STANDARD};
use encoding_rs::UTF_8;
use rustls::pki_types::pem::{PemObject, SectionKind};

use super::{
    certificate::Certificate,
    error::{BlockError, BlockErrorKind, BundleError},
};

/// The size limit of a Secret or a ConfigMap.
pub const MAX_BYTES: usize = 1 << 20;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
/// Left in the middle of a text by concatenating files, or by copying from a web page.
const ZERO_WIDTH: [char; 2] = ['\u{feff}', '\u{200b}'];

type Section = (SectionKind, Vec<u8>);

/// One block. It has no `Debug`, since it may be a private key.
pub struct PemBlock {
    /// Its position in the text, from 1.
    pub number: usize,
    pub line: usize,
    /// In upper case.
    pub label: String,
    body: String,
}

impl PemBlock {
    pub fn is_certificate(&self) -> bool {
        matches!(self.label.as_str(), "CERTIFICATE" | "X509 CERTIFICATE")
    }

    pub fn der(&self) -> Result<Vec<u8>, BlockError> {
        Ok(self.decode()?.ok_or_else(|| self.unexpected())?.1)
    }

    /// `None` for a label that rustls does not know, such as `EC PARAMETERS`.
    fn decode(&self) -> Result<Option<Section>, BlockError> {
        let label = if self.is_certificate() { "CERTIFICATE" } else { &self.label };
        let body: String = self.body.split_whitespace().collect();
        let text = format!("{BEGIN}{label}{DASHES}\n{body}\n{END}{label}{DASHES}\n");
        Section::pem_slice_iter(text.as_bytes()).next().transpose().map_err(|_| self.error(BlockErrorKind::NotBase64))
    }

    pub fn certificate(&self) -> Result<Certificate, BlockError> {
        if !self.is_certificate() {
            return Err(self.unexpected());
        }
        Certificate::from_der(&self.der()?).ok_or_else(|| self.error(BlockErrorKind::Malformed))
    }

    /// The error for a block that is not a certificate.
    pub fn unexpected(&self) -> BlockError {
        if self.label.contains("PRIVATE KEY") {
            return self.error(BlockErrorKind::PrivateKey);
        }
        self.error(BlockErrorKind::UnexpectedLabel(self.label.clone()))
    }

    pub fn error(&self, kind: BlockErrorKind) -> BlockError {
        BlockError { block: self.number, line: self.line, kind }
    }
}

/// Every block of `input`, of which there is at least one.
pub fn blocks(input: &[u8]) -> Result<Vec<PemBlock>, BundleError> {
    if input.len() > MAX_BYTES {
        return Err(BundleError::TooLarge);
    }
    let text = normalize(input);
    let found = scan(&text)?;
    if found.is_empty() { Err(diagnose(input, &text)) } else { Ok(found) }
}

/// Every certificate in input order, including leaves and expired ones. Never empty. Other blocks are skipped.
pub fn read_chain(input: impl AsRef<[u8]>) -> Result<Vec<Certificate>, BundleError> {
    let (certificates, others): (Vec<_>, Vec<_>) =
        blocks(input.as_ref())?.into_iter().partition(PemBlock::is_certificate);
    if certificates.is_empty() {
        return Err(BundleError::NothingUsable(others.iter().map(PemBlock::unexpected).collect()));
    }
    Ok(certificates.iter().map(PemBlock::certificate).collect::<Result<_, _>>()?)
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> String {
    // 48 bytes make the 64 columns of RFC 7468.
    let body: String = der.chunks(48).map(|row| STANDARD.encode(row) + "\n").collect();
    format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n")
}

/// The kind and DER of every block of a known kind, or `None` if any block is malformed.
pub(crate) fn sections(input: &[u8]) -> Option<Vec<Section>> {
    blocks(input).ok()?.iter().filter_map(|block| block.decode().transpose()).collect::<Result<_, _>>().ok()
}

/// The complete blocks of an input for which [`blocks`] fails. Their `number` and `line` are not valid.
pub fn complete_blocks(input: &[u8]) -> Vec<PemBlock> {
    normalize(input).split(BEGIN).skip(1).flat_map(|rest| scan(&[BEGIN, rest].concat()).unwrap_or_default()).collect()
}

/// The text without comments, on the same line numbers. Commented-out blocks are removed.
fn normalize(input: &[u8]) -> String {
    // `\n` is how a line ends in text copied from JSON. No backslash is base64, so it is unambiguous.
    let text = UTF_8.decode(input).0.replace(ZERO_WIDTH, "").replace("\\r", "").replace("\\n", "\n");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = text.lines().map(|line| if line.trim_start().starts_with('#') { "" } else { line });
    lines.collect::<Vec<_>>().join("\n").replace('\u{a0}', " ")
}

fn scan(text: &str) -> Result<Vec<PemBlock>, BlockError> {
    let upper = text.to_ascii_uppercase();
    let mut markers: Vec<_> = upper.match_indices(BEGIN).chain(upper.match_indices(END)).collect();
    markers.sort_unstable();

    let mut found = Vec::new();
    let (mut line, mut counted) = (1, 0);
    for pair in markers.chunks(2) {
        let start = pair[0].0;
        line += upper[counted..start].matches('\n').count();
        counted = start;
        let number = found.len() + 1;
        let truncated = || BlockError { block: number, line, kind: BlockErrorKind::Truncated };
        let &[(_, BEGIN), (end, END)] = pair else { return Err(truncated()) };
        let label = label_of(&upper[start + BEGIN.len()..end]).ok_or_else(truncated)?;
        if label_of(&upper[end + END.len()..]) != Some(label) {
            return Err(truncated());
        }
        let body = &text[start + BEGIN.len() + label.len() + DASHES.len()..end];
        found.push(PemBlock { number, line, label: label.into(), body: body.into() });
    }
    // Text that stops inside an opening marker has lost a whole block.
    let last_line = upper.trim_end().rsplit('\n').next().unwrap_or_default().trim_start();
    if !found.is_empty() && last_line.len() > DASHES.len() && BEGIN.starts_with(last_line) {
        let line = upper.trim_end().lines().count();
        return Err(BlockError { block: found.len() + 1, line, kind: BlockErrorKind::Truncated });
    }
    Ok(found)
}

/// The label at the start of `text`. It is short and plain, so it is safe to put in a message.
fn label_of(text: &str) -> Option<&str> {
    let length = text.bytes().take(40).take_while(|b| b.is_ascii_alphanumeric() || b" #".contains(b)).count();
    text[length..].starts_with(DASHES).then(|| &text[..length])
}

/// Detects the format of an input that has no PEM block.
fn diagnose(input: &[u8], text: &str) -> BundleError {
    // A SEQUENCE with a long length starts every certificate, and is not text in any encoding.
    let is_der = |bytes: &[u8]| matches!(bytes, [0x30, 0x81..=0x83, ..]);
    if is_der(input) {
        return BundleError::Der;
    }
    match STANDARD.decode(text.split_whitespace().collect::<String>()).ok() {
        Some(inner) if inner.is_empty() => BundleError::Empty,
        Some(inner) if is_der(&inner) => BundleError::BareBase64,
        Some(inner) if UTF_8.decode(&inner).0.contains(BEGIN) => BundleError::EncodedTwice,
        _ => BundleError::NotPem,
    }
}
