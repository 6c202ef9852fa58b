//! Reads a certificate as strictly as Envoy's BoringSSL does. x509-parser tolerates wrong tags and
//! lengths, which one mistyped character of PEM can make.

use x509_cert::{
    Version,
    certificate::{CertificateInner, Raw},
    der::{Any, Decode, Tag, Tagged},
};

pub fn is_well_formed(der: &[u8]) -> bool {
    let Ok(certificate) = CertificateInner::<Raw>::from_der(der) else { return false };
    let (tbs, key) = (certificate.tbs_certificate(), certificate.tbs_certificate().subject_public_key_info());
    let algorithms = [tbs.signature(), certificate.signature_algorithm(), &key.algorithm];
    let mut attributes = tbs.issuer().iter().chain(tbs.subject().iter());
    let mut extensions = tbs.extensions().into_iter().flatten();
    algorithms.iter().all(|each| is_oid(each.oid.as_bytes()) && each.parameters.as_ref().is_none_or(is_parameter))
        && attributes.all(|each| is_oid(each.oid.as_bytes()) && is_text(&each.value))
        && extensions.all(|each| is_oid(each.extn_id.as_bytes()) && tbs.version() == Version::V3)
        && certificate.signature().unused_bits() == 0
        && key.subject_public_key.unused_bits() == 0
}

/// Each arc ends with a byte below 0x80, and has no leading zero.
fn is_oid(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(|&last| last < 0x80)
        && bytes.split_inclusive(|&byte| byte < 0x80).all(|arc| arc[0] != 0x80)
}

/// NULL for RSA, the name of a curve, or the options of RSA-PSS.
fn is_parameter(value: &Any) -> bool {
    match value.tag() {
        Tag::ObjectIdentifier => is_oid(value.value()),
        tag => tag == Tag::Sequence || value.is_null(),
    }
}

fn is_text(value: &Any) -> bool {
    match (value.tag(), value.value()) {
        (Tag::Utf8String, bytes) => str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_character)),
        (Tag::BmpString, bytes) => {
            let (units, rest) = bytes.as_chunks();
            rest.is_empty()
                && units.iter().all(|&unit| char::from_u32(u16::from_be_bytes(unit).into()).is_some_and(is_character))
        }
        (tag, _) => matches!(tag, Tag::PrintableString | Tag::Ia5String | Tag::TeletexString | Tag::NumericString),
    }
}

/// BoringSSL rejects Unicode's noncharacters.
fn is_character(character: char) -> bool {
    u32::from(character) & 0xfffe != 0xfffe && !('\u{fdd0}'..='\u{fdef}').contains(&character)
}
