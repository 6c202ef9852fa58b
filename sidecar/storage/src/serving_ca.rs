//! Rotation of the serving CA, and the Secret that holds it.
//!
//! Clients do not report when their kubeconfig has the next CA, so the stages are time-based and are long:
//! a successor is published at half of a CA's lifetime, and signs only in the last tenth.

use std::time::{Duration, SystemTime};

use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::Secret;
use spokegate_api::key_value::{DataMap, KeyValueObject, data_of};
use spokegate_pki::issue::{CertificateAuthority, IssueError, IssuedCertificate};

const VERSION: &str = "1";
/// A fraction of the signer's lifetime.
const PUBLISH_AT: f64 = 0.5;
/// A fraction of the time from publishing the successor to the signer's expiry.
const SWITCH_AT: f64 = 0.8;

pub const SERVING_CA_SECRET: &str = "spokegate-serving-ca";

#[derive(Clone, Debug, PartialEq)]
pub struct ServingCa {
    pub signer: CertificateAuthority,
    pub next: Option<CertificateAuthority>,
    /// Published until it expires, since a replica may still serve a leaf of it.
    pub previous: Option<IssuedCertificate>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServingCaError {
    #[error("it has format version {0:?}, which this release does not know")]
    Version(String),
    #[error("{0}.crt and {0}.key: {1}")]
    Authority(&'static str, IssueError),
    #[error("previous.crt: {0}")]
    Previous(IssueError),
}

/// The CAs in the serving CA's Secret, each followed by its successor.
pub fn serving_cas(secret: &Secret) -> Result<Vec<IssuedCertificate>, ServingCaError> {
    Ok(ServingCa::from_data(&secret.data())?.published(SystemTime::UNIX_EPOCH).into_iter().cloned().collect())
}

impl ServingCa {
    pub fn new(now: SystemTime, lifetime: Duration) -> Result<Self, IssueError> {
        Ok(Self { signer: generate(now, lifetime)?, next: None, previous: None })
    }

    /// When the next stage is due.
    pub fn next_transition_at(&self) -> SystemTime {
        let signer = self.signer.certificate();
        let (start, fraction) = match &self.next {
            None => (signer.issued_at(), PUBLISH_AT),
            Some(next) => (next.certificate().issued_at(), SWITCH_AT),
        };
        (start + signer.not_after.duration_since(start).unwrap_or_default().mul_f64(fraction)).min(signer.not_after)
    }

    /// The next stage, and the message for its Event.
    pub fn advance(&self, now: SystemTime, lifetime: Duration) -> Result<(Self, String), IssueError> {
        let old = self.signer.certificate();
        // After the lifetime was shortened, a successor must still outlive the CA that it follows.
        let lifetime = lifetime.max(old.not_after.duration_since(now).unwrap_or_default() * 2);
        Ok(match self.next.as_ref().filter(|next| next.certificate().not_after > now) {
            Some(next) => (
                Self { signer: next.clone(), next: None, previous: Some(old.clone()) },
                "The new serving CA signs from now on. A kubeconfig that lacks it needs the current ca.crt".into(),
            ),
            None if old.not_after > now => {
                let staged = Self { next: Some(generate(now, lifetime)?), ..self.clone() };
                let day = time::OffsetDateTime::from(staged.next_transition_at()).date();
                (staged, format!("A new serving CA signs from {day}. Until then, give callers the current ca.crt"))
            }
            None => (
                Self::new(now, lifetime)?,
                "The serving CA expired while the hub was off, and is replaced. Callers need the current ca.crt".into(),
            ),
        })
    }

    /// What callers should trust.
    pub fn published(&self, now: SystemTime) -> Vec<&IssuedCertificate> {
        let previous = self.previous.iter().filter(|previous| previous.not_after > now);
        previous.chain([&self.signer].into_iter().chain(&self.next).map(CertificateAuthority::certificate)).collect()
    }

    pub fn to_data(&self) -> DataMap {
        let mut pairs = vec![("version", VERSION.into())];
        pairs.extend([("tls.crt", self.signer.certificate().pem()), ("tls.key", self.signer.key().pem())]);
        if let Some(next) = &self.next {
            pairs.extend([("next.crt", next.certificate().pem()), ("next.key", next.key().pem())]);
        }
        pairs.extend(self.previous.iter().map(|previous| ("previous.crt", previous.pem())));
        data_of(pairs)
    }

    /// A plain TLS Secret with no version is read too, so that users can supply their own CA.
    pub fn from_data(data: &DataMap) -> Result<Self, ServingCaError> {
        let version = data.get("version").map(|value| UTF_8.decode(value).0);
        if let Some(version) = version.filter(|version| version.trim() != VERSION) {
            return Err(ServingCaError::Version(version.into()));
        }
        let authority = |name: &'static str| {
            let [certificate, key] =
                ["crt", "key"].map(|suffix| data.get(&format!("{name}.{suffix}")).cloned().unwrap_or_default());
            CertificateAuthority::from_pem(&certificate, &key).map_err(|error| ServingCaError::Authority(name, error))
        };
        let previous = data.get("previous.crt").map(IssuedCertificate::from_pem).transpose();
        Ok(Self {
            signer: authority("tls")?,
            next: data.contains_key("next.crt").then(|| authority("next")).transpose()?,
            previous: previous.map_err(ServingCaError::Previous)?,
        })
    }
}

fn generate(now: SystemTime, lifetime: Duration) -> Result<CertificateAuthority, IssueError> {
    CertificateAuthority::generate("spokegate serving CA", now, lifetime)
}
