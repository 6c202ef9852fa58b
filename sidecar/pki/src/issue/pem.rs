//! Finds the PEM blocks of certificates and keys.

use rustls::pki_types::pem::{PemObject, SectionKind};

/// The PEM blocks of a text, which may have been pasted: with a BOM, indentation or CRLF.
pub(super) fn blocks(text: &str) -> Option<Vec<(SectionKind, Vec<u8>)>> {
    let lines = text.split(['\r', '\n']).map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let clean: String = lines.flat_map(|line| [line, "\n"]).collect();
    <(SectionKind, Vec<u8>)>::pem_slice_iter(clean.as_bytes()).collect::<Result<_, _>>().ok()
}
