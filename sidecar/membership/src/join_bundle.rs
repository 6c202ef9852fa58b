//! The join bundle: all that an agent needs to get its own key signed, as one string.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use spokegate_pki::issue::{Certificate, Key};
use spokegate_policy::names::{ClusterName, EnrolmentId, Role};
use spokegate_tunnel::Address;

use crate::format::{self, FormatError};

/// The key of the bundle in its Secret, on the hub and on the managed cluster.
pub const BUNDLE_KEY: &str = "bundle";
/// Lets people and secret scanners see what the string is.
const PREFIX: &str = "spokegate-join.";
/// Ten times a bundle with two RSA CAs and a dozen addresses.
const MAX_BYTES: usize = 128 * 1024;

/// The Secret of the hub namespace that holds a cluster's bundle until it is used.
pub fn secret_name(cluster: &ClusterName) -> String {
    format!("{cluster}-join")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinBundle {
    pub addresses: Vec<Address>,
    pub trust: Vec<Certificate>,
    pub certificate: Certificate,
    pub key: Key,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    #[error("it does not start with \"{PREFIX}\", so it is something else")]
    Foreign,
    #[error("it is encoded in base64 once too often")]
    Encoded,
    #[error("it is cut off or damaged")]
    Damaged,
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error(transparent)]
    Version(FormatError),
}

impl JoinBundle {
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(format::write(self)))
    }

    /// Takes it as pasted: wrapped, quoted, or with a BOM or comment lines.
    pub fn decode(text: &str) -> Result<Self, BundleError> {
        if text.len() > MAX_BYTES {
            return Err(BundleError::TooLong);
        }
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        let words = lines.filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
        let text: String = words.collect();
        let text = text.trim_matches(['"', '\'']);
        let Some(body) = text.strip_prefix(PREFIX) else {
            let encoded = text.starts_with(&BASE64_URL_SAFE_NO_PAD.encode(PREFIX));
            return Err(if encoded { BundleError::Encoded } else { BundleError::Foreign });
        };
        let json = BASE64_URL_SAFE_NO_PAD.decode(body).map_err(|_| BundleError::Damaged)?;
        let bundle: Self = format::read(&json).map_err(|error| match error {
            FormatError::Damaged { .. } => BundleError::Damaged,
            FormatError::Version(_) => BundleError::Version(error),
        })?;
        let whole = bundle.grants().is_some() && bundle.key.public() == bundle.certificate.public_key;
        if whole && !bundle.trust.is_empty() { Ok(bundle) } else { Err(BundleError::Damaged) }
    }

    /// The cluster that it lets join, and the enrolment id that the cluster will have.
    pub fn grants(&self) -> Option<(&ClusterName, &EnrolmentId)> {
        match &self.certificate.role {
            Some(Role::Join(cluster, id)) => Some((cluster, id)),
            _ => None,
        }
    }
}
