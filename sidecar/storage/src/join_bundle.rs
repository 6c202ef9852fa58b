//! The join bundle: all that an agent needs to get its own key signed, as one string.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};
use spokegate_api::{
    Address,
    format::{self, FormatError},
};
use spokegate_pki::issue::{IssuedCertificate, PrivateKey};
use spokegate_types::names::{ClusterName, EnrolmentId, Role};

/// The key of the bundle in its Secret, on the hub and on the managed cluster.
pub const BUNDLE_KEY: &str = "bundle";
/// Lets people and secret scanners see what the string is.
const PREFIX: &str = "spokegate-join.";
/// Ten times a bundle with two RSA CAs and a dozen addresses.
const MAX_BYTES: usize = 128 * 1024;

/// The Secret of the hub namespace that holds a cluster's bundle until it is used.
pub(crate) const SECRET_SUFFIX: &str = "-join";

pub fn secret_name(cluster: &ClusterName) -> String {
    format!("{cluster}{SECRET_SUFFIX}")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinBundle {
    pub addresses: Vec<Address>,
    pub trust: Vec<IssuedCertificate>,
    pub certificate: IssuedCertificate,
    pub key: PrivateKey,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinBundleError {
    #[error("it does not start with \"{PREFIX}\", so it is something else")]
    WrongPrefix,
    #[error("it is encoded in base64 once too often")]
    DoubleEncoded,
    #[error("it is cut off or damaged")]
    Malformed,
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error(transparent)]
    Version(FormatError),
}

impl JoinBundle {
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(format::write(self)))
    }

    /// Accepts pasted input: wrapped, quoted, or with a BOM or comment lines.
    pub fn decode(input: impl AsRef<[u8]>) -> Result<Self, JoinBundleError> {
        if input.as_ref().len() > MAX_BYTES {
            return Err(JoinBundleError::TooLong);
        }
        let (text, ..) = UTF_8.decode(input.as_ref());
        let lines = text.split(['\r', '\n']);
        let words = lines.filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
        let text: String = words.collect();
        let text = text.trim_matches(['"', '\'']);
        let Some(body) = text.strip_prefix(PREFIX) else {
            let encoded = text.starts_with(&BASE64_URL_SAFE_NO_PAD.encode(PREFIX));
            return Err(if encoded { JoinBundleError::DoubleEncoded } else { JoinBundleError::WrongPrefix });
        };
        let json = BASE64_URL_SAFE_NO_PAD.decode(body).map_err(|_| JoinBundleError::Malformed)?;
        let bundle: Self = format::read(&json).map_err(|error| match error {
            FormatError::Malformed { .. } => JoinBundleError::Malformed,
            FormatError::Version(_) => JoinBundleError::Version(error),
        })?;
        let is_consistent = bundle.enrolment().is_some() && bundle.key.public() == bundle.certificate.public_key;
        if is_consistent && !bundle.trust.is_empty() { Ok(bundle) } else { Err(JoinBundleError::Malformed) }
    }

    /// The cluster that it lets join, and the enrolment id that the cluster will have.
    pub fn enrolment(&self) -> Option<(&ClusterName, &EnrolmentId)> {
        match &self.certificate.role {
            Some(Role::Join(cluster, id)) => Some((cluster, id)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::{bundle, new_ca};
    use spokegate_api::fixtures::seeded;

    #[test]
    fn decoding_tolerates_bom_comments_quotes_and_wrapping() {
        let bundle = bundle(&new_ca(), 1, SystemTime::now());
        let text = bundle.encode();
        let wrapped = text.as_bytes().chunks(76).map(|line| String::from_utf8_lossy(line)).collect::<Vec<_>>();
        for pasted in [format!("\u{feff}{text}\r\n"), format!("# edge\n  \"{text}\"\n\n"), wrapped.join("\r\n  ")] {
            assert_eq!(JoinBundle::decode(&pasted).as_ref(), Ok(&bundle));
        }
        assert_eq!(JoinBundle::decode(BASE64_URL_SAFE_NO_PAD.encode(&text)), Err(JoinBundleError::DoubleEncoded));
        assert_eq!(JoinBundle::decode(text.repeat(100)), Err(JoinBundleError::TooLong));
        assert!(!format!("{bundle:?}").contains("PRIVATE"));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_truncated_bundle_is_rejected_and_a_corrupt_one_never_panics(at: prop::sample::Index, letter in "[ -~]") {
            let mut text = bundle(&new_ca(), 1, SystemTime::now()).encode();
            let at = at.index(text.len());
            prop_assert!(JoinBundle::decode(&text).is_ok());
            prop_assert!(JoinBundle::decode(&text[..at]).is_err());
            text.replace_range(at..=at, &letter);
            let _ = JoinBundle::decode(&text);
        }
    }
}
