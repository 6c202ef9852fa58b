//! Authenticates a client certificate against the current CAs and revocations.
//!
//! As with the API server, the handshake proves only that the caller holds the key. The chain is verified here.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use encoding_rs::{UTF_16BE, mem::decode_latin1};
use serde::{Serialize, Serializer};
use spokegate_pki::bundle::{Bundle, Certificate};
use spokegate_storage::revocation;
use spokegate_types::names::Role;
use time::OffsetDateTime;
use x509_parser::{
    asn1_rs::{Tag, oid},
    prelude::{AttributeTypeAndValue, GeneralName},
};

use super::{constraints, error::ClientCertError, path};

/// Real chains have up to four.
const MAX_CHAIN_LENGTH: usize = 10;
const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

#[derive(Debug, PartialEq)]
pub struct ClientCertVerifier {
    pub anchors: Bundle,
    /// `None` if the revocation state cannot be read.
    pub revoked: Option<BTreeSet<String>>,
    /// The key ids of the fleet CAs and the serving CAs.
    pub reserved: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    pub user: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<&'static str, [String; 1]>,
    /// The earliest expiry in the verified chain, in Unix seconds.
    pub not_after: i64,
    /// The key id of the client CA at which that chain ends.
    pub ca: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Refusal {
    #[serde(serialize_with = "as_text")]
    pub reason: ClientCertError,
    /// For the audit record. Anyone can make up a subject, so it is given only if a client CA has signed it.
    pub subject: Option<String>,
}

fn as_text<S: Serializer>(reason: &ClientCertError, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl From<ClientCertError> for Refusal {
    fn from(reason: ClientCertError) -> Self {
        Self { reason, subject: None }
    }
}

impl ClientCertVerifier {
    /// `presented` is the leaf, and then whatever else the client sent, in any order.
    pub fn identify(&self, presented: &[Certificate], now: SystemTime) -> Result<Caller, Refusal> {
        let (leaf, intermediates) = presented.split_first().ok_or(ClientCertError::Untrusted)?;
        if presented.len() > MAX_CHAIN_LENGTH {
            return Err(ClientCertError::ChainTooLong.into());
        }
        let is_signed = Cell::new(false);
        let accept = |path: &[&Certificate]| {
            is_signed.set(true);
            path.iter().try_for_each(|certificate| self.check(certificate, now))?;
            let anchor =
                path.last().filter(|anchor| !self.has_revoked_issuer(anchor)).ok_or(ClientCertError::Revoked)?;
            constraints::check(path)?;
            let not_after = path.iter().map(|certificate| certificate.not_after()).min();
            not_after.and_then(|not_after| caller(leaf, anchor, not_after)).ok_or(ClientCertError::InvalidSubject)
        };
        path::find(leaf, intermediates, &self.anchors, now, accept)
            .map_err(|reason| Refusal { reason, subject: is_signed.get().then(|| leaf.subject()) })
    }

    /// The checks that apply to every certificate in the chain.
    fn check(&self, certificate: &Certificate, now: SystemTime) -> Result<(), ClientCertError> {
        let x509 = certificate.x509();
        let names = x509.subject_alternative_name().ok().flatten();
        let mut names = names.iter().flat_map(|extension| &extension.value.general_names);
        // The role URI identifies an agent even where the fleet CA is an intermediate of a client CA.
        let has_role = names.any(|name| matches!(name, GeneralName::URI(uri) if Role::from_uri(uri).is_some()));
        let usage = x509.extended_key_usage();
        if self.revoked.is_none() {
            Err(ClientCertError::RevocationsUnreadable)
        } else if has_role || self.reserved.contains(&certificate.key_id()) {
            Err(ClientCertError::Reserved)
        } else if self.is_revoked(certificate) {
            Err(ClientCertError::Revoked)
        } else if certificate.not_before() > now || certificate.not_after() < now {
            Err(ClientCertError::OutsideValidity)
        } else if !usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.client_auth || usage.value.any)) {
            Err(ClientCertError::WrongUsage)
        } else {
            Ok(())
        }
    }

    fn is_revoked(&self, certificate: &Certificate) -> bool {
        self.revoked
            .as_ref()
            .is_none_or(|all| revocation::digests_of(certificate).iter().any(|digest| all.contains(digest)))
    }

    /// Whether this anchor chains to a revoked anchor. Certificates with its own key do not count as issuers.
    fn has_revoked_issuer(&self, anchor: &Certificate) -> bool {
        let (mut visited, mut stack) = (BTreeSet::from([anchor]), vec![anchor]);
        while let Some(child) = stack.pop() {
            let parents = self.anchors.iter().filter(|it| it.key_id() != child.key_id() && has_signed(it, child));
            for parent in parents {
                if self.is_revoked(parent) {
                    return true;
                }
                stack.extend(visited.insert(parent).then_some(parent));
            }
        }
        false
    }
}

fn has_signed(parent: &Certificate, child: &Certificate) -> bool {
    let (issuer, signed) = (parent.x509(), child.x509());
    if issuer.subject().as_raw() != signed.issuer().as_raw() || !parent.is_ca() {
        return false;
    }
    // rustls supports P-521, which x509-parser does not, and like the API server it rejects SHA-1.
    let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.all;
    let oid = signed.signature_algorithm.algorithm.as_bytes();
    let encoded_oid = [&[Tag::Oid.0 as u8, oid.len() as u8], oid].concat();
    let key = &issuer.public_key().subject_public_key.data;
    let (message, signature) = (signed.tbs_certificate.as_ref(), &signed.signature_value.data);
    let mut candidates = algorithms.iter().filter(|algorithm| algorithm.signature_alg_id().starts_with(&encoded_oid));
    candidates.any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

/// Reads the subject as the API server does: the last CN, every O, and Kubernetes' own uid attribute.
fn caller(leaf: &Certificate, anchor: &Certificate, not_after: OffsetDateTime) -> Option<Caller> {
    let x509 = leaf.x509();
    let subject = x509.subject();
    let uids: Vec<String> = subject.iter_by_oid(&oid!(1.3.6.1.4.1.57683.2)).map(text).collect::<Option<_>>()?;
    Some(Caller {
        user: text(subject.iter_common_name().last()?).filter(|name| !name.is_empty())?,
        uid: (uids.len() <= 1 && uids.iter().all(|uid| !uid.is_empty())).then(|| uids.concat())?,
        groups: subject.iter_organization().map(text).collect::<Option<_>>()?,
        extra: [(CREDENTIAL_ID, [format!("X509SHA256={}", leaf.fingerprint())])].into(),
        not_after: not_after.unix_timestamp(),
        ca: anchor.key_id(),
    })
}

/// The user and the groups of a certificate, as far as they can be read. The user may be empty.
pub fn subject_names(leaf: &Certificate) -> (String, Vec<String>) {
    let x509 = leaf.x509();
    let user = x509.subject().iter_common_name().last().and_then(text);
    (user.unwrap_or_default(), x509.subject().iter_organization().filter_map(text).collect())
}

fn text(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let bytes = attribute.as_slice();
    match attribute.attr_value().tag() {
        // Older CAs write these two for names outside ASCII.
        Tag::T61String => Some(decode_latin1(bytes).into()),
        // A BMPString is UCS-2, which has no surrogate pairs.
        Tag::BmpString => UTF_16BE
            .decode_without_bom_handling_and_without_replacement(bytes)
            .filter(|text| text.chars().all(|character| character.len_utf16() == 1))
            .map(Into::into),
        _ => attribute.as_str().ok().map(Into::into),
    }
}
